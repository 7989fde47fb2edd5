"""encode, decode, roundtrip and info."""

import json
from pathlib import Path
from typing import Annotated

import typer

from contextcodec.commands.options import Bitrate, Json, Model, ServerUrl, Token, wanted_model
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, SAMPLE_RATE, bundles_by_id, find_bundle
from contextcodec.streaming.errors import printable

# Strings, not paths: a slash at the end says that OUT is a folder, and `Path` drops it.
Source = Annotated[str, typer.Argument(metavar="IN", help="A file, a folder, or - for standard input.")]
Target = Annotated[str, typer.Argument(metavar="OUT", help="A file, a folder, or - for standard output.")]


def encode(source: Source, target: Target, bitrate: Bitrate = None, model: Model = DEFAULT_MODEL) -> None:
    """Encode audio to .ccx."""
    from contextcodec.streaming.files.coding import encode_file

    encode_file(source, target, bitrate, model)


def decode(
    source: Source,
    target: Target,
    model: Model = DEFAULT_MODEL,
    only: Annotated[str | None, typer.Option(metavar="semantic|acoustic", help="Play one of SAC's streams.")] = None,
) -> None:
    """Decode .ccx to 16 kHz WAV."""
    from contextcodec.streaming.files.coding import decode_file

    decode_file(source, target, model, only)


def roundtrip(
    source: Source,
    target: Target,
    bitrate: Bitrate = None,
    model: Model = DEFAULT_MODEL,
    loss: Annotated[float, typer.Option(metavar="PERCENT", help="Lose this share of frames at random.")] = 0,
    server: ServerUrl = None,
    token: Token = None,
) -> None:
    """Encode and decode audio frame by frame, to WAV."""
    if server is None:
        from contextcodec.streaming.files.coding import roundtrip_file

        roundtrip_file(source, target, bitrate, model, loss)
        return
    import asyncio

    from contextcodec.client import files

    model_id = wanted_model(model)
    asyncio.run(
        files.roundtrip_file(server, source, target, bitrate=bitrate, model_id=model_id, loss_percent=loss, token=token)
    )


def info(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE.ccx]", help="Or - for standard input.")] = None,
    model: Model = DEFAULT_MODEL,
    as_json: Json = False,
) -> None:
    """Check and describe a .ccx file, or with no file, a model."""
    facts = _describe_model(model) if file is None else _describe_file(file, model)
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        print(f"{name.replace('_', ' '):16}{printable(text)}")


def _describe_model(model: str) -> dict[str, object]:
    manifest = find_bundle(model).manifest
    return {
        "model": manifest.id,
        "bitrates": manifest.bitrates,
        "sample_rate": manifest.sample_rate,
        "frame_ms": manifest.frame_ms,
        "delay_ms": manifest.frame_ms + manifest.lag_ms,
        "parameters": manifest.parameters,
        "licence": manifest.licence,
        "training_data": manifest.training_data,
    }


def _describe_file(path: Path, model: str) -> dict[str, object]:
    from contextcodec.streaming.codec.packing import Layout
    from contextcodec.streaming.files import ccx
    from contextcodec.streaming.storage import label, open_input

    with open_input(path) as file:
        header = ccx.read_header(file, label(path))
    if bundle := bundles_by_id(model).get(header.model_id):
        ccx.check_size(label(path), header, bundle.manifest, Layout(bundle.manifest))
    return {
        "version": ccx.VERSION,
        "model": header.model_id,
        "model_present": bundle is not None,
        "bitrate": header.bitrate,
        "samples": header.samples,
        "seconds": header.samples / SAMPLE_RATE,
        "payload_bytes": header.payload_bytes,
        "file_bytes": header.payload_bytes + ccx.HEADER_BYTES,
    }
