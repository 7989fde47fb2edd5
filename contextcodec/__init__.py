"""A real-time speech codec at 500 and 1000 bit/s.

encoder, decoder = contextcodec.Encoder(bitrate=1000), contextcodec.Decoder(bitrate=1000)
for frame in encoder.encode(samples) + encoder.flush():
    audio = decoder.decode(frame)
"""

import importlib
from typing import TYPE_CHECKING

from contextcodec.streaming.errors import CodecError

if TYPE_CHECKING:
    from contextcodec.streaming.codec import Decoder, Encoder
    from contextcodec.streaming.files import roundtrip

__version__ = "0.1.0"
__all__ = ["CodecError", "Decoder", "Encoder", "roundtrip"]

# Imported on first use, so that the command line does not load onnxruntime to print its help.
_MODULES = {"Decoder": "streaming.codec", "Encoder": "streaming.codec", "roundtrip": "streaming.files"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
