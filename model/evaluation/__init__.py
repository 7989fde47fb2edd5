"""Scores codecs on a folder of speech. Needs the `evaluate` extra."""
