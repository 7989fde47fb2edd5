"""From a folder of speech to trained weights."""
