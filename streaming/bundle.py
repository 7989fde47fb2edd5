"""A model as data: a folder with a manifest, and an encoder step and a decoder step as ONNX graphs.

Both graphs take one frame from each of any number of streams, one to a row:

    encoder.onnx   audio float32 [rows, 640], phase, rate, state -> symbols int32 [rows, symbols], next_state
    decoder.onnx   symbols int32 [rows, symbols], phase, rate, lost, state -> audio float32 [rows, 640], next_state

`phase` (int32) is the frame's number modulo the phases of a block, `rate` (int32) indexes the manifest's
bit rates, and `lost` (bool) asks for concealment. `state` is float32 [rows, size] and starts as zeros.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from contextcodec.streaming.errors import CodecError

FORMAT = 1
SAMPLE_RATE = 16000
DEFAULT_MODEL, DEFAULT_BITRATE = "default", 1000
SHIPPED = Path(__file__).parent / "models"
MANIFEST, ENCODER, DECODER = "manifest.json", "encoder.onnx", "decoder.onnx"


@dataclass(frozen=True)
class Manifest:
    id: str
    """16 hexadecimal digits of a hash of the graphs. Two ends understand each other when their ids match."""
    sample_rate: int
    frame_samples: int
    lag_samples: int
    """How far output trails input. With the frame itself, this is the codec's delay."""
    bitrates: list[int]
    symbol_bits: list[list[list[int]]]
    """The width of each symbol, by bit rate and phase. A frame's further symbols are zero and are not sent."""
    symbols: int
    encoder_state: int
    decoder_state: int
    parameters: int
    licence: str
    training_data: list[str]
    format: int = FORMAT


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest


def model_id(encoder: bytes, decoder: bytes) -> str:
    return hashlib.sha256(encoder + decoder).hexdigest()[:16]


def write_bundle(folder: Path, manifest: Manifest, encoder: bytes, decoder: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ENCODER).write_bytes(encoder)
    (folder / DECODER).write_bytes(decoder)
    fields = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in asdict(manifest).items())
    (folder / MANIFEST).write_text("{\n" + ",\n".join(fields) + "\n}\n")


def read_bundle(folder: Path) -> Bundle:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] != FORMAT:
            raise CodecError(f"{folder} is a bundle of format {fields['format']!r}; this release reads format {FORMAT}")
        manifest = Manifest(**fields)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CodecError(f"{folder} is not a model bundle: {error}") from error
    if manifest.sample_rate != SAMPLE_RATE:
        raise CodecError(f"{folder} is a model for {manifest.sample_rate} Hz; this release runs {SAMPLE_RATE} Hz")
    return Bundle(folder, manifest)


def shipped_bundles() -> list[Bundle]:
    return [read_bundle(path.parent) for path in sorted(SHIPPED.glob(f"*/{MANIFEST}"))]


def find_bundle(model: str | Path = DEFAULT_MODEL) -> Bundle:
    """The shipped bundle with this name or id, or else the bundle in the folder with this path."""
    shipped = shipped_bundles()
    for bundle in shipped:
        if model in (bundle.folder.name, bundle.manifest.id):
            return bundle
    if not Path(model).is_dir():
        names = ", ".join(bundle.folder.name for bundle in shipped)
        raise CodecError(f"unknown model {str(model)!r}: give a bundle's folder, or one of: {names}")
    bundle = read_bundle(Path(model).resolve())
    # Peers trust the id, so graphs that were swapped or cut would garble speech without a word.
    if model_id((bundle.folder / ENCODER).read_bytes(), (bundle.folder / DECODER).read_bytes()) != bundle.manifest.id:
        raise CodecError(f"the graphs in {model} do not match its manifest: export the model again")
    return bundle


def bundles_by_id(model: str | Path = DEFAULT_MODEL) -> dict[str, Bundle]:
    """Every model at hand: the shipped ones, and `model`."""
    return {bundle.manifest.id: bundle for bundle in (*shipped_bundles(), find_bundle(model))}
