import pytest

from tests.gateway.rig import World


@pytest.fixture
def world(bundle):
    return World(bundle)
