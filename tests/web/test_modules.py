"""The page's modules that have no I/O, under Node."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from contextcodec.server.page import WEB
from contextcodec.streaming.call.dtx import levels
from contextcodec.streaming.resampling import Resampler
from tests.support import FRAME, RATE, needs
from tests.vectors import datagrams

pytestmark = needs("node")


def evaluate(module, function, argument):
    """`function` is JavaScript that takes the module's exports and the argument."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        const exports = await import("{(WEB / module).resolve().as_uri()}");
        console.log(JSON.stringify(({function})(exports, JSON.parse(readFileSync(0)))));
    """
    command = ["node", "--input-type=module", "--eval", script]
    return json.loads(subprocess.check_output(command, input=json.dumps(argument), text=True))


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.test.mjs")), ids=lambda path: path.name)
def test_javascript(path):
    result = subprocess.run(
        ["node", "--test", "--test-reporter=tap", path], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, re.findall(r"not ok .*", result.stdout) or result.stdout
    assert int(re.search(r"# pass (\d+)", result.stdout)[1]) > 1


@pytest.mark.parametrize("talks", [True, False], ids=["talking", "listening"])
@pytest.mark.parametrize("link", datagrams.LINKS)
def test_the_path_matches_pythons(link, talks):
    given, expected = datagrams.make_case(link, talks)
    results = evaluate(Path(__file__).with_name("datagrams.mjs"), "({ run }, given) => run(given)", given)
    for step, result, wanted in zip(given["steps"], results, expected, strict=True):
        assert result == wanted, step
    assert {state[0] for _, _, state in expected} == {True, False}


@pytest.mark.parametrize("rates", [(48000, 16000), (44100, 16000), (16000, 44100), (8000, 16000), (16000, 16000)])
def test_the_resampler_matches_pythons(rates, speech):
    function = """({ Resampler }, [rates, samples]) => {
        const [resampler, output] = [new Resampler(...rates), []];
        for (let size = 0; samples.length; size = (size + 37) % 300) {
            output.push(...resampler.push(samples.splice(0, size)));
        }
        return output;
    }"""
    resampled = evaluate("core/resampler.js", function, [rates, speech.tolist()])
    np.testing.assert_allclose(resampled, Resampler(*rates).push(speech), atol=1e-5)


def listen_for_echo(far, near, room):
    """When echo was found, and for how long the microphone was clear. `room(second)` gives [lag, gain] pairs."""
    function = """({ EchoWatch }, [far, near, rooms]) => {
        const watch = new EchoWatch(), played = Float32Array.from(far), clear = [];
        for (let at = 0; at + 160 <= far.length && !watch.found; at += 160) {
            watch.play(played.subarray(at, at + 160));
            const echo = (now) => rooms[Math.floor(now / 16000)].reduce(
                (sum, [lag, gain]) => sum + (now < lag ? 0 : gain * played[now - lag]), 0);
            watch.listen(played.subarray(at, at + 160), near.slice(at, at + 160).map((own, i) => own + echo(at + i)));
            clear.push(watch.clear);
        }
        return [watch.found ? clear.length / 100 : null, clear.filter(Boolean).length / 100];
    }"""
    hiss = 1e-3 * np.random.default_rng(0).standard_normal(len(far))
    rooms = [room(second) for second in range(len(far) // RATE + 1)]
    return evaluate("core/echo.js", function, [far.tolist(), (near + hiss).tolist(), rooms])


def reverberant(gain_db, lag):
    """A direct path, and reflections with four times its energy."""
    chance = np.random.default_rng(lag)
    lags = np.append(0, chance.integers(20, 3000, 100))
    gains = np.append(1, chance.choice([-0.5, 0.5], 100) * np.exp(-lags[1:] / 900))
    return list(zip((lag + lags).tolist(), (10 ** (gain_db / 20) * gains).tolist(), strict=True))


@pytest.mark.parametrize(("gain_db", "lag"), [(0, 400), (-20, 1601), (-35, 4000)])
def test_the_chime_finds_a_loudspeaker_before_anything_is_sent(gain_db, lag):
    room, silence = reverberant(gain_db, lag), np.zeros(2 * RATE)
    found_s, clear_s = listen_for_echo(silence, silence, lambda _: room)
    assert found_s
    assert clear_s == 0


def test_headphones_pass_while_both_talk_until_they_are_unplugged(speech):
    far, near = np.resize(speech, 12 * RATE), np.resize(speech[::-1], 12 * RATE)
    leak, room = [(800, 10 ** (-60 / 20))], reverberant(-10, 1200)
    found_s, clear_s = listen_for_echo(far, near, lambda second: leak if second < 9 else room)
    assert 9 < found_s < 11
    assert clear_s > 7.5


def test_the_levels_that_decide_on_silence_match_pythons(speech):
    frames = speech[: 50 * FRAME].reshape(-1, FRAME) + np.float32(0.01)
    function = "({ levels }, frames) => frames.map((frame) => levels(Float32Array.from(frame)))"
    np.testing.assert_allclose(evaluate("core/dtx.js", function, frames.tolist()), levels(frames), atol=0.01)
