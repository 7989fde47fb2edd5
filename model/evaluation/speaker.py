"""Speaker similarity: the cosine between Resemblyzer's embeddings of the reference and of the output."""

import functools
import warnings
from typing import Any

import numpy as np

from contextcodec.model.evaluation.scores import Pair, Score, Scores
from contextcodec.streaming.arrays import Audio, level_dbfs

_TRAINING_DBFS = -30
"""The encoder takes linear spectra, so at any other level it would measure loudness as well as the voice."""


@functools.cache
def _encoder() -> Any:
    with warnings.catch_warnings(action="ignore"):  # It imports pkg_resources and an old name in scipy.
        from resemblyzer import VoiceEncoder
    return VoiceEncoder("cpu", verbose=False)


def embed_voice(audio: Audio) -> Audio:
    """A unit vector."""
    return np.asarray(_encoder().embed_utterance(audio * 10 ** ((_TRAINING_DBFS - level_dbfs(audio)) / 20)))


@functools.lru_cache(maxsize=4)
def _embed(samples: bytes) -> Audio:
    """It takes bytes so that a reference is embedded once for all codecs."""
    return embed_voice(np.frombuffer(samples, np.float32))


def score_speaker(pair: Pair) -> Scores:
    return {"speaker": Score(float(_embed(pair.reference.tobytes()) @ _embed(pair.decoded.tobytes())))}
