"""Folders of speech, their labels, and the prepared corpus."""
