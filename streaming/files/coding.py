"""Whole signals, files and folders through the codec, in constant memory.

Each function on files takes a file, a folder or `-` for a pipe, and returns the paths that it wrote.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.streaming.arrays import NO_AUDIO, Audio, Frames
from contextcodec.streaming.codec.bundle import (
    DEFAULT_MODEL,
    RUN_ENCODER,
    Bundle,
    bundles_by_id,
    choose_bitrate,
    find_bundle,
)
from contextcodec.streaming.codec.framing import Aligner, Framer, as_audio
from contextcodec.streaming.codec.graphs import load_graph
from contextcodec.streaming.codec.loss import Loss, apply_loss, random_loss
from contextcodec.streaming.codec.offline import decode_runs, encode_runs
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files import ccx
from contextcodec.streaming.files.audio import AUDIO_SUFFIXES, read_audio, write_wav
from contextcodec.streaming.files.folders import AUDIO, CODED, Plan
from contextcodec.streaming.storage import label, open_input, open_output


def roundtrip(
    audio: ArrayLike, bitrate: int | None = None, model: str | Path = DEFAULT_MODEL, lost: Loss | None = None
) -> Audio:
    """Encode and decode 16 kHz mono audio. The result lines up with it and has its length."""
    bundle = find_bundle(model)
    bitrate = choose_bitrate(bundle.manifest.bitrates, bitrate)
    return np.concatenate([NO_AUDIO, *_roundtrip(bundle, bitrate, [as_audio(audio)], lost)])


def roundtrip_file(
    source: str | Path,
    target: str | Path,
    bitrate: int | None = None,
    model: str | Path = DEFAULT_MODEL,
    loss_percent: float = 0,
) -> list[Path]:
    """Encode audio and decode it to WAV, losing a share of the frames at random."""
    plan, bundle = Plan(source, target, AUDIO, ".wav"), find_bundle(model)
    bitrate = choose_bitrate(bundle.manifest.bitrates, bitrate)
    load_graph(bundle, RUN_ENCODER)  # What keeps the model from loading is not the fault of each file.
    for task in plan.tasks:
        lost = random_loss(loss_percent, task.source)
        with plan.attempt(), read_audio(task.source) as pieces, write_wav(task.target) as write:
            for audio in _roundtrip(bundle, bitrate, pieces, lost):
                write(audio)
    return plan.finish()


def encode_file(
    source: str | Path, target: str | Path, bitrate: int | None = None, model: str | Path = DEFAULT_MODEL
) -> list[Path]:
    """Encode audio to .ccx."""
    plan, bundle = Plan(source, target, AUDIO, ccx.SUFFIX), find_bundle(model)
    layout, bitrate = Layout(bundle.manifest), choose_bitrate(bundle.manifest.bitrates, bitrate)
    if plan.tasks[0].target.suffix.lower() in AUDIO_SUFFIXES:
        raise CodecError(f"{target}: the output is not audio, so name it {ccx.SUFFIX}")
    load_graph(bundle, RUN_ENCODER)
    for task in plan.tasks:
        with plan.attempt(), read_audio(task.source) as pieces, open_output(task.target) as file:
            framer, writer = Framer(bundle.manifest), ccx.Writer(file, bundle.manifest, layout, bitrate)
            for frames in encode_runs(bundle, bitrate, framer.cut(pieces)):
                writer.write(frames)
            writer.finish(framer.samples)
    return plan.finish()


def decode_file(
    source: str | Path, target: str | Path, model: str | Path = DEFAULT_MODEL, only: str | None = None
) -> list[Path]:
    """Decode .ccx to WAV, with whichever of `model` and the shipped models made the file.

    `only` plays one stream of a model that has several: SAC's "semantic" or "acoustic".
    """
    plan = Plan(source, target, CODED, ".wav")
    bundles = bundles_by_id(model)
    for task in plan.tasks:
        with plan.attempt(), open_input(task.source) as file:
            name = label(task.source)
            header = ccx.read_header(file, name)
            if header.model_id not in bundles:
                raise CodecError(f"{name} was made with the unknown model {header.model_id}: name its bundle's folder")
            bundle = bundles[header.model_id]
            runs = ccx.read_frames(file, name, header, bundle.manifest, Layout(bundle.manifest))
            aligner = Aligner(bundle.manifest)
            with write_wav(task.target) as write:
                for audio in decode_runs(bundle, header.bitrate, runs, only):
                    write(aligner.push(audio, header.samples))
    return plan.finish()


def _roundtrip(bundle: Bundle, bitrate: int, pieces: Iterable[Audio], lost: Loss | None) -> Iterator[Audio]:
    framer, aligner = Framer(bundle.manifest), Aligner(bundle.manifest)

    def arrived() -> Iterator[Frames]:
        for index, frames in enumerate(encode_runs(bundle, bitrate, framer.cut(pieces))):
            yield apply_loss(frames, index * bundle.manifest.run_frames, lost)

    for audio in decode_runs(bundle, bitrate, arrived()):
        yield aligner.push(audio, framer.samples)
