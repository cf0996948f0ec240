import numpy as np
import pytest
from helpers import describe_env


@pytest.mark.parametrize(
    ("maze", "start", "headings"),
    [("sparse", (240, -176), (0, 3.6)), ("very-sparse", (543.99, -672.09), (176.4, 183.6))],
)
def test_sparse_starts_match_published_ones(maze, start, headings):
    description = describe_env(maze)
    assert description.map_layout.goal == (1040, -352)
    with description.make() as env:
        positions = np.array([env.reset(seed=seed)[1]["position"] for seed in range(40)])
    np.testing.assert_allclose(positions[:, :2], [start] * 40, atol=0.01)
    assert positions[:, 2].min() == pytest.approx(headings[0], abs=0.6)
    assert positions[:, 2].max() == pytest.approx(headings[1], abs=0.6)


def test_dense_maze_has_17_starts():
    with describe_env("dense").make() as env:
        assert len({env.reset(seed=seed)[1]["position"][:2] for seed in range(200)}) == 17
