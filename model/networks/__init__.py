"""The layers and networks of every model."""
