"""Audio files as people's tools really save them. The `ffmpeg` program makes each, and is the reference."""

import contextlib
import functools
import os
import socket
import subprocess
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from contextcodec import CodecError, encode_file, roundtrip, roundtrip_file
from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.streaming.arrays import level_dbfs, to_pcm
from contextcodec.streaming.errors import FolderError
from contextcodec.streaming.files.audio import read_audio
from tests.support import RATE, best_stoi, names_in, needs, read, run_command, stoi

pytestmark = needs("ffmpeg")

BARE_MP3 = "ff -ar 24000 -b:a 48k -write_xing 0 -id3v2_version 0 -f mp3 -"
ODD_FILES = {
    "piped_narrow_vbr.mp3": (4, "ff -ar 8000 -q:a 7 -f mp3 - > $1"),
    "piped_vbr.mp3": (4, "ff -q:a 4 -f mp3 - > $1"),
    "twice.mp3": (8, "ff -ar 44100 one.mp3; cat one.mp3 one.mp3 > $1"),
    "zeros_last.mp3": (4, "ff -ar 44100 $1; head -c 4096 /dev/zero >> $1"),
    "zeros_first.mp3": (4, f"head -c 512 /dev/zero > $1; {BARE_MP3} >> $1"),
    "stream_capture.mp3": (4, f"{BARE_MP3} | tail -c +1002 > $1"),
    "twice.opus": (8, "for _ in 1 2; do ff -c:a libopus -b:a 8k -f ogg -; done > $1"),
    "trimmed.opus": (3, "ff -c:a libopus one.opus; ffmpeg -nostdin -v error -y -ss 1.5 -i one.opus -c copy $1"),
    "clock_step.opus": (4, r"ff -af 'asetpts=PTS-gt(T\,2)*0.005/TB' -ar 48000 -c:a libopus $1"),
    "tagged.flac": (4, "ff $1; printf TAG >> $1; head -c 125 /dev/zero >> $1"),
    "trimmed.flac": (3, "ff one.flac; ffmpeg -nostdin -v error -y -ss 1 -i one.flac -c copy $1"),
    "flac_in_ogg.oga": (4, "ff -c:a flac $1"),
    "speex.spx": (4, "ff -c:a libspeex $1"),
    "never_closed.wav": (4, "{ head -c 40 clean.wav; head -c 4 /dev/zero; tail -c +45 clean.wav; } > $1"),
    "g726.wav": (4, "ff -ar 8000 -c:a g726 $1"),
    "64_bits.wav": (4, "ff -c:a pcm_s64le $1"),
    "ima4.caf": (4, "ff -c:a adpcm_ima_qt $1"),
    "memo.m4a": (4, "ff $1"),
    "recorder.webm": (4, "ff -f webm - > $1"),
    "dictation.wma": (4, "ff -c:a wmav2 $1"),
    "surround.m4a": (4, "ff -ac 8 $1"),
    "video.ogv": (4, "ff -f lavfi -i color=s=16x16:d=4 -c:v libtheora -c:a libvorbis $1"),
    "latin_1_title.flac": (4, r"ff -metadata title=$'caf\xe9' $1"),
}
RAW_FILES = {
    "pbx.ulaw": "-ar 8000 -f mulaw",
    "pbx.ALAW": "-ar 8000 -f alaw",
    "pbx.sln": "-ar 8000 -f s16le",
    "pbx.sln16": "-ar 16000 -f s16le",
    "pbx.Sln44": "-ar 44100 -f s16le",
    "pbx.gsm": "-ar 8000 -f gsm",
    "pbx.g722": "-f g722",
    "pbx.g723": "-ar 8000 -f g723_1",
}
ODD_FILES |= {name: (4, f"ff {options} $1") for name, options in RAW_FILES.items()}


@pytest.fixture(scope="module")
def clean():
    return read(SAMPLE)[: 4 * RATE]


@pytest.fixture(scope="module")
def make(clean, tmp_path_factory):
    """Runs a script in which `ff` converts four seconds of speech, and `$1` is the file to make."""
    folder = tmp_path_factory.mktemp("formats")
    soundfile.write(folder / "clean.wav", to_pcm(clean), RATE)

    @functools.cache
    def make(name, script=None):
        script = 'ff() { ffmpeg -nostdin -v error -y -i clean.wav "$@"; }; ' + (script or ODD_FILES[name][1])
        subprocess.run(["bash", "-ec", script, "-", name], cwd=folder, check=True)
        return folder / name

    return make


def load(path):
    with read_audio(path) as pieces:
        return np.concatenate(list(pieces))


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_file_goes_through_the_codec_as_ffmpegs_wav_of_it_does(make, tmp_path, name):
    options = RAW_FILES.get(name, "").replace("-ar 8000 -f g", "-f g").split()
    command = ["ffmpeg", "-v", "quiet", *options, "-i", make(name), "-ac", "1", "-ar", "16000", tmp_path / "ff.wav"]
    subprocess.run(command, check=True)
    wanted, ours = read(tmp_path / "ff.wav"), read(*roundtrip_file(make(name), tmp_path / "ours.wav"))
    assert len(ours) / RATE == pytest.approx(ODD_FILES[name][0], abs=0.35)
    both = min(len(wanted), len(ours))
    assert stoi(wanted[:both], ours[:both]) > stoi(wanted, roundtrip(wanted)) - 0.03


@pytest.mark.parametrize("name", ["twice.opus", "memo.m4a", "zeros_first.mp3", "recorder.webm"])
def test_a_pipe_gives_what_the_file_does(make, tmp_path, name):
    [coded] = encode_file(make(name), tmp_path / "a.ccx")
    assert run_command("encode", "-", "-", input=make(name).read_bytes()).stdout == coded.read_bytes()


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("mp3", "libmp3lame", "libmp3lame"),
        ("adts", "aac", "aac"),
        ("mpegts", "mp2", "mp2"),
        ("ogg", "libvorbis", "libvorbis"),
        ("ogg", "libopus", "libopus"),
        ("ogg", "libopus", "flac"),
        ("flac", "flac", "flac"),
        ("wav", "pcm_s16le", "pcm_f32le"),
    ],
)
def test_the_rate_and_the_channels_may_change_in_mid_file(make, clean, kind, first, second):
    audio = load(
        make("joined", f"ff -c:a {first} -f {kind} - > $1; ff -c:a {second} -ar 48000 -ac 2 -f {kind} - >> $1")
    )
    assert len(audio) / RATE == pytest.approx(8, abs=0.35)
    for half in np.array_split(audio, 2):
        assert best_stoi(clean, half) > 0.9
        assert level_dbfs(half) == pytest.approx(level_dbfs(clean), abs=4)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.opus", "a.mp3", "a.caf"])
def test_a_file_that_states_its_length_has_it_to_the_sample(make, name):
    assert len(load(make(name, "ff -af atrim=end_sample=50001 -ar 48000 $1"))) == 50001


def test_the_pauses_of_an_amr_memo_keep_their_length(tmp_path):
    speech, comfort_noise, nothing = b"\x3c" + bytes(31), b"\x44" + bytes(5), b"\x7c"  # RFC 4867, section 5.3.
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + speech * 10 + comfort_noise + nothing * 79 + speech * 10)
    assert len(load(tmp_path / "a.amr")) == 2 * RATE


def test_a_header_outranks_a_raw_suffix(make, clean):
    assert np.array_equal(load(make("wav.ulaw", "cp clean.wav $1")), clean)


@pytest.mark.parametrize("name", ["a.wav", "a.ogg", "a.opus", "a.mp3", "a.aac"])
def test_a_file_that_was_cut_is_read_as_far_as_it_goes(make, tmp_path, name):
    data = make(f"whole_{name}", "ff $1").read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 4 // 5])
    assert 1.9 < len(load(tmp_path / name)) / RATE < 3.5


@settings(max_examples=60)
@given(st.floats(0.2, 0.999), st.integers(1, 3000))
def test_a_flac_with_a_hole_is_refused(make, where, size):
    path = make("sound.flac", "ff $1")
    data = path.read_bytes()
    at = int(where * len(data))
    path.with_name("holed.flac").write_bytes(data[:at] + data[min(at + size, len(data) - 1) :])
    with pytest.raises(CodecError, match="damaged"):
        load(path.with_name("holed.flac"))


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(ODD_FILES)), st.dictionaries(st.integers(0, 400), st.integers(0, 255)), st.integers(0, 9000)
)
def test_any_damage_gives_audio_or_a_clear_error(make, name, changes, size):
    data = bytes(changes.get(at, byte) for at, byte in enumerate(make(name).read_bytes()[:size]))
    path = make(name).with_name(f"damaged_{name}")
    path.write_bytes(data)
    with contextlib.suppress(CodecError):
        assert np.isfinite(load(path)).all()


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile speech.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{file}\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nhttp://127.0.0.1:{port}/a.mp3\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "playlist of files", "playlist of URLs"],
)
@pytest.mark.parametrize("name", ["list.m3u8", "list.wav"])
def test_a_playlist_opens_nothing(make, recording, monkeypatch, text, name):
    monkeypatch.chdir(recording.parent)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        recording.with_name(name).write_text(text.format(file=make("piped_vbr.mp3"), port=listener.getsockname()[1]))
        with pytest.raises(CodecError, match="is not audio"):
            encode_file(name, "a.ccx")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("name", ["concat:speech.wav", "file:speech.wav", "%d.wav", os.fsdecode(b"\xe9.wav")])
def test_a_name_is_only_a_name(recording, monkeypatch, name):
    monkeypatch.chdir(recording.parent)
    recording.with_name(name).write_bytes(recording.read_bytes()[: 44 + 2 * 1000])
    assert len(read(*roundtrip_file(name, "out.wav"))) == 1000


def test_a_folder_passes_over_no_audio(make, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    sources = {"a.ULAW": "pbx.ulaw", "b.spx": "speex.spx", "c.ogv": "video.ogv", "d": "memo.m4a", "e.dat": "twice.mp3"}
    for name, source in (sources | {"17.1": "g726.wav", "17.2": "g726.wav", "f.raw": "pbx.sln"}).items():
        (folder / name).write_bytes(make(source).read_bytes())
    (folder / "a.txt").write_text("Dear all,\n" * 999)
    (folder / "b.png").write_bytes(make("a.png", "ffmpeg -v error -f lavfi -i color -frames 1 $1").read_bytes())
    (folder / "c.bin").write_bytes(np.random.default_rng(0).bytes(99999))
    os.mkfifo(folder / "pipe")
    with pytest.raises(FolderError, match="1 of 8") as caught:
        encode_file(folder, tmp_path / "out")
    assert "f.raw is not audio in a known format" in caught.value.failures[0]
    assert names_in(tmp_path / "out") == [f"{name}.ccx" for name in ("17.1", "17.2", *"abcde")]


def test_memory_does_not_grow_with_channels_times_rate(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.ones((192000, 64), np.int16), 384000)
    tracemalloc.start()
    try:
        assert len(load(tmp_path / "a.wav")) == RATE // 2
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
