"""The vectors that the browser's code must pass too. The tests beside this one say why the results are right."""

import json

import pytest

from tests.vectors.generate import FOLDER, RUNNERS

CASES = {
    f"{kind}: {case['name']}": (run, case)
    for kind, run in RUNNERS.items()
    for case in json.loads((FOLDER / f"{kind}.json").read_text())
}


@pytest.mark.parametrize("name", CASES)
def test_vector(name):
    run, case = CASES[name]
    assert run(case["input"]) == case["expected"]
