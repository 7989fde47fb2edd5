"""Two gateway processes with a trunk over TLS, against SIPp and baresip."""

import time
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr

from contextcodec.streaming.arrays import from_pcm
from tests.gateway.sites import LOOPBACK, run_sipp, softphone, two_sites, wait_for
from tests.support import INTELLIGIBLE, RATE, best_stoi, metric, needs

pytestmark = needs("openssl")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with two_sites(tmp_path_factory.mktemp("sites")) as running:
        yield running
    for site in running:
        assert site.gateway.returncode == 0
        assert "traceback" not in site.log.read_text().lower()


@needs("sipp")
@pytest.mark.parametrize("name", ["busy", "cancel", "reinvite", "retransmission", "options", "no_codec"])
def test_sipp_scenario(sites, tmp_path, name):
    callee = None if name in ("options", "no_codec") else f"{name}_callee"
    run_sipp(tmp_path, sites, f"{name}_caller", callee, *["-nr"] * (name == "retransmission"))


def hears(phone, said):
    """Whether its last seconds hold this. The talker repeats it, since a busy machine may spoil any one time."""
    time.sleep(0.7)
    pcm = np.fromfile(phone.recording(), "<i2", offset=44)[-28000:]  # The header has no length until the call ends.
    return len(pcm) > 8000 and best_stoi(said, soxr.resample(from_pcm(pcm), 8000, RATE)) > INTELLIGIBLE


@needs("baresip")
def test_baresip_calls_baresip(sites, tmp_path, speech):
    source = tmp_path / "speech.wav"
    soundfile.write(source, soxr.resample(speech, RATE, 8000).tolist() * 40, 8000)
    with (
        softphone(tmp_path / "a", sites[0].phone, source) as a,
        softphone(tmp_path / "b", sites[1].phone, source) as b,
    ):
        a.command("dial", f"sip:201@{LOOPBACK}:{sites[0].sip}")
        assert b.expect("CALL_INCOMING")["peerdisplayname"] == "Desk"
        a.expect("CALL_RINGING")
        b.command("accept")
        a.expect("CALL_ESTABLISHED")
        for phone in (a, b):
            wait_for(partial(hears, phone, speech[:RATE]))
        wait_for(lambda: "phone" in {call["kind"] for call in sites[0].status()["worst"]})
        a.command("sndcode", "1155#")
        assert "".join(b.expect("CALL_DTMF_START")["param"] for _ in range(5)) == "1155#"
        b.command("hangup")
        a.expect("CALL_CLOSED")
    wait_for(lambda: not any(metric(site.url, "sessions", mode="phone") for site in sites))
