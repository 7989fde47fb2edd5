"""FFmpeg's libraries, through PyAV: any audio file to samples, a change of rate, FLAC and mu-law."""

import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import IO, Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from contextcodec.streaming.arrays import NO_AUDIO, Audio
from contextcodec.streaming.errors import CodecError

MAX_HOURS = 24

RAW_FORMATS: dict[str, tuple[str, dict[str, str]]] = {
    **dict.fromkeys((".ulaw", ".mulaw", ".ul", ".ulw", ".pcmu"), ("mulaw", {"sample_rate": "8000"})),
    **dict.fromkeys((".alaw", ".al", ".alw", ".pcma"), ("alaw", {"sample_rate": "8000"})),
    **dict.fromkeys((".sln", ".slin"), ("s16le", {"sample_rate": "8000"})),
    **{
        f".sln{rate // 1000}": ("s16le", {"sample_rate": str(rate)})
        for rate in (12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
    },
    ".g722": ("g722", {}),
    ".gsm": ("gsm", {}),
    ".g723": ("g723_1", {}),
    ".g729": ("g729", {}),
}
"""A PBX's files have no header, so the suffix names FFmpeg's format and its options. All are mono."""
_HEADERS = (b"RIFF", b"RF64", b"riff", b"FORM", b"caff", b".snd", b"NIST", b"fLaC", b"OggS", b"ID3\3", b"ID3\4")
"""A file that starts with one of these is not raw, whatever its suffix."""

_OGG_START = rb"OggS\x00\x02\x00{8}"
_STARTS = [re.compile(start, re.DOTALL) for start in (_OGG_START, rb"fLaC[\x00\x80]\x00\x00\x22", rb"RIFF....WAVEfmt ")]
_START_BYTES, _CHUNK_BYTES = 16, 1 << 20
_BLOCK_VALUES = 1 << 17
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_FILTER = {"filter_size": "128", "cutoff": "0.96"}
"""Flat to 0.92 of the lower Nyquist frequency, with no aliasing. FFmpeg's own is a quarter as long."""


class Block(NamedTuple):
    rate: int
    samples: Audio
    """[samples, channels], with a full scale of 1, and silence for whatever is not a number."""


def decode(file: IO[bytes], name: str, suffix: str = "") -> Generator[Block]:
    """All of a file's main audio track, in blocks of a second at most. The rate and channels may change on the way."""
    file.seek(0)
    if not (head := file.read(_START_BYTES)):
        raise CodecError(f"{name} is empty")
    kind, options = RAW_FORMATS.get("" if head.startswith(_HEADERS) else suffix.lower(), (None, {}))
    for part in _parts(file, head):
        with closing(_frames(part, name, kind, options)) as frames:
            yield from _blocks(frames)


def _parts(file: IO[bytes], head: bytes) -> Iterator[IO[bytes]]:
    """Each of the files that were joined to make this one. FFmpeg stops, or garbles, where their formats differ."""
    if sizes := _missing_sizes(file, head):
        with tempfile.TemporaryFile() as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
            for at, size in sizes.items():
                copy.seek(at)
                copy.write(size)
            copy.flush()
            yield copy
        return
    start = next((start for start in _STARTS if start.match(head)), None)
    edges = [*(_find_starts(file, start) if start else [0]), file.seek(0, os.SEEK_END)]
    if len(edges) == 2:
        yield file
        return
    for first, end in itertools.pairwise(edges):
        with tempfile.TemporaryFile() as part:
            file.seek(first)
            for at in range(first, end, _CHUNK_BYTES):
                part.write(file.read(min(_CHUNK_BYTES, end - at)))
            part.flush()
            yield part


def _missing_sizes(file: IO[bytes], head: bytes) -> dict[int, bytes]:
    """By their places. AIFF and Wave64 that were written to a pipe lack them, and FFmpeg will not read its own."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if head.startswith(b"FORM\0\0\0\0") and (at := file.read(_CHUNK_BYTES).find(b"SSND")) > 0 and size < 2**32:
        return {4: (size - 8).to_bytes(4), at + 4: (size - at - 8).to_bytes(4)}
    if head.startswith(b"riff") and (at := (start := file.read(_CHUNK_BYTES)).find(b"data\xf3\xac")) > 0:
        stated = 24 < int.from_bytes(start[at + 16 : at + 24], "little") <= size
        return {} if stated else {16: size.to_bytes(8, "little"), at + 16: (size - at).to_bytes(8, "little")}
    return {}


def _find_starts(file: IO[bytes], start: re.Pattern[bytes]) -> Iterator[int]:
    page_end = None
    for chunk in range(0, file.seek(0, os.SEEK_END), _CHUNK_BYTES):
        file.seek(chunk)
        found = start.finditer(file.read(_CHUNK_BYTES + _START_BYTES))
        for at in (chunk + match.start() for match in found if match.start() < _CHUNK_BYTES):
            if at != page_end:
                yield at
            # The tracks of one Ogg file each have a first page, and those come in a row: RFC 3533, sections 4 and 6.
            if start.pattern == _OGG_START:
                file.seek(at + 26)
                sizes = file.read(int.from_bytes(file.read(1)))
                page_end = file.tell() + sum(sizes)


def _frames(file: IO[bytes], name: str, kind: str | None, options: dict[str, str]) -> Generator[av.AudioFrame]:
    # FFmpeg is given no name to take for a URL, and no protocol with which a playlist could open anything.
    # The reader is not written in Python, since PyAV would swallow an exception that a signal raised inside it.
    reader, options = io.FileIO(file.fileno(), closefd=False), options | {"protocol_whitelist": "none"}
    position, problem = reader.tell(), "is not audio in a known format"
    reader.seek(0)
    try:
        with av.open(reader, "r", kind, container_options=options) as container:
            stream = cast(av.AudioStream | None, container.streams.best("audio"))
            if not container.streams.audio:
                raise CodecError(f"{name} holds no audio")
            if stream is None or not stream.codec_context:
                raise CodecError(f"{name} {problem}")
            problem = "is damaged or cut short"
            yield from (_flac if container.format.name == "flac" else _lenient)(container, stream, name)
    except (av.FFmpegError, OSError) as error:
        raise CodecError(f"{name} {problem} ({error.strerror})") from error
    finally:
        reader.seek(position)  # Where `file`, which has a buffer, believes it to be.


def _packets(container: InputContainer, stream: av.AudioStream) -> Iterator["av.Packet[av.AudioStream]"]:
    with suppress(IndexError):  # PyAV may raise it after the last packet, if another track began in mid-file.
        yield from container.demux(stream)


def _lenient(container: InputContainer, stream: av.AudioStream, name: str) -> Iterator[av.AudioFrame]:
    """Pass over a packet that does not decode, as `ffmpeg` does: it is usually a tag, or the end of a cut file."""
    good = bad = 0
    for packet in _packets(container, stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            if not stream.codec_context.name.startswith("amr"):
                bad += 1
                continue
            # The decoder rejects the 20 ms frames of DTX, which are a phone's pauses.
            frames = [_frame(np.zeros(stream.rate // 50, np.float32), "fltp", stream.rate)]
        good += len(frames)
        yield from frames
    if bad > good:
        raise CodecError(f"{name} is damaged: most of it cannot be decoded")


def _flac(container: InputContainer, stream: av.AudioStream, name: str) -> Iterator[av.AudioFrame]:
    """FLAC numbers its frames, gives each a checksum and may state its length, so damage can be told from a tag."""
    check_length((stream.duration or 0) / stream.codec_context.sample_rate, name)
    stream.codec_context.options = {"err_detect": "crccheck+explode"}
    count, end = 0, None
    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            if count == stream.duration:
                return
            raise
        if frames and packet.pts is not None:
            if end is not None and packet.pts > end:
                raise CodecError(f"{name} is damaged or cut short (frames are missing)")
            end = packet.pts + sum(frame.samples for frame in frames)
        count += sum(frame.samples for frame in frames)
        yield from frames


def check_length(seconds: float, name: str) -> None:
    if seconds > MAX_HOURS * 3600:
        raise CodecError(f"{name} is longer than the limit of {MAX_HOURS} hours")


def _blocks(frames: Iterable[av.AudioFrame]) -> Iterator[Block]:
    """Frames are too short to handle one by one in NumPy."""
    for (rate, layout, _), run in itertools.groupby(frames, lambda f: (f.rate, f.layout, f.format.name)):
        queue, size = av.AudioFifo(), max(1, min(rate, _BLOCK_VALUES // layout.nb_channels))
        for frame in run:
            frame.pts = None
            queue.write(frame)
            while queue.samples >= size:
                yield Block(rate, _samples(cast(av.AudioFrame, queue.read(size))))
        if rest := queue.read():
            yield Block(rate, _samples(rest))


def _samples(frame: av.AudioFrame) -> Audio:
    planes, kind = frame.planes, _SAMPLE_TYPES[frame.format.packed.name]
    count = frame.samples * frame.layout.nb_channels // len(planes)
    values = np.array([np.frombuffer(cast(bytes, plane), kind, count) for plane in planes])
    values = values.T.reshape(frame.samples, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        samples: Audio = values.astype(np.float32)
    if values.dtype.kind == "f":
        samples[~np.isfinite(samples)] = 0
    else:
        samples /= 2 ** (frame.format.bits - 1)
        samples -= values.dtype.kind == "u"
    return samples


def _frame(samples: NDArray[Any], kind: str, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], kind, "mono")
    frame.rate = rate
    return frame


def resample_pieces(pieces: Iterable[Audio], from_rate: int, to_rate: int) -> Iterator[Audio]:
    """A mono signal at any other rate. It lines up with the input and has its duration, to the nearest sample."""
    if from_rate == to_rate:
        yield from pieces
        return
    resampler = av.AudioResampler(rate=to_rate, options=_FILTER)

    def push(audio: Audio) -> Audio:
        frames = resampler.resample(_frame(audio.astype(np.float32, copy=False), "flt", from_rate))
        return np.concatenate([NO_AUDIO, *(frame.to_ndarray()[0] for frame in frames)])

    taken = given = 0
    for piece in filter(len, pieces):
        resampled = push(piece)
        taken, given = taken + len(piece), given + len(resampled)
        yield resampled
    # Silence pushes the rest through the filter. A signal shorter than one new sample is still not empty.
    length = max((2 * taken * to_rate + from_rate) // (2 * from_rate), min(taken, 1))
    yield push(np.zeros(from_rate // 10, np.float32))[: length - given]


def resample(audio: Audio, from_rate: int, to_rate: int) -> Audio:
    return np.concatenate(list(resample_pieces([audio], from_rate, to_rate)))


def write_flac(file: IO[bytes], pcm: NDArray[np.int16], rate: int) -> None:
    with av.open(file, "w", "flac", container_options={"fflags": "bitexact"}) as container:
        stream = container.add_stream("flac", rate, layout="mono", format="s16")
        for at in range(0, len(pcm), _BLOCK_VALUES):
            container.mux(stream.encode(_frame(pcm[at : at + _BLOCK_VALUES], "s16", rate)))
        container.mux(stream.encode(None))


def through_mu_law(pcm: NDArray[np.int16], rate: int) -> Audio:
    """Mono samples, encoded to G.711 and decoded."""
    encoder = av.CodecContext.create("pcm_mulaw", "w")
    decoder = av.CodecContext.create("pcm_mulaw", "r")
    for codec in (encoder, decoder):
        codec.sample_rate, codec.layout, codec.format = rate, "mono", "s16"
    [packet] = encoder.encode(_frame(pcm, "s16", rate))
    return _samples(*decoder.decode(packet))[:, 0]
