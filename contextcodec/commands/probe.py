"""probe."""

import json
from pathlib import Path
from typing import Annotated

import typer

from contextcodec.commands.options import Bitrate, Json
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, choose_bitrate
from contextcodec.streaming.errors import CodecError


def probe(
    folder: Annotated[Path, typer.Argument(help="Speech, as for `prepare`.", exists=True, file_okay=False)],
    model: Annotated[str, typer.Option(metavar="NAME|PATH", help="A model, a run or a weights file.")] = DEFAULT_MODEL,
    bitrate: Bitrate = None,
    dialects: Annotated[Path | None, typer.Option(metavar="CSV", help="Rows of speaker,dialect.")] = None,
    as_json: Json = False,
) -> None:
    """Measure how much of the phones, the speaker and the dialect a model's features hold."""
    from contextcodec.model.codec import Codec, find_weights
    from contextcodec.model.evaluation import probes

    codec = Codec.load(find_weights(model))
    bitrate = choose_bitrate(codec.wire.bitrates, bitrate)
    items = probes.read_items(folder, probes.read_dialects(dialects) if dialects else {})
    results = probes.probe(codec, items, bitrate)
    if not results["all"]:
        raise CodecError(f"{folder} is too small: a probe needs {probes.FOLDS} examples each of two speakers or phones")
    if as_json:
        plain = {stream: {name: r._asdict() for name, r in found.items()} for stream, found in results.items()}
        print(json.dumps(plain))
        return
    print(f"{'stream':10}{'reads':9}{'accuracy':>9}{'chance':>9}{'examples':>10}{'classes':>9}")
    for stream, found in results.items():
        for name, (accuracy, chance, examples, classes) in found.items():
            print(f"{stream:10}{name:9}{accuracy:9.1%}{chance:9.1%}{examples:10}{classes:9}")
