"""The .ccx file: a header, then every frame bit to bit. docs/reference/ccx.md describes it."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from contextcodec.streaming.arrays import NO_FRAMES, Frames
from contextcodec.streaming.codec.bundle import SAMPLE_RATE, Manifest
from contextcodec.streaming.codec.framing import frames_for
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import CodecError

MAGIC, VERSION, SUFFIX = b"CCX", 1, ".ccx"

_FIELDS = struct.Struct(">3sB8sHI")
HEADER_BYTES = _FIELDS.size + 4
_RUN_BLOCKS = 8
"""Eight blocks are whole bytes, whatever a block's size in bits."""
_SPARE_BYTES = 16
_MALFORMED = "is malformed: its size does not match its length and bit rate"


@dataclass(frozen=True)
class Header:
    model_id: str
    bitrate: int
    samples: int
    payload_bytes: int


class Writer:
    """Writes frames as they come, and the header once their number is known."""

    def __init__(self, file: IO[bytes], manifest: Manifest, layout: Layout, bitrate: int) -> None:
        self._file, self._model_id, self._layout, self._bitrate = file, manifest.id, layout, bitrate
        self._held, self._checksum = NO_FRAMES, 0
        file.seek(HEADER_BYTES)

    def write(self, frames: Frames) -> None:
        frames = np.concatenate([self._held, frames])
        whole = len(frames) - len(frames) % (_RUN_BLOCKS * self._layout.phases)
        self._append(frames[:whole])
        self._held = frames[whole:]

    def finish(self, samples: int) -> None:
        self._append(self._held)
        fields = _FIELDS.pack(MAGIC, VERSION, bytes.fromhex(self._model_id), self._bitrate, samples)
        self._file.seek(0)
        self._file.write(fields + zlib.crc32(fields, self._checksum).to_bytes(4, "big"))

    def _append(self, frames: Frames) -> None:
        data = self._layout.pack(frames, 0, self._layout.rate_index(self._bitrate))
        self._checksum = zlib.crc32(data, self._checksum)
        self._file.write(data)


def read_header(file: IO[bytes], name: str) -> Header:
    """The header of a file whose checksum is right, and whose payload could hold its length."""
    head = file.read(HEADER_BYTES)
    if not head.startswith(MAGIC):
        raise CodecError(f"{name} is not a .ccx file" if head else f"{name} is empty")
    if len(head) < HEADER_BYTES:
        raise CodecError(f"{name} is cut short: its header is incomplete")
    _, version, model, bitrate, samples = _FIELDS.unpack_from(head)
    if version != VERSION:
        raise CodecError(f"{name} has .ccx version {version}; this release reads version {VERSION}")
    checksum = size = 0
    while data := file.read(1 << 16):
        checksum, size = zlib.crc32(data, checksum), size + len(data)
    if zlib.crc32(head[: _FIELDS.size], checksum) != int.from_bytes(head[_FIELDS.size :], "big"):
        raise CodecError(f"{name} is cut short or altered: its checksum is wrong")
    # Whatever the model, frames come at about the bit rate. It is rounded up, and frames differ in size.
    if not bitrate or samples / SAMPLE_RATE * bitrate * 0.99 > 8 * (size + _SPARE_BYTES):
        raise CodecError(f"{name} {_MALFORMED}")
    return Header(model.hex(), bitrate, samples, size)


def check_size(name: str, header: Header, manifest: Manifest, layout: Layout) -> None:
    """The file's model gives the payload's size exactly."""
    count = frames_for(header.samples, manifest)
    known = header.bitrate in layout.bitrates
    if not known or layout.size(count, 0, layout.rate_index(header.bitrate)) != header.payload_bytes:
        raise CodecError(f"{name} {_MALFORMED}")


def read_frames(file: IO[bytes], name: str, header: Header, manifest: Manifest, layout: Layout) -> Iterator[Frames]:
    """The file's frames, in runs of a second or so."""
    check_size(name, header, manifest, layout)
    rate = layout.rate_index(header.bitrate)
    file.seek(HEADER_BYTES)
    run_bytes = layout.size(_RUN_BLOCKS * layout.phases, 0, rate)
    return (layout.unpack(data, 0, rate) for data in iter(lambda: file.read(run_bytes), b""))
