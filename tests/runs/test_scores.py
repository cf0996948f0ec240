import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ar4e.runs.scores import Evaluation, compute_mean_interval, compute_wilson_interval


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (7, 20), (200, 200)])
def test_wilson_interval_matches_scipy(successes, count):
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, count) == pytest.approx(list(expected), abs=1e-12)


def test_mean_interval_matches_scipy():
    samples = np.array([1.0, 4.0, 2.0, 9.0])
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert compute_mean_interval(samples) == pytest.approx(list(expected))


def test_deterministic_evaluation_is_stored_and_printed():
    sampled = Evaluation(1, None, None, 2.0, None, 5.0, 64)
    assert str(sampled) == "Evaluation over 1 episode: mean return 2, mean length 5 steps."
    evaluation = replace(sampled, deterministic=replace(sampled, mean_return=3.0))
    assert Evaluation(**json.loads(json.dumps(evaluation.as_dict()))) == evaluation
    assert str(evaluation).endswith("as exported to ONNX: mean return 3, mean length 5 steps.")
