import pytest

from tests.telephony.rig import World


@pytest.fixture
def world(bundle):
    return World(bundle)
