"""Audio files, .ccx files and folders of them."""
