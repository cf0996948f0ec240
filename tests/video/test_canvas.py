import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ar4e.envs.description import MapLayout
from ar4e.video.canvas import VIEW_WIDTH, Canvas
from ar4e.video.drawing import BLUE, GREEN, ORANGE, make_blank_image
from ar4e.video.observation_plot import ObservationPlot
from ar4e.video.path_plot import PathPlot


def find_color(image, color):
    """Return the [N, 2] (row, column) indices of the pixels that have `color`."""
    return np.argwhere((image == color).all(-1))


def test_stacked_frames_are_tiled_in_order_without_interpolation():
    target = make_blank_image(104, 416)
    frames = np.array([10, 60, 110, 160], np.uint8) + np.eye(20, dtype=np.uint8)[..., None]
    ObservationPlot().draw(target, {"image0": frames})
    assert target[0, [0, 104, 208, 312], 0].tolist() == [11, 61, 111, 161]
    assert set(np.unique(target)) == {*np.unique(frames), 250}


def test_vector_bars_have_sign_and_relative_size():
    plot = ObservationPlot()
    plot.draw(make_blank_image(101, 100), {"vector": np.array([2.0, 40.0])})
    plot.draw(target := make_blank_image(101, 100), {"vector": np.array([2.0, -20.0])})
    first, second = (find_color(target[:, column], BLUE) for column in (25, 75))
    assert (first.min(), first.max(), second.min(), second.max()) == (0, 50, 50, 75)


def test_path_has_y_upward_and_marks_goal():
    plot = PathPlot(112, 112, MapLayout(walls=[(0, 0, 10, 10)], goal=(9, 1)), has_heading=False)
    plot.add_position(np.array([2.0, 8.0, 5.0]))
    plot.draw(target := make_blank_image(112, 112))
    assert find_color(target, ORANGE).mean(0) == pytest.approx((26, 26), abs=1)
    assert find_color(target, GREEN).mean(0) == pytest.approx((96, 96), abs=1)


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=3), min_size=1),
    st.sampled_from([(20, 500, 1), (64, 64, 3), (24, 24, 256)]),
    st.sampled_from([0, 1, 5000]),
    st.sampled_from([np.uint8, np.float32]),
)
def test_agent_is_visible_for_any_path_and_observation(path, image_shape, vector_size, dtype):
    canvas = Canvas(MapLayout(), has_heading=False, has_bonus=True)
    canvas.start_episode(None)
    observation = {"image0": np.ones(image_shape, dtype)}
    if vector_size:
        observation["vector"] = np.zeros(vector_size, np.float32)
    for position in path:
        frame = canvas.draw_step(np.zeros((1, 900), dtype), observation, np.array(position), -1, 0)
    assert frame.shape == (480, 1088, 3)
    assert len(find_color(frame[180:394, VIEW_WIDTH:], ORANGE)) > 50
