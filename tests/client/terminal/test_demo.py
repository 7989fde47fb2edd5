"""The demo as a process, through real PortAudio. PulseAudio's null sinks stand for the microphone and the speaker."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from contextcodec import roundtrip
from contextcodec.client.terminal.demo import SAMPLE
from tests.pulse import ONLY_PULSEAUDIO, stopped
from tests.support import COMMAND, INTELLIGIBLE, PCM_STEP, RATE, best_stoi, needs, read, run_command, serving


@pytest.fixture
def no_devices(tmp_path):
    (tmp_path / "alsa.conf").write_text(ONLY_PULSEAUDIO)
    return os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf"), "PULSE_SERVER": f"unix:{tmp_path}/none"}


def start_demo(env, *arguments):
    """The demo's process, once it has shown its first status line."""
    demo = subprocess.Popen([*COMMAND, "demo", *arguments], env=env, stderr=subprocess.PIPE, text=True)
    assert any("dBFS" in line for line in demo.stderr)
    return demo


@needs("pulseaudio")
def test_what_is_said_into_the_microphone_comes_out_of_the_speaker(sound_card, tmp_path):
    env = sound_card.env
    record = f"parec -d ear.monitor --rate {RATE} --channels 1 --format float32le --latency-msec 20".split()
    with (tmp_path / "heard").open("wb") as file, subprocess.Popen(record, env=env, stdout=file) as recorder:
        try:
            with start_demo(env) as demo:
                subprocess.run(["paplay", "-d", "mouth", SAMPLE], env=env, check=False)
                demo.send_signal(signal.SIGINT)
                report = demo.stderr.read()
        finally:
            recorder.terminate()
    assert demo.returncode == 0
    assert "round trip" in report
    assert best_stoi(read(SAMPLE), np.fromfile(tmp_path / "heard", np.float32)) > INTELLIGIBLE - 0.05


@needs("pulseaudio")
def test_a_device_is_chosen_by_name_or_refused(sound_card, tmp_path):
    env = sound_card.env
    assert b"default" in run_command("demo", "--list-devices", env=env).stdout
    run_command("demo", "--input-device", "default", "--seconds", 0.5, "--output", tmp_path / "a.wav", env=env)
    assert len(read(tmp_path / "a.wav")) == RATE // 2
    assert b"cannot use 'nonesuch'" in run_command("demo", "--output-device", "nonesuch", env=env, status=1).stderr


@needs("pulseaudio")
def test_a_device_that_goes_away_ends_the_call(sound_card):
    with start_demo(sound_card.env) as demo:
        sound_card.daemon.kill()
        report = demo.stderr.read()
    assert demo.returncode == 1
    assert "was it unplugged?" in report


def goes_on_after_a_stop(card, folder, *arguments):
    with start_demo(card.env, *arguments) as demo:
        try:
            for _ in range(3):  # Whether a timer or the sound device wakes it first is chance.
                with stopped(demo, 6):
                    pass
                time.sleep(1)
            returned = card.returns(SAMPLE, folder)
        finally:
            demo.send_signal(signal.SIGINT)
        report = demo.stderr.read()
    assert demo.returncode == 0, report[-200:]
    assert returned
    return report


@needs("pulseaudio")
def test_a_stopped_demo_goes_on(sound_card, tmp_path):
    goes_on_after_a_stop(sound_card, tmp_path)


@needs("pulseaudio")
def test_a_demo_that_is_stopped_until_the_server_drops_it_rejoins(sound_card, tmp_path):
    with serving(idle_timeout_s=4) as server:
        assert "Trying again" in goes_on_after_a_stop(sound_card, tmp_path, "--server", server)


@pytest.mark.skipif(sys.platform != "linux", reason="hides the sound devices through ALSA")
def test_with_no_device_the_sample_goes_to_a_file(no_devices, tmp_path):
    report = run_command("demo", env=no_devices, cwd=tmp_path).stderr.decode()
    assert report.startswith("No sound device")
    np.testing.assert_allclose(read(tmp_path / "contextcodec-demo.wav"), roundtrip(read(SAMPLE)), atol=PCM_STEP)


def test_files_go_through_a_server_that_is_already_running(server, speech, recording, tmp_path):
    run_command("demo", "--input", recording, "--output", tmp_path / "a.wav", "--bitrate", 500, "--server", server)
    np.testing.assert_allclose(read(tmp_path / "a.wav"), roundtrip(speech, 500), atol=PCM_STEP)
