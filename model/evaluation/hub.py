"""Loads pretrained models from Hugging Face, or from a folder."""

import functools
from typing import Any

import transformers

from contextcodec.streaming.errors import CodecError


@functools.cache
def pretrained(kind: str, name: str) -> Any:
    """`kind` is a class of transformers, by name: importing any one of them takes seconds."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise CodecError(f"cannot load {name}, which comes from huggingface.co on first use: {cause}") from error
