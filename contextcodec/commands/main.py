"""Gathers the commands, and turns whatever a user can put right into one line and an exit status of 1."""

import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from contextcodec import __version__
from contextcodec.commands import bench, calling, evaluate, files, gateway, probe, serving, training
from contextcodec.streaming.errors import CodecError, FolderError, describe
from contextcodec.streaming.storage import exit_on_signals

_EXTRAS = {"prepare": "train", "train": "train", "export": "train", "evaluate": "evaluate", "probe": "train"}

app = typer.Typer(
    help="A real-time speech codec at 500 and 1000 bit/s.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    *(serving.demo, serving.serve, serving.token, serving.link, calling.call, gateway.gateway),
    *(files.encode, files.decode, files.info, files.roundtrip),
    *(training.prepare, training.train, training.export, evaluate.evaluate, probe.probe),
]
for command in _COMMANDS:
    app.command()(command)

_bench = typer.Typer(help="Measure this machine's capacity.", no_args_is_help=True)
_bench.command()(bench.engine)
_bench.command()(bench.server)
app.add_typer(_bench, name="bench")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"contextcodec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


def _fail(*lines: str) -> NoReturn:
    sys.exit("\n".join(f"contextcodec: {line}" for line in lines))


def main() -> None:
    try:
        with exit_on_signals():
            app(prog_name="contextcodec")
    except FolderError as error:
        _fail(*error.failures, describe(error))
    except (CodecError, OSError) as error:
        _fail(describe(error))
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(sys.argv[1])
        if extra is None:
            raise
        _fail(f'{sys.argv[1]} needs {error.name}: install the {extra} extra, with pip install ".[{extra}]" in a clone')
