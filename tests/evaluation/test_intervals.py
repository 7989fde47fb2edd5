import numpy as np
import pytest

from contextcodec.model.evaluation.intervals import Estimate, estimate
from contextcodec.model.evaluation.scores import Score

VALUES = np.random.default_rng(1).normal(2, 0.5, 100)
SCORES = {str(number): Score(value) for number, value in enumerate(VALUES)}


def test_interval_of_a_mean_is_that_of_normal_theory():
    margin = 1.96 * VALUES.std() / 10
    assert estimate(SCORES).interval == pytest.approx((VALUES.mean() - margin, VALUES.mean() + margin), abs=0.01)


def test_error_rate_weighs_clips_by_their_words():
    assert estimate({"short": Score(100, 1), "long": Score(0, 19)}).value == 5


def test_difference_is_paired_over_the_clips_that_both_have():
    other = {name: Score(score.total - 0.01) for name, score in list(SCORES.items())[:40]}
    difference = estimate(SCORES, other)
    assert difference.clips == 40
    assert (difference.value, *difference.interval) == pytest.approx([0.01] * 3)


def test_one_clip_has_no_interval_and_none_has_no_figure():
    assert estimate({"only": Score(3)}) == Estimate(3, 1, None)
    assert estimate({"one": Score(3)}, {"other": Score(3)}) is None
