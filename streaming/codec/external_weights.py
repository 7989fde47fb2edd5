"""Weights that a bundle refers to but does not hold. They come from Hugging Face, or from a folder."""

import functools
import hashlib
from pathlib import Path

from contextcodec.streaming.errors import CodecError

FILE = "model.safetensors"


def locate(source: str, revision: str | None = None) -> Path:
    """The weights file of a model on the hub, which is downloaded once, or of a folder that holds one."""
    if Path(source).is_dir():
        return Path(source, FILE)
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError as error:
        raise CodecError(
            f'this model needs {error.name}: install the sac extra, with pip install ".[sac]" in a clone'
        ) from error
    try:
        return Path(hf_hub_download(source, FILE, revision=revision))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise CodecError(f"cannot load {source}, which comes from huggingface.co on first use: {cause}") from error


def describe(source: str) -> dict[str, str]:
    """For a manifest, so that the same file is found again."""
    path = locate(source)
    if Path(source).is_dir():
        return {"source": str(path.parent.resolve()), "sha256": _digest(path)}
    # The hub's cache keeps a file in a folder named for its commit.
    return {"source": source, "revision": path.parent.name, "sha256": _digest(path)}


@functools.lru_cache(maxsize=4)
def verified(source: str, sha256: str, revision: str | None = None) -> Path:
    """The file that `describe` described. With any other, the graphs would garble speech without a word."""
    path = locate(source, revision)
    if _digest(path) != sha256:
        raise CodecError(f"{path} is not the file that this model was made with: delete it, and get it again")
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
