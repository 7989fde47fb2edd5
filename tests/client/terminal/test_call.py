"""`contextcodec call` as a process. It runs in real time, so its audio is only checked for being the speech."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from contextcodec.client.terminal.call import Status
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.call.invite import parse_invite
from contextcodec.streaming.call.profiles import PROFILES
from contextcodec.streaming.datagrams.plan import Plan
from contextcodec.streaming.protocol import Via
from tests.pulse import stopped
from tests.support import COMMAND, FRAME, RATE, best_stoi, needs, read, run_command, serving

RECOGNISABLE = 0.5
"""Unrelated speech scores under 0.3."""
WITH_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def silence(tmp_path):
    """A minute of it: a call that is still waiting for something by then hangs up, and its test fails."""
    soundfile.write(tmp_path / "silence.wav", np.zeros(60 * RATE), RATE)
    return tmp_path / "silence.wav"


@contextmanager
def running(command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_file_comes_back_from_the_echo_room(server, speech, recording, tmp_path):
    report = run_command("call", server, "--echo", "--input", recording, "--output", tmp_path / "a.wav").stderr
    assert b"Echo is here" in report
    assert best_stoi(speech, read(tmp_path / "a.wav")) > RECOGNISABLE


@needs("pulseaudio")
def test_a_shared_link_joins_a_microphone_to_a_speaker(server, sound_card, silence, tmp_path):
    options = {"env": sound_card.env, "stderr": subprocess.PIPE, "text": True}
    with running([*COMMAND, "call", server, "--output", tmp_path / "unused.wav"], **options) as host:
        link = next(line for line in host.stderr if "Share this link" in line).split()[-1]
        with running([*COMMAND, "call", link, "--input", silence], **options) as guest:
            assert any("is here" in line for line in guest.stderr)
            with sound_card.recording(tmp_path / "heard.wav"):
                sound_card.say(SAMPLE)
            for caller in (host, guest):
                caller.send_signal(signal.SIGINT)
                assert "played" in caller.stderr.read()
                assert caller.wait() == 0
    assert best_stoi(read(SAMPLE), read(tmp_path / "heard.wav")) > RECOGNISABLE


@needs("pulseaudio")
@pytest.mark.parametrize("dropped", [False, True])
def test_a_stopped_call_goes_on_and_sends_nothing_from_meanwhile(sound_card, tmp_path, dropped):
    options = {"env": sound_card.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with (
        serving(heartbeat_timeout_s=5, fade_timeout_s=5 if dropped else 90) as server,
        running([*COMMAND, "call", server, "--echo"], **options) as call,
    ):
        assert any("rtt" in line for line in call.stderr)
        with sound_card.recording(tmp_path / "meanwhile.wav"):
            with stopped(call, 8):
                sound_card.say(SAMPLE)
            assert any(("Rejoined" if dropped else "rtt") in line for line in call.stderr)
            time.sleep(3)
        assert sound_card.returns(SAMPLE, tmp_path)
        sound_card.daemon.kill()
        assert "was it unplugged?" in call.stderr.read()
        assert call.wait() == 1
    assert np.abs(read(tmp_path / "meanwhile.wav")).max() < 0.02


def test_a_file_goes_on_from_where_its_call_was_stopped(server, tmp_path):
    speech = np.tile(read(SAMPLE), 2)
    soundfile.write(tmp_path / "long.wav", speech, RATE)
    files = ["--input", tmp_path / "long.wav", "--output", tmp_path / "a.wav"]
    with running([*COMMAND, "call", server, "--echo", *files], stderr=subprocess.PIPE, text=True) as call:
        assert any("Echo is here" in line for line in call.stderr)
        with stopped(call, 9):
            pass
        played = int(re.search(r"(\d+) played", call.stderr.read())[1])
    assert played > 0.8 * len(speech) / FRAME


def test_loss_is_the_share_of_frames_that_were_not_heard():
    counts = Counter(played=2500, trimmed=32, concealed=109, late=40, shed=359)
    leg = {"plan": Plan(PROFILES[0], 1000, 1, True), "link_loss": (0.2, 0.25), "carrier": Via.SRTP}
    call = SimpleNamespace(
        sender=SimpleNamespace(muted=True),
        mixer=SimpleNamespace(counts=counts, callers={}, delay_ms=0),
        connection=SimpleNamespace(joined=True, wire_bytes=(0, 0), round_trip_ms=1, fixed_bitrate=None, **leg),
        fixed_profile=None,
    )
    assert Status(call).describe()[2].endswith("loss 15.6%, 20.0/25.0% before repair")


class Screen:
    """The far side of a pseudo-terminal."""

    def __init__(self, descriptor):
        self.descriptor, self.shown = descriptor, b""

    def press(self, key, expected):
        os.write(self.descriptor, key)
        start = len(self.shown)
        while expected not in self.shown[start:]:
            self.shown += os.read(self.descriptor, 4096)


@contextmanager
def on_screen(*arguments):
    import termios

    outside, inside = os.openpty()
    try:
        before = termios.tcgetattr(outside)
        command = [sys.executable, "-c", WITH_TERMINAL, *COMMAND, "call", *arguments]
        with running(command, stdin=inside, env=os.environ | {"COLUMNS": "80"}) as process:
            os.close(inside)
            screen = Screen(outside)
            screen.press(b"", b"Joined")
            yield screen
            screen.press(b"q", b"Wrote")
            assert process.wait() == 0
        assert termios.tcgetattr(outside) == before
    finally:
        os.close(outside)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_keys_work_and_a_hostile_name_shows_as_text(server, silence, recording, tmp_path):
    link = parse_invite(server).page
    with on_screen(link, "--input", silence, "--output", tmp_path / "a.wav") as screen:
        screen.press(b"m", b"MUTED")
        screen.press(b"m", b"dBFS")
        screen.press(b"b", b"\n500 bit/s auto:")
        screen.press(b"pp", b"bit/s mobile")
        screen.press(b"", b"UDP wire")
        screen.press(b"l", b"The room is locked")
        name = "\x1b]0;x\x07\x1b[2J\x9b1m<img onerror=x>"
        with running([*COMMAND, "call", link, "--name", name, "--input", recording, "--output", tmp_path / "b.wav"]):
            screen.press(b"", rb"*host:\x1b]0;x\x07\x1b[2J\x9b1m<img onerror=x> ")
    assert re.sub(r"\r|\n|\x1b\[[AJ]", "", screen.shown.decode()).isprintable()  # All but the status's own redrawing.


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_push_to_talk_is_muted_unless_space_is_held(server, silence, tmp_path):
    with on_screen(server, "--push-to-talk", "--input", silence, "--output", tmp_path / "a.wav") as screen:
        screen.press(b"", b"MUTED")
        screen.press(b" ", b"dBFS")
        screen.press(b"", b"MUTED")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--profile", "warp"], b"profile must be one of"),
        (["--name", "x" * 41], b"at most 40"),
        (["--name", "\udcff"], b"not valid text"),
        (["--bitrate", 700], b"500 or 1000"),
        (["--push-to-talk"], b"needs a terminal"),
    ],
)
def test_bad_options_get_one_line(server, recording, tmp_path, options, message):
    files = ["--input", recording, "--output", tmp_path / "a.wav"]
    [line] = run_command("call", server, *files, *options, status=1, stdin=subprocess.DEVNULL).stderr.splitlines()
    assert message in line
    assert not (tmp_path / "a.wav").exists()
