"""From a folder of speech to a bundle: `prepare`, `train` and `export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.errors import CodecError


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def prepare(
    speech: Annotated[Path, typer.Argument(help="A folder of speech.", exists=True, file_okay=False)],
    corpus: Annotated[Path, typer.Argument(help="The prepared corpus, to make or to add to.")],
    noise: Annotated[Path | None, typer.Option(help="A folder of noise to train against.", exists=True)] = None,
    minutes_per_speaker: Annotated[float, typer.Option(min=0.1, help="The most to take of one speaker.")] = 30,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes; one a core by default.")] = None,
) -> None:
    """Label a folder of speech with pitch and phonemes, for training."""
    from contextcodec.model.data import prepare as preparation

    done = preparation.prepare(speech, corpus, noise=noise, minutes_per_speaker=minutes_per_speaker, jobs=jobs)
    print(f"{done.speakers} speakers, {done.hours:.2f} hours, of which {done.aligned_hours:.2f} have phonemes")


def train(
    corpus: Annotated[Path, typer.Argument(help="A corpus from `prepare`.")],
    run: Annotated[Path, typer.Argument(help="The run's folder. A run that is there already goes on.")],
    minutes: Annotated[
        float | None, typer.Option(min=0, help="The whole run's training time: 60, unless the recipe counts steps.")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="A preset, or a run, bundle or weights file to go on from.")
    ] = DEFAULT_MODEL,
    weights: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Start from whichever of this other model's weights fit.")
    ] = None,
    fresh: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Weights to start at random; '*' is all of them.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change one setting of the recipe or the model."),
    ] = None,
    credit: Annotated[list[str] | None, typer.Option(help="A corpus to name in the bundle's manifest.")] = None,
    device: Device = Device.AUTO,
    recogniser: Annotated[str, typer.Option(help="The Whisper model of the feature loss.")] = "openai/whisper-tiny",
    compiled: Annotated[
        bool | None,
        typer.Option("--compile/--no-compile", help="Use torch.compile.  [default: for models with the synthesiser]"),
    ] = None,
) -> None:
    """Train the codec. Ctrl-C saves a checkpoint, and the same command resumes from it."""
    from contextcodec.model.training.run import train as train_run
    from contextcodec.model.training.start import Start

    finished = train_run(
        corpus,
        run,
        minutes,
        Start(model, weights, fresh or []),
        setting or [],
        device=device.value,
        recogniser=recogniser,
        compiled=compiled,
        sources=credit or [],
    )
    if not finished:
        raise CodecError(f"stopped early, with a checkpoint in {run}; the same command goes on from it")


def export(
    weights: Annotated[str, typer.Argument(help="A run's folder, a weights file or a model's name.")],
    bundle: Annotated[Path, typer.Argument(help="The folder to write, for use as --model.")],
    licence: Annotated[str, typer.Option(help="The weights' licence, for the manifest.")] = "CC-BY-4.0",
) -> None:
    """Write trained weights as a bundle of ONNX graphs."""
    from contextcodec.model.codec import find_weights
    from contextcodec.model.export.bundle import export as export_bundle

    manifest = export_bundle(find_weights(weights), bundle, licence)
    print(f"{bundle}: model {manifest.id}, {manifest.parameters:,} parameters")
