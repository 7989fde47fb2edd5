"""The page's modules that have no I/O, under Node."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from contextcodec.server.page import WEB
from contextcodec.streaming.resampling import Resampler
from contextcodec.streaming.suppression import levels
from tests.support import FRAME, needs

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


def test_the_levels_that_decide_on_silence_match_pythons(speech):
    frames = speech[: 50 * FRAME].reshape(-1, FRAME) + np.float32(0.01)
    function = "({ levels }, frames) => frames.map((frame) => levels(Float32Array.from(frame)))"
    np.testing.assert_allclose(
        evaluate("core/suppression.js", function, frames.tolist()), [*map(levels, frames)], atol=0.01
    )
