"""Heat maps and sample paths at any scale."""

import base64
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ar4e.report.maps import MAX_BIN_COUNT, MapGeometry, draw_maps

PATH = np.array([[0.5, 0.5], [0.6, 0.5], [0.7, 0.5], [2.5, 1.5]])


def read_texts(picture):
    svg = base64.b64decode(picture.source.partition(",")[2]).decode()
    return re.findall(r"<text[^>]*>([^<]*)</text>", svg)


def test_bins_are_the_coverage_cells():
    geometry = MapGeometry.from_metadata({"cell_size": 1.0}, PATH)
    assert geometry.x_edges.tolist() == [-1, 0, 1, 2, 3, 4]
    assert geometry.compute_step_fractions([PATH])[1:-1, 1:-1].tolist() == [
        [0.75, 0, 0],
        [0, 0, 0.25],
    ]


def test_earlier_formats_use_the_vizdoom_cell_size():
    geometry = MapGeometry.from_metadata({"walls": [[0, 0, 64, 0]]}, PATH)
    assert geometry.x_edges.tolist() == [-32, 0, 32, 64, 96, 128]


def test_grid_positions_are_centered_in_their_bins():
    geometry = MapGeometry.from_metadata({}, np.array([[0.0, 0], [1, 0]]))
    assert geometry.x_edges.tolist() == [-1.5, -0.5, 0.5, 1.5, 2.5]


@given(
    scale=st.sampled_from([0, 1e-6, 1e-3, 1, 1e4, 1e9]),
    offset=st.sampled_from([0, -0.3, 5e6]),
    cell_size=st.sampled_from([None, 2**-10, 1, 32]),
    goal=st.sampled_from([None, [-7, 40.5]]),
)
def test_bins_cover_every_position_and_the_goal(scale, offset, cell_size, goal):
    path = PATH * scale + offset
    geometry = MapGeometry.from_metadata({"cell_size": cell_size, "goal": goal}, path)
    fractions = geometry.compute_step_fractions([path, np.reshape(goal or [], (-1, 2))])
    assert fractions.sum() == pytest.approx(1) and max(fractions.shape) <= MAX_BIN_COUNT + 4


@pytest.mark.parametrize(
    ("path", "metadata", "label"),
    [
        (PATH * 100, {"cell_size": 32, "walls": [[0, 0, 300, 200]], "goal": [9, 9]}, "32 × 32"),
        (PATH / 1000, {"goal": [0.001, 0.001]}, "5e-05 × 2.5e-05"),
        (PATH * [100, 0], {"cell_size": 2}, "4 × 2"),  # one-dimensional
        (np.array([[3.0, 4], [np.nan, 4], [3, 4]]), {}, "1 × 1"),  # no movement
    ],
)
def test_maps_have_a_scale_and_mark_a_known_goal(path, metadata, label):
    (heat_map,), (path_map,) = draw_maps([(1000, path)], metadata)
    assert heat_map.description == path_map.description == "Late: steps 850 to 1k"
    assert {"100%", f"steps in each {label} bin"} <= set(read_texts(heat_map))
    for picture in heat_map, path_map:
        assert ("goal" in read_texts(picture)) == ("goal" in metadata)


def test_run_without_positions_has_no_maps():
    assert draw_maps([], {"walls": [[0, 0, 1, 1]]}) == ([], [])
