import pickle

import pytest

from contextcodec.client.terminal.devices import NoDeviceError
from contextcodec.gateway.signals import HangUp, RefusedError
from contextcodec.gateway.sip.message import MalformedError
from contextcodec.model.evaluation.scores import UnscorableError
from contextcodec.streaming.errors import CodecError, FolderError


@pytest.mark.parametrize(
    "error",
    [
        *(kind("why") for kind in (CodecError, NoDeviceError, UnscorableError, MalformedError)),
        FolderError(["a.wav is empty"], 2),
        RefusedError(HangUp(486, 17, "Busy")),
    ],
    ids=lambda error: type(error).__name__,
)
def test_every_error_survives_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
