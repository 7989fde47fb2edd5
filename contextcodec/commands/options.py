"""Options that several commands share."""

from typing import Annotated

import typer

from contextcodec.streaming.bundle import DEFAULT_MODEL, find_bundle

Bitrate = Annotated[int, typer.Option(metavar="500|1000", help="Bits a second.")]
Model = Annotated[str, typer.Option(metavar="NAME|PATH", help="A shipped model, or the folder of a bundle.")]
ServerUrl = Annotated[str | None, typer.Option(metavar="ws://HOST:PORT", help="Have this server run the codec.")]
Token = Annotated[
    str | None, typer.Option(envvar="CONTEXTCODEC_TOKEN", help="The server's token, from `contextcodec token`.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def wanted_model(model: str) -> str | None:
    """The id to ask a server for. Unless the user chose a model, whichever the server runs will do."""
    return None if model == DEFAULT_MODEL else find_bundle(model).manifest.id
