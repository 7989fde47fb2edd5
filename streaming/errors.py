"""The errors that a user can cause, and put right."""


class CodecError(Exception):
    """Something that the caller supplied is unusable. The message is one line that names the cause."""


class FolderError(CodecError):
    """Some files of a folder failed. All the others were written."""

    def __init__(self, failures: list[str], total: int) -> None:
        super().__init__(f"{len(failures)} of {total} files failed; the others were written")
        self.failures, self._total = failures, total

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle would pass the message alone. A `multiprocessing.Pool` hangs on an error that it cannot rebuild."""
        return type(self), (self.failures, self._total), vars(self)


def describe(error: Exception) -> str:
    """One line for a person. Names come from outside, so control characters in them are shown as escapes."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return printable(text)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
