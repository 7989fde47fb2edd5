"""A model as data: a folder with a manifest, ONNX graphs, and one file of the tensors that they share.

Two graphs take one frame from each of any number of streams, one to a row:

    encoder.onnx   audio float32 [rows, 640], phase, rate, state, history -> symbols int32 [rows, symbols]
    decoder.onnx   symbols int32 [rows, symbols], lost, phase, rate, state, history -> audio float32 [rows, 640]

`phase` (int32) is the frame's number modulo the phases of a block, `rate` (int32) indexes the manifest's
bit rates, and `lost` (bool) asks for concealment. `state` is float32 [rows, size] and starts as zeros, and
`history` is uint8 [rows, size] and starts as EMPTY_HISTORY. They come back as `next_state` and `next_history`.

Two more graphs, for files, take `run_frames` frames of one stream from phase 0. Their rows of `audio`,
`symbols` and `lost` are those frames.

A model with named streams takes a symbol of -1 as missing. Graphs may also refer to tensors in the file of a
`borrowed` model, which the bundle does not hold.

The manifest has a hash of each file, and ends in a `checksum` of its own other fields. The model's id is no such
guard: it names what the bits mean, and so outlasts any one export.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.storage import open_output

FORMAT = 2
SAMPLE_RATE = 16000
DEFAULT_MODEL = "default"
SHIPPED = Path(__file__).parents[1] / "models"
MANIFEST, TENSORS = "manifest.json", "tensors.bin"
ENCODER, DECODER = "encoder.onnx", "decoder.onnx"
RUN_ENCODER, RUN_DECODER = "run-encoder.onnx", "run-decoder.onnx"
FILES = (ENCODER, DECODER, RUN_ENCODER, RUN_DECODER, TENSORS)
EMPTY_HISTORY = 128
UNTRAINED = ("paper", "sac-25", "sac-50")
"""The presets that ship without weights."""


@dataclass(frozen=True)
class Manifest:
    id: str
    """16 hexadecimal digits. Two ends understand each other when their ids match."""
    sample_rate: int
    frame_samples: int
    lag_samples: int
    """How far output trails input. With the frame itself, this is the codec's delay."""
    bitrates: list[int]
    symbol_bits: list[list[list[int]]]
    """The width of each symbol, by bit rate and phase. A frame's further symbols are zero and are not sent."""
    symbols: int
    run_frames: int
    encoder_state: int
    encoder_history: int
    decoder_state: int
    decoder_history: int
    parameters: int
    licence: str
    training_data: list[str]
    streams: dict[str, list[int]] = field(default_factory=dict)
    """The symbols of each stream that can be decoded alone."""
    borrowed: dict[str, str] = field(default_factory=dict)
    """Where the borrowed model's file is, and its hash."""
    bitstream: str = ""
    """A hash of all that gives the bits their meaning. The id is its start, unless the model had an id before."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of FILES."""
    format: int = FORMAT

    @property
    def frame_ms(self) -> int:
        return 1000 * self.frame_samples // self.sample_rate

    @property
    def lag_ms(self) -> int:
        return 1000 * self.lag_samples // self.sample_rate

    @property
    def wire(self) -> list[object]:
        """The fields that two bundles must share to understand each other."""
        timing = [self.sample_rate, self.frame_samples, self.lag_samples]
        return [*timing, self.bitrates, self.symbol_bits, self.streams, self.borrowed.get("sha256")]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    checksum: str
    """It differs between any two exports that differ, even of one model."""


def choose_bitrate(bitrates: Sequence[int], wanted: int | None) -> int:
    """A model's highest, unless another is wanted."""
    if wanted is not None and wanted not in bitrates:
        raise CodecError(f"the bit rate must be {' or '.join(map(str, bitrates))}, not {wanted!r}")
    return max(bitrates) if wanted is None else wanted


def hidden_symbols(streams: Mapping[str, Sequence[int]], only: str | None) -> list[int]:
    """Those to withhold from the decoder, so that it plays `only` that stream."""
    if only is not None and only not in streams:
        known = f"its streams are {' and '.join(streams)}" if streams else "it has only one stream"
        raise CodecError(f"this model cannot play {only!r} alone: {known}")
    return [symbol for name, symbols in streams.items() if only not in (None, name) for symbol in symbols]


def check_for_calls(manifest: Manifest) -> None:
    """A caller's browser has only the bundle's own files."""
    if manifest.borrowed:
        raise CodecError(f"the model {manifest.id} is for files and sessions, and does not carry calls")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(fields: Mapping[str, object]) -> str:
    return _sha256(json.dumps(fields, sort_keys=True).encode())


def write_bundle(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        # Replaced and not rewritten, since a running server has the tensors mapped into its memory.
        with open_output(folder / name) as file:
            file.write(content)
    fields = asdict(manifest) | {"files": {name: _sha256(files[name]) for name in FILES}, "format": FORMAT}
    fields["checksum"] = _checksum(fields)
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    with open_output(folder / MANIFEST) as file:
        file.write(f"{{\n{lines}\n}}\n".encode())


def read_bundle(folder: Path) -> Bundle:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if (found := fields["format"]) not in (1, FORMAT):
            raise CodecError(f"{folder} is a bundle of format {found!r}; this release reads formats 1 to {FORMAT}")
        stated, checksum = fields.pop("checksum", None), _checksum(fields)
        if found > 1 and stated != checksum:
            raise CodecError(f"the manifest in {folder} has been altered: export the model again")
        manifest = Manifest(**fields)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CodecError(f"{folder} is not a model bundle: {error}") from error
    if manifest.sample_rate != SAMPLE_RATE:
        raise CodecError(f"{folder} is a model for {manifest.sample_rate} Hz; this release runs {SAMPLE_RATE} Hz")
    return Bundle(folder, manifest, checksum)


def shipped_bundles() -> list[Bundle]:
    return [read_bundle(path.parent) for path in sorted(SHIPPED.glob(f"*/{MANIFEST}"))]


def find_bundle(model: str | Path = DEFAULT_MODEL) -> Bundle:
    """The shipped bundle with this name or id, or else the bundle in the folder with this path."""
    shipped = shipped_bundles()
    for bundle in shipped:
        if model in (bundle.folder.name, bundle.manifest.id):
            return bundle
    if model in UNTRAINED and not Path(model, MANIFEST).exists():
        raise CodecError(
            f"the preset {model} has no trained weights: run `contextcodec train CORPUS RUN --model {model}` and "
            "`contextcodec export RUN BUNDLE`, then use --model BUNDLE"
        )
    if not Path(model).is_dir():
        names = ", ".join(bundle.folder.name for bundle in shipped)
        raise CodecError(f"unknown model {str(model)!r}: give a bundle's folder, or one of: {names}")
    bundle = read_bundle(Path(model).resolve())
    _verify(bundle, shipped)
    return bundle


def _verify(bundle: Bundle, shipped: Sequence[Bundle]) -> None:
    """Peers trust the id, so graphs that were swapped or cut, or bits laid out otherwise, would garble speech."""
    manifest, files = bundle.manifest, {name: (bundle.folder / name).read_bytes() for name in FILES}
    if manifest.format == 1:  # Its id is a hash of its files, and nothing guards its manifest.
        whole = _sha256(b"".join(files.values()))[:16] == manifest.id
    else:
        whole = {name: _sha256(content) for name, content in files.items()} == manifest.files
    if not whole:
        raise CodecError(f"the graphs in {bundle.folder} do not match its manifest: export the model again")
    if any(other.manifest.id == manifest.id and other.manifest.wire != manifest.wire for other in shipped):
        raise CodecError(f"the manifest in {bundle.folder} has been altered: export the model again")


def bundles_by_id(model: str | Path = DEFAULT_MODEL) -> dict[str, Bundle]:
    """Every model at hand: the shipped ones, and `model`."""
    return {bundle.manifest.id: bundle for bundle in (*shipped_bundles(), find_bundle(model))}
