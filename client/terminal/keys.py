"""Single key presses from the terminal."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def has_keys() -> bool:
    """Not on Windows, from a pipe, or as a background job, which reading would stop."""
    if sys.platform == "win32" or not sys.stdin or not sys.stdin.isatty():
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def read_keys(on_key: Callable[[str], None]) -> Iterator[None]:
    import termios
    import tty

    loop, terminal = asyncio.get_running_loop(), sys.stdin.fileno()

    def read() -> None:
        typed = os.read(terminal, 64)
        if not typed:
            loop.remove_reader(terminal)
        if not typed.startswith(b"\x1b"):  # An arrow key's code ends in a letter.
            for key in typed.decode(errors="ignore").lower():
                on_key(key)

    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    loop.add_reader(terminal, read)
    try:
        yield
    finally:
        loop.remove_reader(terminal)
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
