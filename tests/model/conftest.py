import pytest
import torch

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.config import BLOCK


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
