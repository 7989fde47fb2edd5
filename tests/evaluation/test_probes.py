import json

import numpy as np
import pytest
import soundfile

from contextcodec.model.evaluation.probes import Item, _probe, read_dialects
from contextcodec.streaming.errors import CodecError
from tests.support import RATE, run_command


def results(holds):
    """For 12 speakers in two dialects, whose features are noise plus a vector for each thing that they hold."""
    random, items, features = np.random.default_rng(0), [], []
    vectors = dict(
        zip([*"abcd", *map(str, range(12)), "north", "south"], 3 * random.normal(size=(18, 16)), strict=True)
    )
    for speaker in np.repeat(np.arange(12), 6):
        phones = list(np.repeat(random.permutation(list("abcd" * 3)), 3))
        items.append(Item(None, None, phones, str(speaker), "north" if speaker % 2 else "south"))
        rows = random.normal(size=(len(phones), 16)) + sum(
            vectors[getattr(items[-1], name)] for name in holds - {"phone"}
        )
        features.append(rows + np.array([vectors[phone] for phone in phones]) * ("phone" in holds))
    return _probe(items, features)


@pytest.mark.parametrize("held", ["phone", "speaker"])
def test_a_probe_reads_what_the_features_hold_and_nothing_else(held):
    """Features that name the speaker must not pass for a dialect."""
    found = results({held})
    assert found.pop(held).accuracy > 0.95
    assert len(found) == 2
    assert all(result.accuracy < result.chance + 0.25 for result in found.values())


def test_a_dialect_is_read_from_speakers_that_were_not_seen():
    assert results({"dialect"})["dialect"].accuracy > 0.95


def test_dialects_are_read_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "a.csv").write_bytes('\ufeffanna , north\r\n\r\n"b, c",süd\r\n'.encode())
    assert read_dialects(tmp_path / "a.csv") == {"anna": "north", "b, c": "süd"}
    (tmp_path / "a.csv").write_text("anna,north\nben;south\n")
    with pytest.raises(CodecError, match="line 2"):
        read_dialects(tmp_path / "a.csv")


def test_the_command_tells_two_voices_apart(speech, tmp_path):
    for name, rate in (("low", RATE * 3 // 4), ("high", RATE * 5 // 4)):
        (tmp_path / name).mkdir()
        for number in range(3):
            soundfile.write(tmp_path / name / f"{number}.wav", speech[number * 2000 :], rate)
    found = json.loads(run_command("probe", tmp_path, "--json").stdout)
    assert found == {"all": {"speaker": {"accuracy": 1, "chance": 0.5, "examples": 6, "classes": 2}}}
