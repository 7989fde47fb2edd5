import base64
import io
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pesq
import pytest
import soundfile
import soxr

from contextcodec.commands.evaluate import evaluate
from contextcodec.model.evaluation.clips import list_clips, read_clip
from contextcodec.model.evaluation.codecs import own_codecs
from contextcodec.model.evaluation.signal_measures import align
from contextcodec.streaming.codec.bundle import ENCODER, FILES, write_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.coding import roundtrip_file
from tests.support import INTELLIGIBLE, RATE, needs, read, stoi

OURS = "contextcodec-1000"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("condition", "loss_percent"), [("clean", 0), ("loss", 5)])
def test_scores_are_those_of_the_files_that_roundtrip_writes(run, folder, tmp_path, condition, loss_percent):
    report = run(conditions=condition, measures="pesq,stoi", limit=1, save_audio=True)
    [path] = roundtrip_file(folder / "one.wav", tmp_path / "one.wav", loss_percent=loss_percent)
    assert np.array_equal(read(tmp_path / "out" / "audio" / condition / OURS / "one.wav"), read(path))
    original = read(folder / "one.wav")
    decoded, row = align(original, read(path)), report["conditions"][condition]["codecs"][OURS]
    assert row["stoi"]["value"] == pytest.approx(stoi(original, decoded))
    assert row["pesq"]["value"] == pytest.approx(pesq.pesq(RATE, original, decoded, "wb"))


def test_every_condition_is_scored_and_compared_with_its_baseline(run):
    report = run(codecs=f"uncoded,{OURS}", conditions="all")
    conditions = report["conditions"]
    assert len(conditions) == 11
    assert report["problems"] == []
    assert any("--noise FILE" in note for note in report["notes"])
    assert list(conditions["gap"]["codecs"]) == [OURS]
    assert conditions["after-tones"]["codecs"]["uncoded"]["stoi"]["value"] == pytest.approx(1)
    assert -20 < conditions["after-tones"]["codecs"]["uncoded"]["prelude_peak"]["value"] < -10
    clean, lossy = (conditions[name]["codecs"][OURS]["stoi"]["value"] for name in ("clean", "loss"))
    assert conditions["loss"]["change"][OURS]["stoi"]["value"] == pytest.approx(lossy - clean)
    assert lossy < clean > INTELLIGIBLE


@needs("c2enc")
def test_rerun_scores_only_what_is_new(run, folder, capsys):
    first = run(codecs=f"{OURS},codec2-1200")
    assert "Computed 6 results and reused 0" in capsys.readouterr().out
    assert run(codecs=f"{OURS},codec2-1200") == first
    assert "Computed 0 results and reused 6" in capsys.readouterr().out
    soundfile.write(folder / "one.wav", read(folder / "one.wav")[:-RATE], RATE)
    clean = run(codecs="contextcodec,codec2-1200")["conditions"]["clean"]
    assert "Computed 5 results and reused 3" in capsys.readouterr().out
    ours, theirs = (clean["codecs"][codec]["stoi"]["value"] for codec in (OURS, "codec2-1200"))
    assert clean["versus"][OURS]["codec2-1200"]["stoi"]["value"] == pytest.approx(ours - theirs)


def test_unscorable_files_are_named_and_counted(run, folder, speech, capsys):
    soundfile.write(folder / "silent.wav", np.full(RATE, 0.1), RATE)
    soundfile.write(folder / "short.wav", speech[-1000:], RATE)
    (folder / "text.wav").write_text("not audio")
    (folder / "memo.M4A").write_bytes(bytes(100))
    report, printed = run(), capsys.readouterr().out
    assert (report["files"], report["scored"]) == (6, 2)
    for line in ("silent.wav is silent", "short.wav is shorter", "text.wav is not audio", "memo.M4A is not audio"):
        assert line in printed


def test_same_speech_scores_alike_however_it_was_saved(run, folder, clip):
    high = soxr.resample(clip.audio, RATE, 44100)
    soundfile.write(folder / "Studio.FLAC", np.stack([np.zeros_like(high), high], axis=1), 44100, "PCM_24")
    clips = run()["conditions"]["clean"]["clips"][OURS]
    assert clips["Studio.FLAC"]["stoi"] == pytest.approx(clips["one.wav"]["stoi"], abs=0.02)


def test_transcripts_are_read_as_saved_or_the_cause_is_named(folder, clip):
    (folder / "one.TXT").write_bytes("\ufeffTwo\r\nlines\r\n".encode())
    (folder / "two.txt").write_text("Wide", encoding="utf-16")
    soundfile.write(folder / "long.wav", np.resize(clip.audio, 31 * RATE), RATE)
    (folder / "long.txt").write_text("More than is heard")
    long, one, two = (read_clip(folder, utterance) for utterance in list_clips(folder, [], None))
    assert (one.text, two.text, long.text, long.seconds) == ("Two lines", None, None, 30)
    assert "not UTF-8" in two.remark
    assert "first 30 s" in long.remark


def test_clips_without_a_transcript_are_left_out_of_the_error_rate(run, folder):
    (folder / "one.txt").write_text("你好", encoding="utf-8")
    report = run(codecs="uncoded", measures="stoi,whisper,ctc", language="zh", whisper="openai/whisper-tiny")
    row = report["conditions"]["clean"]["codecs"]["uncoded"]
    assert {figure: row[figure]["clips"] for figure in row} == {"stoi": 2, "cer": 1, "peak": 2}
    assert report["untranscribed"] == ["two.wav"]


def test_page_holds_its_own_media_and_shows_names_and_transcripts_as_text(run, folder, tmp_path, clip):
    name, text = '<b a="b">{{ 1 }} & é', "<i>1 < 2</i> &amp; 说"
    (folder / "one.wav").rename(folder / f"{name}.wav")
    (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    (folder / os.fsdecode(b"<u>caf\xe9.wav")).touch()
    report, page = run(examples=1), Page(tmp_path / "out" / "report.html")
    value = report["conditions"]["clean"]["codecs"][OURS]["stoi"]["value"]
    assert all(shown in page.text for shown in (name, text, "<u>caf", f"{value:.3f}"))
    assert not {"b", "i", "u", "script", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"].split(",") for _, attributes in page.tags if "src" in attributes]
    assert [kind for kind, _ in sources] == ["data:image/jpeg;base64", "data:audio/flac;base64"] * 2
    assert np.array_equal(read(io.BytesIO(base64.b64decode(sources[1][1]))), clip.audio)


def test_saved_audio_inside_the_folder_is_not_taken_for_speech(folder, capsys):
    shutil.copy(folder / "one.wav", folder / "one.WAV")
    for _ in range(2):
        evaluate(folder, folder, codecs="uncoded", measures="stoi", examples=0, save_audio=True)
        assert "Scored 3 of 3 files" in capsys.readouterr().out
    assert len(list(folder.glob("audio/clean/uncoded/*"))) == 3


def test_missing_peer_is_an_error_if_named_and_a_note_if_not(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CodecError, match=r"codec2-700C needs c2enc and c2dec.*apt install codec2"):
        run(codecs="codec2-700c")
    assert any("apt install opus-tools" in note for note in run(codecs=None, limit=1)["notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codecs": "lyra"}, "unknown codec 'lyra': choose from uncoded, contextcodec-1000"),
        ({"conditions": "clean,rain"}, "unknown condition 'rain'"),
        ({"measures": ""}, "unknown measure ''"),
        ({"conditions": "noise"}, "--noise FILE"),
        ({"conditions": "gap", "codecs": "mimi"}, "only contextcodec is tested under"),
        ({"model": "nowhere"}, "unknown model"),
        ({"name": "a/b"}, "without a folder"),
    ],
)
def test_bad_choice_is_refused_before_anything_is_written(run, tmp_path, options, message):
    with pytest.raises(CodecError, match=message):
        run(**options)
    assert not (tmp_path / "out").exists()


def test_folder_with_nothing_to_score_is_refused(tmp_path):
    with pytest.raises(CodecError, match="holds no audio files"):
        evaluate(tmp_path, tmp_path / "out")
    (tmp_path / "empty.wav").touch()
    with pytest.raises(CodecError, match=r"can be scored: empty\.wav is empty"):
        evaluate(tmp_path, tmp_path / "out")


def test_damaged_cache_is_named(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "cache.sqlite").write_text("not a database" * 100)
    with pytest.raises(CodecError, match=r"cache\.sqlite cannot be used"):
        run()


def test_model_that_is_replaced_during_a_run_stops_it(bundle, speech, tmp_path):
    graphs = {name: (bundle.folder / name).read_bytes() for name in FILES}
    write_bundle(tmp_path, bundle.manifest, graphs)
    code = own_codecs(str(tmp_path))[OURS]
    graphs[ENCODER] += b"\x32\x01x"  # A protobuf field that sets the model's doc string.
    write_bundle(tmp_path, bundle.manifest, graphs)
    with pytest.raises(CodecError, match="replaced during the run"):
        code(speech[:RATE], frozenset())
