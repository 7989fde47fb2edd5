"""The torch networks, their export to bundles, and their training. Needs the `train` extra."""
