"""Whole signals, files and folders through the streaming path. The files of a folder share the engine's batches.

Each function on files takes a file, a folder or `-` for a pipe, and returns the paths that it wrote.
"""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.streaming import ccx
from contextcodec.streaming.arrays import NO_AUDIO, Audio
from contextcodec.streaming.audio_files import AUDIO_SUFFIXES, read_audio, write_wav
from contextcodec.streaming.batching import JOBS_AT_ONCE, Job, Work, run_jobs
from contextcodec.streaming.bundle import DEFAULT_BITRATE, DEFAULT_MODEL, bundles_by_id, find_bundle
from contextcodec.streaming.engine import DecoderBank, EncoderBank
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.framing import Aligner, Framer, as_audio
from contextcodec.streaming.loss import Loss, apply_loss, random_loss
from contextcodec.streaming.storage import label, open_input, open_output
from contextcodec.streaming.tasks import Plan, Task


def roundtrip(
    audio: ArrayLike, bitrate: int = DEFAULT_BITRATE, model: str | Path = DEFAULT_MODEL, lost: Loss | None = None
) -> Audio:
    """Encode and decode 16 kHz mono audio frame by frame. The result lines up with it and has its length."""
    bundle, pieces = find_bundle(model), [NO_AUDIO]
    encoders, decoders = EncoderBank(bundle, capacity=1), DecoderBank(bundle, capacity=1)
    run_jobs([_roundtrip(encoders, decoders, bitrate, [as_audio(audio)], pieces.append, lost)])
    return np.concatenate(pieces)


def roundtrip_file(
    source: str | Path,
    target: str | Path,
    bitrate: int = DEFAULT_BITRATE,
    model: str | Path = DEFAULT_MODEL,
    loss_percent: float = 0,
) -> list[Path]:
    """Encode audio and decode it to WAV, losing a share of the frames at random."""
    plan, bundle = Plan(source, target, AUDIO_SUFFIXES, ".wav"), find_bundle(model)
    encoders, decoders = EncoderBank(bundle, JOBS_AT_ONCE), DecoderBank(bundle, JOBS_AT_ONCE)
    encoders.layout.rate_index(bitrate)

    def job(task: Task) -> Job:
        lost = random_loss(loss_percent, task.source)
        with plan.attempt(), read_audio(task.source) as pieces, write_wav(task.target) as write:
            yield from _roundtrip(encoders, decoders, bitrate, pieces, write, lost)

    run_jobs(map(job, plan.tasks))
    return plan.finish()


def encode_file(
    source: str | Path, target: str | Path, bitrate: int = DEFAULT_BITRATE, model: str | Path = DEFAULT_MODEL
) -> list[Path]:
    """Encode audio to .ccx."""
    plan, encoders = Plan(source, target, AUDIO_SUFFIXES, ccx.SUFFIX), EncoderBank(find_bundle(model), JOBS_AT_ONCE)
    encoders.layout.rate_index(bitrate)
    if plan.tasks[0].target.suffix.lower() in AUDIO_SUFFIXES:
        raise CodecError(f"{target}: the output is not audio, so name it {ccx.SUFFIX}")

    def job(task: Task) -> Job:
        with (
            plan.attempt(),
            read_audio(task.source) as pieces,
            open_output(task.target) as file,
            encoders.stream(bitrate) as row,
        ):
            framer, writer = Framer(encoders.manifest), ccx.Writer(file, encoders.manifest, encoders.layout, bitrate)
            for audio in framer.cut(pieces):
                writer.write((yield Work(encoders, row, audio)))
            writer.finish(framer.samples)

    run_jobs(map(job, plan.tasks))
    return plan.finish()


def decode_file(source: str | Path, target: str | Path, model: str | Path = DEFAULT_MODEL) -> list[Path]:
    """Decode .ccx to WAV, with whichever of `model` and the shipped models made the file."""
    plan = Plan(source, target, {ccx.SUFFIX}, ".wav")
    bundles = bundles_by_id(model)
    bank = functools.cache(lambda model_id: DecoderBank(bundles[model_id], JOBS_AT_ONCE))

    def job(task: Task) -> Job:
        with plan.attempt(), open_input(task.source) as file:
            name = label(task.source)
            header = ccx.read_header(file, name)
            if header.model_id not in bundles:
                raise CodecError(f"{name} was made with the unknown model {header.model_id}: name its bundle's folder")
            decoders = bank(header.model_id)
            runs = ccx.read_frames(file, name, header, decoders.manifest, decoders.layout)
            aligner = Aligner(decoders.manifest)
            with write_wav(task.target) as write, decoders.stream(header.bitrate) as row:
                for frames in runs:
                    write(aligner.push((yield Work(decoders, row, frames)), header.samples))

    run_jobs(map(job, plan.tasks))
    return plan.finish()


def _roundtrip(
    encoders: EncoderBank,
    decoders: DecoderBank,
    bitrate: int,
    pieces: Iterable[Audio],
    write: Callable[[Audio], None],
    lost: Loss | None,
) -> Job:
    framer, aligner, first = Framer(encoders.manifest), Aligner(decoders.manifest), 0
    with encoders.stream(bitrate) as encoder, decoders.stream(bitrate) as decoder:
        for audio in framer.cut(pieces):
            frames = yield Work(encoders, encoder, audio)
            decoded = yield Work(decoders, decoder, apply_loss(frames, first, lost))
            write(aligner.push(decoded, framer.samples))
            first += len(frames)
