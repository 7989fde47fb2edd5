"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from contextcodec.streaming.codec.bundle import DEFAULT_MODEL, find_bundle

Bitrate = Annotated[int | None, typer.Option(metavar="500|1000", help="Bits a second.  [default: the model's highest]")]
Model = Annotated[str, typer.Option(metavar="NAME|PATH", help="A shipped model, or the folder of a bundle.")]
ServerUrl = Annotated[str | None, typer.Option(metavar="ws://HOST:PORT", help="Have this server run the codec.")]
Token = Annotated[
    str | None,
    typer.Option(envvar="CONTEXTCODEC_TOKEN", help="For a server on another machine: see `contextcodec token`."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Source = Annotated[Path | None, typer.Option("--input", metavar="FILE", help="In place of the microphone.")]
Target = Annotated[Path | None, typer.Option("--output", metavar="WAV", help="In place of the speaker.")]
Device = Annotated[str | None, typer.Option(metavar="NUMBER|NAME", help="One from --list-devices.")]
Seconds = Annotated[float | None, typer.Option(min=0.1, max=86400, help="Hang up after this long.")]


def _list_devices(wanted: bool) -> None:
    if wanted:
        from contextcodec.client.terminal.devices import list_devices

        print(list_devices())
        raise typer.Exit


ListDevices = Annotated[
    bool, typer.Option("--list-devices", help="List the sound devices and exit.", callback=_list_devices, is_eager=True)
]


def wanted_model(model: str) -> str | None:
    """The id to ask a server for. Unless the user chose a model, whichever the server runs will do."""
    return None if model == DEFAULT_MODEL else find_bundle(model).manifest.id
