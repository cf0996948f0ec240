"""One frame: the rendered view, beside a panel of the observation, the path and the bonus."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from ar4e.envs.description import MapLayout
from ar4e.video.drawing import (
    ORANGE,
    convert_to_bytes,
    draw_centered,
    draw_polyline,
    draw_text,
    make_blank_image,
)
from ar4e.video.observation_plot import ObservationPlot
from ar4e.video.path_plot import PathPlot

# In pixels.
HEIGHT, VIEW_WIDTH, PANEL_WIDTH = 480, 640, 448
WIDTH = VIEW_WIDTH + PANEL_WIDTH
MARGIN, HEADER_HEIGHT, LABEL_HEIGHT = 16, 30, 22
PATH_HEIGHT, BONUS_HEIGHT = 208, 56  # the observation has the remaining height
MIN_PLOTTED_STEPS, MAX_PLOTTED_STEPS = 100, 600  # of the bonus


class Canvas:
    """Accumulates an episode, and draws a frame for each step.

    Args:
        map_layout: None if the environment has no position.
        has_heading: Whether a position's third coordinate is a heading in degrees.
        has_bonus: Whether to plot a bonus.
    """

    def __init__(self, map_layout: MapLayout | None, has_heading: bool, has_bonus: bool) -> None:
        self._background = make_blank_image(HEIGHT, WIDTH)
        self._background[:, :VIEW_WIDTH] = 0
        heights = {"path": PATH_HEIGHT} if map_layout else {}
        heights |= {"bonus": BONUS_HEIGHT} if has_bonus else {}
        free_height = HEIGHT - HEADER_HEIGHT - MARGIN // 2 - LABEL_HEIGHT * (len(heights) + 1)
        heights = {"observation": free_height - sum(heights.values()), **heights}
        self._regions: dict[str, tuple[slice, slice]] = {}
        top, columns = HEADER_HEIGHT, slice(VIEW_WIDTH + MARGIN, WIDTH - MARGIN)
        for label, height in heights.items():
            top += LABEL_HEIGHT
            draw_text(self._background, label, columns.start, top - 6, 0.5)
            self._regions[label] = slice(top, top + height), columns
            top += height
        self._observation_plot = ObservationPlot()
        self._path_plot = map_layout and PathPlot(
            PATH_HEIGHT, columns.stop - columns.start, map_layout, has_heading
        )
        self._bonuses: deque[float] = deque(maxlen=MAX_PLOTTED_STEPS)
        self._episode_number, self._step_count, self._episode_return = 0, 0, 0.0

    def start_episode(self, position: np.ndarray | None) -> None:
        """Clear the path, the bonus and the counters."""
        self._episode_number += 1
        self._step_count, self._episode_return = 0, 0.0
        self._bonuses.clear()
        if self._path_plot:
            self._path_plot.start_episode()
            if position is not None:
                self._path_plot.add_position(position)

    def draw_step(
        self,
        view: np.ndarray,
        observation: Mapping[str, np.ndarray],
        position: np.ndarray | None,
        bonus: float | None,
        reward: float,
    ) -> np.ndarray:
        """Record a step and draw its frame.

        Args:
            view: The environment's rendering, [H, W] or [H, W, C].
            observation: The preprocessed observation after the step, without a batch axis.
            position: One to three coordinates, if the step has them.
            bonus: The step's bonus, if it has one.
            reward: The environment's reward.

        Returns:
            [HEIGHT, WIDTH, 3] uint8.
        """
        self._step_count += 1
        self._episode_return += reward
        frame = self._background.copy()
        draw_centered(frame[:, :VIEW_WIDTH], convert_to_bytes(view))
        header = (
            f"episode {self._episode_number}   step {self._step_count}   "
            f"return {self._episode_return:.4g}"
        )
        draw_text(frame, header, VIEW_WIDTH + MARGIN, HEADER_HEIGHT - 6, 0.65)
        self._observation_plot.draw(frame[self._regions["observation"]], observation)
        if self._path_plot:
            if position is not None:
                self._path_plot.add_position(position)
            self._path_plot.draw(frame[self._regions["path"]])
        if bonus is not None:
            self._bonuses.append(bonus)
        if self._bonuses:
            _draw_curve(frame[self._regions["bonus"]], np.array(self._bonuses))
        return frame


def _draw_curve(target: np.ndarray, values: np.ndarray) -> None:
    height, width = target.shape[:2]
    low, high = min(values.min(), 0), max(values.max(), 0)
    x = np.arange(len(values)) * width / max(MIN_PLOTTED_STEPS, len(values))
    y = (high - values) / (high - low or 1) * (height - 3) + 1
    draw_polyline(target, np.column_stack([x, y]), ORANGE)
