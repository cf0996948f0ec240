import numpy as np
import pytest

from ar4e.episodes import compute_coverage_metrics, estimate_cell_size

ROUND_TRIP = np.array([[0, 0], [40, 0], [40, 0], [45, 0], [0, 0]], float)


@pytest.mark.parametrize("scale", [1, 1e-3, 1e4])
def test_coverage_metrics_have_known_values_on_any_scale(scale):
    expected = {"cells": 2, "revisit_share": 0.25, "still_share": 0.25}
    assert compute_coverage_metrics(ROUND_TRIP * scale, 32 * scale) == expected


def test_still_threshold_is_one_unit_for_vizdoom_cells():
    positions = np.array([[0, 0], [0.75, 0], [1.75, 0]])
    assert compute_coverage_metrics(positions, 32)["still_share"] == 0.5


@pytest.mark.parametrize("spacing", [1, 0.1, 1e-3, 50])
def test_estimated_cells_separate_the_points_of_a_grid(spacing):
    path = np.float32([[0, 0], [1, 0], [1, 0], [1, 1], [2, 1], [1, 1]]) * spacing
    expected = {"cells": 4, "revisit_share": 0.2, "still_share": 0.2}
    assert compute_coverage_metrics(path, None) == expected


def test_estimated_cell_size_is_stable_across_episodes_and_ignores_a_teleport():
    steps = np.random.default_rng(0).normal(size=(10, 100, 2)).clip(-1, 1) * 0.05
    steps[:, 50] = 30
    assert {estimate_cell_size([path]) for path in steps.cumsum(1)} == {2**-5}


def test_stationary_agent_has_no_cell_size_and_one_cell():
    assert estimate_cell_size([]) is estimate_cell_size([np.ones((3, 2))]) is None
    expected = {"cells": 1, "revisit_share": 0, "still_share": 1}
    assert compute_coverage_metrics(np.ones((3, 2)), None) == expected
