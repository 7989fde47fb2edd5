"""The errors that a user can cause, and put right."""


class CodecError(Exception):
    """Something that the caller supplied is unusable. The message is one line that names the cause."""
