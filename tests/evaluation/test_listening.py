"""The listening test. Every vote here is a script's."""

import base64
import csv
import io
import json
import re
import subprocess
import time
from collections import Counter
from importlib.resources import files
from itertools import combinations, product

import numpy as np
import pyloudnorm
import pytest
import soundfile
from scipy import signal, stats

from contextcodec.commands.evaluate import evaluate
from contextcodec.model.evaluation.conditions import Stimulus
from contextcodec.model.evaluation.listening import Excerpt, choose_comparisons, make_excerpt
from contextcodec.model.evaluation.listening_page import render_listening_page
from contextcodec.model.evaluation.loudness import loudness_lufs, match_loudness
from tests.support import RATE, needs, read
from tests.web.browser import ENTER, PATIENCE_S, launch

CODECS = ["uncoded", "contextcodec-1000", "contextcodec-500"]
lufs = pyloudnorm.Meter(RATE).integrated_loudness


def unpack(html):
    """A page's trials, and its sounds' URLs by name."""
    test = json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])
    return json.loads(base64.b64decode(test["key"])), test["sounds"]


def decode(url):
    return read(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def page_for(reference, **outputs):
    excerpt = make_excerpt("clip", "clean", Stimulus(reference, reference, None), outputs)
    return render_listening_page(choose_comparisons([excerpt], 40))


def in_node(expression):
    source = (files("contextcodec.model.evaluation") / "listening_votes.js").read_text(encoding="utf-8")
    script = f"{source}\nconsole.log(JSON.stringify({expression}))"
    return json.loads(subprocess.run(["node"], input=script.encode(), capture_output=True, check=True).stdout)


def test_written_sounds_are_matched_unclipped_and_unnamed(run, tmp_path):
    run(codecs=",".join(CODECS), conditions="level-46", trials=6)
    html = (tmp_path / "out" / "report.listening.html").read_text(encoding="utf-8")
    trials, sounds = unpack(html)
    assert Counter(tuple(trial["codecs"]) for trial in trials) == dict.fromkeys(combinations(CODECS, 2), 2)
    for trial in trials:
        heard = [decode(sounds[name]) for name in (trial["reference"], *trial["sounds"])]
        assert [lufs(audio) for audio in heard] == pytest.approx([trial["lufs"]] * 3, abs=0.1)
        assert {len(audio) for audio in heard} == {4 * RATE}
        peak = max(np.abs(signal.resample_poly(audio, 4, 1)).max() for audio in heard)
        assert peak < 0.91
        assert -22 < trial["lufs"] <= -16
    assert not [name for name in (*CODECS, "contextcodec", "one.wav", "level-46") if name in html]


@pytest.mark.parametrize("options", [{"codecs": "uncoded"}, {"codecs": "contextcodec", "trials": 0}])
def test_no_page_or_link_without_trials(run, tmp_path, options):
    run(limit=1, **options)
    assert not (tmp_path / "out" / "report.listening.html").exists()
    assert "listening" not in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_sounds_reach_the_target_unless_one_would_clip():
    tone = np.sin(np.arange(RATE, dtype=np.float32) * 0.4)
    spiked = tone / 100
    spiked[RATE // 2] = 0.9
    for other, lowered in ((tone / 1000, False), (spiked, True)):
        [trial], sounds = unpack(page_for(tone, one=tone / 3, other=other))
        heard = [decode(url) for url in sounds.values()]
        assert trial["lufs"] < -25 if lowered else trial["lufs"] == -16
        assert [lufs(audio) for audio in heard] == pytest.approx([trial["lufs"]] * len(heard), abs=0.1)
        assert np.abs(heard).max() < 0.9


def test_silent_and_short_outputs_stay_in_the_test(clip):
    outputs = {"silent": np.zeros_like(clip.audio), "short": clip.audio[RATE : RATE + 4000]}
    [trial], sounds = unpack(page_for(clip.audio, **outputs))
    silent, short = (decode(sounds[name]) for name in trial["sounds"])
    assert len(silent) == len(short) == len(clip.audio)
    assert not silent.any()
    assert lufs(short) == pytest.approx(lufs(decode(sounds[trial["reference"]])), abs=0.1)
    [alone], level = match_loudness([outputs["short"]])
    assert loudness_lufs(alone) == pytest.approx(level, abs=0.1)


def test_excerpt_is_at_most_ten_seconds_of_what_follows_the_prelude(clip):
    speech, prelude = np.resize(clip.audio, 11 * RATE), clip.audio[-RATE:]
    given = np.concatenate([prelude, speech])
    outputs = {"prompt": given, "late": np.pad(given, (400, 0))}
    excerpt = make_excerpt("clip", "after", Stimulus(given, speech, None, RATE), outputs)
    assert len(excerpt.reference) == 10 * RATE
    assert all(np.corrcoef(audio, excerpt.reference)[0, 1] > 0.99 for audio in excerpt.outputs.values())
    assert make_excerpt("clip", "after", Stimulus(given, speech * 1e-4, None, RATE), outputs) is None


def test_trials_are_bounded_and_shared_evenly():
    excerpts = [Excerpt(clip, name, None, dict.fromkeys("vwxyz")) for clip in "12345" for name in ("clean", "noise")]
    chosen = choose_comparisons(excerpts, 40)
    assert len(set(chosen)) == 40
    assert set(Counter((each.codecs, each.excerpt.condition) for each in chosen).values()) == {2}
    uses = Counter(each.excerpt for each in chosen)
    assert all(3 <= uses[excerpt] <= 5 for excerpt in excerpts)
    assert len(choose_comparisons(excerpts[:1], 40)) == 10


@needs("node")
def test_each_listener_gets_an_own_order_with_balanced_sides():
    cases = product(combinations("xyz", 2), ("clean", "noise"), range(3))
    trials = [{"codecs": pair, "condition": condition} for pair, condition, _ in cases]
    schedules = in_node(f"Array.from({{length: 60}}, () => schedule({json.dumps(trials)}))")
    assert len({tuple(step["index"] for step in steps) for steps in schedules}) > 50
    assert len({(step["index"], step["a"]) for steps in schedules for step in steps}) == 2 * len(trials)
    for steps in schedules:
        assert sorted(step["index"] for step in steps) == list(range(len(trials)))
        swapped = [trials[step["index"]] for step in steps if step["a"]]
        assert list(Counter(trial["codecs"] for trial in swapped).values()) == [3, 3, 3]
        assert sorted(Counter(map(str, swapped)).values()) == [1, 1, 1, 2, 2, 2]


@needs("node")
def test_sign_test_agrees_with_scipy():
    splits = [[6, 0], [1, 7], [4, 4], [29, 51], [0, 80]]
    expected = [stats.binomtest(wins, wins + losses).pvalue for wins, losses in splits]
    assert in_node(f"{[*splits, [0, 0]]}.map((split) => signTest(...split))") == pytest.approx([*expected, 1], 1e-9, 0)


@needs("node")
def test_csv_keeps_text_from_being_a_formula():
    names = ["=1+1", "+1", "-1", "@A1", " =1", "a;=1", 'Zoë, "Z"', "level-46"]
    text = in_node(f"csv({json.dumps([{'name': name, 'lufs': -16} for name in names])})")
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["name"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@A1", "' =1", "a;'=1", 'Zoë, "Z"', "level-46"]
    assert {row["lufs"] for row in rows} == {"-16"}


RECORD_PLAYS = """
    const play = HTMLMediaElement.prototype.play;
    HTMLMediaElement.prototype.play = function () { window.played = this.src; return play.call(this); };
"""
MARKUP = "[...document.body.children].filter(e => e.tagName != 'SCRIPT').map(e => e.outerHTML).join() + location"


@needs("chromedriver")
@needs("pulseaudio")
def test_scripted_votes_survive_a_reload_and_are_downloaded(clip, tmp_path, sound_card):
    speech, out, name, listener = tmp_path / "speech", tmp_path / "out", "=<b>é.wav", '=<i>"Script", 1'
    speech.mkdir()
    soundfile.write(speech / name, clip.audio[RATE : 3 * RATE // 2], RATE)
    evaluate(speech, out, codecs=",".join(CODECS), measures="stoi", examples=0, name="a #1")
    page = out / "a #1.listening.html"
    trials, sounds = unpack(page.read_text(encoding="utf-8"))
    codec_of = {sounds[s]: codec for trial in trials for s, codec in zip(trial["sounds"], trial["codecs"], strict=True)}

    with launch("chromium", sound_card.env) as browser:

        def play(side):
            browser.keys(side)
            browser.wait_for(f"#play-{side}.heard")
            assert not [codec for codec in CODECS if codec in browser.run(MARKUP)]
            return codec_of[browser.run("played")]

        browser.preload(RECORD_PLAYS)
        saving = {"type": "allowed", "destinationFolder": str(tmp_path)}
        browser.command("browser.setDownloadBehavior", downloadBehavior=saving)
        browser.open((out / "a #1.html").as_uri())
        link = browser.run("document.querySelector('a[href*=listening]').href")
        browser.open(link)
        browser.keys(listener + ENTER)
        browser.wait_for("#place", "Trial 1 of 3")
        browser.keys("r")
        assert browser.run("played") == sounds[trials[0]["reference"]]
        # B is cut short by A, so it does not count.
        browser.run("document.querySelector('#play-b').click() ?? document.querySelector('#play-a').click()")
        browser.wait_for("#play-a.heard")
        first = codec_of[browser.run("played")]
        browser.keys("1")
        assert browser.text("#place") == "Trial 1 of 3"
        pairs = [(first, play("b"))]
        browser.keys("1")

        browser.open(link)
        browser.wait_for("#place", "Trial 2 of 3")
        for vote in ("#vote-b", "#vote-none"):
            pairs.append((play("a"), play("b")))
            browser.click(vote)
        browser.wait_for("#summary", f"{listener}: 3 of 3")
        assert sorted(map(sorted, pairs)) == sorted(map(sorted, combinations(CODECS, 2)))
        winners = [pairs[0][0], pairs[1][1], ""]
        assert sorted(browser.text("#tally").splitlines()) == sorted(
            "\t".join([" vs ".join(pair), *(str(int(winner == each)) for each in (*pair, "")), "1.000"])
            for pair, winner in zip(map(sorted, pairs), winners, strict=True)
        )

        browser.click("#download")
        rows = list(csv.DictReader(downloaded(tmp_path).splitlines()))
        assert {(row["listener"], row["clip"], row["condition"]) for row in rows} == {
            (f"'{listener}", f"'{name}", "clean")
        }
        assert [(row["codec_a"], row["codec_b"]) for row in rows] == pairs
        assert [row["choice"] for row in rows] == ["A", "B", "none"]
        assert [row["preferred"] for row in rows] == winners

        browser.click("#next")
        browser.keys("second" + ENTER)
        browser.wait_for("#place", "Trial 1 of 3")
        assert not [codec for codec in CODECS if codec in browser.run(MARKUP)]
        browser.click("#early summary")
        browser.click("#finish")
        browser.wait_for("#summary", "second: 0 of 3")

        evaluate(speech, out, codecs="contextcodec", measures="stoi", examples=0, name="a #1")
        browser.open(link)
        browser.keys(listener + ENTER)
        browser.wait_for("#place", "Trial 1 of 1")
        assert browser.errors == []


def downloaded(folder):
    """The browser gives a download its name only once it is whole."""
    deadline = time.monotonic() + PATIENCE_S
    while not (text := "".join(path.read_text(encoding="utf-8-sig") for path in folder.glob("votes-*.csv"))):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return text
