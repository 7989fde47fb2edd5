"""A real-time speech codec at 500 and 1000 bit/s.

encoder, decoder = contextcodec.Encoder(bitrate=1000), contextcodec.Decoder(bitrate=1000)
for frame in encoder.encode(samples) + encoder.flush():
    audio = decoder.decode(frame)
"""

import importlib
import os
from typing import TYPE_CHECKING

from contextcodec.streaming.errors import CodecError

if TYPE_CHECKING:
    from contextcodec.streaming.codec.stream import Decoder, Encoder
    from contextcodec.streaming.files.coding import decode_file, encode_file, roundtrip, roundtrip_file

__version__ = "0.1.0"
__all__ = ["CodecError", "Decoder", "Encoder", "decode_file", "encode_file", "roundtrip", "roundtrip_file"]

# onnxruntime reports usage to its maker unless this is set before it loads. A thin link has no bytes for that.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """Import on first use, so that the command line does not load onnxruntime to print its help."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "codec.stream" if name in ("Decoder", "Encoder") else "files.coding"
    return getattr(importlib.import_module(f"{__name__}.streaming.{module}"), name)
