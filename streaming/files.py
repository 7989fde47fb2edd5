"""Whole signals through the streaming path."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from contextcodec.streaming.arrays import NO_AUDIO, Audio
from contextcodec.streaming.batching import Job, Work, run_jobs
from contextcodec.streaming.bundle import DEFAULT_BITRATE, DEFAULT_MODEL, find_bundle
from contextcodec.streaming.engine import DecoderBank, EncoderBank
from contextcodec.streaming.framing import Aligner, Framer, as_audio
from contextcodec.streaming.loss import Loss, apply_loss


def roundtrip(
    audio: ArrayLike, bitrate: int = DEFAULT_BITRATE, model: str | Path = DEFAULT_MODEL, lost: Loss | None = None
) -> Audio:
    """Encode and decode 16 kHz mono audio frame by frame. The result lines up with it and has its length."""
    bundle, pieces = find_bundle(model), [NO_AUDIO]
    encoders, decoders = EncoderBank(bundle, capacity=1), DecoderBank(bundle, capacity=1)
    run_jobs([_roundtrip(encoders, decoders, bitrate, [as_audio(audio)], pieces.append, lost)])
    return np.concatenate(pieces)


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
