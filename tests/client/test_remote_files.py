import socket

import numpy as np
import pytest
import soundfile

import contextcodec
from contextcodec.client import Close, SessionError, connect
from contextcodec.client.files import roundtrip_file
from contextcodec.streaming.errors import FolderError
from tests.support import PCM_STEP, RATE, names_in, read, serving


@pytest.mark.parametrize("loss_percent", [0, 20, 100])
async def test_a_server_gives_the_local_result(server, recording, tmp_path, loss_percent):
    [local] = contextcodec.roundtrip_file(recording, tmp_path / "local.wav", 500, loss_percent=loss_percent)
    [remote] = await roundtrip_file(server, recording, tmp_path / "remote.wav", bitrate=500, loss_percent=loss_percent)
    np.testing.assert_allclose(read(remote), read(local), atol=PCM_STEP)


@pytest.mark.parametrize("loss_percent", [0, 10])
async def test_a_folder_fits_itself_to_a_small_server(speech, tmp_path, loss_percent):
    for number in range(8):
        soundfile.write(tmp_path / f"{number}.flac", speech[: 1 + 500 * number], RATE)
    (tmp_path / "bad.wav").touch()
    with serving(max_sessions=2) as url, pytest.raises(FolderError, match="1 of 9"):
        await roundtrip_file(url, tmp_path, tmp_path / "out", loss_percent=loss_percent)
    assert [len(read(tmp_path / "out" / name)) for name in names_in(tmp_path / "out")] == list(range(1, 4000, 500))


async def test_a_refusal_ends_the_run_and_writes_nothing(recording, tmp_path):
    with serving(require_token=True) as url, pytest.raises(SessionError, match="token") as caught:
        await roundtrip_file(url, recording.parent, tmp_path / "out")
    assert caught.value.code is Close.UNAUTHORISED
    assert names_in(tmp_path / "out") == []


async def test_a_server_that_is_down_or_mute_is_reported(recording, tmp_path):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(SessionError, match=f"cannot connect to {url}"):
            await roundtrip_file(url, recording, tmp_path / "a.wav")
        port.listen()
        with pytest.raises(SessionError, match="timed out"):
            await connect(url, "encode", timeout_s=0.1).__aenter__()
