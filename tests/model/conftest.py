import numpy as np
import pytest
import torch

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.config import BLOCK, HOP
from contextcodec.model.data.labels import label_pitch
from contextcodec.model.data.shards import Shard, write_shard
from contextcodec.streaming.arrays import to_pcm


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def codec(bundle):
    return Codec.load(bundle.folder / WEIGHTS).requires_grad_(False)


@pytest.fixture(scope="session")
def blocks(speech):
    """Speech in whole blocks, [1, samples]."""
    return torch.tensor(speech[None, : len(speech) // BLOCK * BLOCK])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, speech):
    folder, audio = tmp_path_factory.mktemp("corpus"), speech[: len(speech) // HOP * HOP].copy()
    pitch, confidence = label_pitch(audio)
    for name in "abc":
        write_shard(
            folder / f"{name}.npz", Shard(to_pcm(audio), pitch, confidence, np.where(confidence > 0.5, "V", ""))
        )
    return folder
