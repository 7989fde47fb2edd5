import subprocess

import numpy as np
import pytest
import soundfile
import soxr

from contextcodec.client.terminal.demo import SAMPLE
from contextcodec.model.config import HOP
from contextcodec.model.data.labels import label_phones, label_pitch
from contextcodec.model.data.layouts import find_utterances
from contextcodec.model.data.prepare import prepare
from contextcodec.model.data.shards import read_shard
from contextcodec.streaming.errors import CodecError
from tests.support import RATE, needs, read, stoi

SAMPLE_TEXT = "Hello, this is a test call. The boat reaches the harbour at seven, so please meet us at the north gate."
TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0
0.5
<exists>
1
"IntervalTier"
"phones"
0
0.5
3
0
0.1
""
0.1
0.3
"AH1"
0.3
0.5
"spn"
"""


@pytest.mark.parametrize(
    ("files", "speakers", "text"),
    [
        pytest.param(
            {"train/19/198/19-198-0000.flac": "", "train/19/227/19-227-0000.flac": "", "train/26/4/26-4-0000.flac": ""}
            | {"train/19/198/19-198.trans.txt": "19-198-0000 CHAPTER ONE\r\n"},
            2,
            "CHAPTER ONE",
            id="LibriSpeech",
        ),
        pytest.param(
            {"19/198/19_198_000000_000000.wav": "", "19/227/19_227_000001_000000.wav": ""}
            | {"19/198/19_198_000000_000000.normalized.txt": "Chapter one."}
            | {"19/198/19_198_000000_000000.original.txt": "Chapter 1."},
            1,
            "Chapter one.",
            id="LibriTTS",
        ),
        pytest.param(
            {"train/wav/SSB0005/SSB00050001.wav": "", "train/wav/SSB0009/SSB00090001.wav": ""}
            | {"train/content.txt": "SSB00050001.wav\t广 guang3\n"},
            2,
            None,
            id="AISHELL-3",
        ),
        pytest.param(
            {"en/clips/a.mp3": "", "en/clips/b.mp3": "", "en/clips/c.mp3": ""}
            | {"en/validated.tsv": 'client_id\tpath\tsentence\nx\ta.mp3\t"Hi, she said\ny\tb.mp3\tB\nx\tc.mp3\tC\n'},
            2,
            '"Hi, she said',
            id="Common Voice",
        ),
        pytest.param({"ann/A.WAV": "", "ann/A.TXT": "\ufeffHello\r\n", "bo/._b.wav": ""}, 1, "Hello", id="folders"),
    ],
)
def test_corpora_are_read_as_they_are_distributed(tmp_path, files, speakers, text):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode())
    found = find_utterances(tmp_path)
    assert len({utterance.speaker for utterance in found}) == speakers
    assert found[0].text == text


def test_pitch_labels_find_a_known_pitch():
    seconds = np.arange(RATE) / RATE
    voice = sum(np.sin(2 * np.pi * 200 * k * seconds) / k for k in range(1, 20)).astype(np.float32) / 10
    pitch, confidence = label_pitch(voice)
    assert 160 * 2 ** np.median(pitch) == pytest.approx(200, abs=1)
    assert np.median(confidence) > 0.5


def test_a_textgrid_gives_the_phonemes(tmp_path):
    (tmp_path / "a.TextGrid").write_text(TEXTGRID)
    phones = label_phones(np.zeros(50 * HOP, np.float32), "ignored", tmp_path / "a.TextGrid")
    assert phones == ["SIL"] * 10 + ["AH"] * 20 + [""] * 20


def test_an_english_transcript_is_aligned_and_another_is_masked():
    audio = read(SAMPLE)
    assert {"S", "IY"} <= set(label_phones(audio, SAMPLE_TEXT, None))
    assert set(label_phones(audio, "广州 女大学生", None)) == {""}


def test_prepare_takes_any_format_skips_rubbish_and_resumes(tmp_path, speech):
    for speaker in ("clean", "odd"):
        (tmp_path / "in" / speaker).mkdir(parents=True)
    soundfile.write(tmp_path / "in/clean/a.flac", speech, RATE)
    wide = soxr.resample(speech, RATE, 44100) * 0.2
    soundfile.write(tmp_path / "in/odd/a.WAV", np.stack([wide, -wide], 1) + 0.1, 44100, "PCM_24")
    (tmp_path / "in/odd/b.wav").write_text("not audio")

    summary = prepare(tmp_path / "in", tmp_path / "out", jobs=1)
    clean, odd = map(read_shard, sorted((tmp_path / "out").glob("*.npz")))
    assert summary.speakers == 2
    assert np.corrcoef(clean.audio[:30000], odd.audio[:30000])[0, 1] ** 2 > 0.95

    (tmp_path / "in/clean/a.flac").write_text("no longer read")
    assert prepare(tmp_path / "in", tmp_path / "out", jobs=1) == summary


def test_a_folder_without_audio_is_refused(tmp_path):
    with pytest.raises(CodecError, match="no audio"):
        prepare(tmp_path, tmp_path / "out")


def folders_of(tmp_path, name, clips):
    for number, audio in enumerate(clips):
        (tmp_path / str(number) / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / str(number) / name, audio, RATE)
    return [tmp_path / str(number) for number in range(len(clips))]


@pytest.mark.parametrize("name", ["a.wav", "speaker/a.wav"])
def test_folders_with_the_same_names_are_each_added_once(tmp_path, name):
    corpus, sample = tmp_path / "corpus", read(SAMPLE)
    first, second = folders_of(tmp_path, name, [sample[: 2 * RATE], sample[-3 * RATE :]])
    done = [prepare(folder, corpus, noise=folder, jobs=1) for folder in (first, second)]
    assert done[1].hours > done[0].hours
    before = {path: path.read_bytes() for path in corpus.rglob("*.*")}
    assert len(before) == 6
    moved = second.rename(tmp_path / "moved")
    assert prepare(moved, corpus, noise=moved, jobs=1) == done[1]
    assert {path: path.read_bytes() for path in corpus.rglob("*.*")} == before


@needs("ffmpeg")
def test_a_corpus_in_opus_opens_and_knows_its_speakers(tmp_path, speech):
    corpus, [folder] = tmp_path / "corpus", folders_of(tmp_path, "a.wav", [speech])
    prepare(folder, corpus, jobs=1)
    labels = corpus / "speaker-cdb4ee2a.npz"  # Corpora that users have made hold a flat folder under this name.
    flac, lossless = labels.with_suffix(".flac"), read_shard(labels)
    options = ["-application", "voip", "-b:a", "25k", "-compression_level", "4", "-frame_duration", "60"]
    subprocess.run(["ffmpeg", "-v", "error", "-i", flac, *options, flac.with_suffix(".opus")], check=True)
    flac.unlink()
    assert stoi(lossless.audio / 32768, read_shard(labels).audio / 32768) > 0.95
    soundfile.write(folder / "0 newer.wav", speech[::-1], RATE)
    prepare(folder, corpus, jobs=1)
    assert list(corpus.glob("*.npz")) == [labels]
