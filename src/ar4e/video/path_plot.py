"""The episode's path from above, with the walls and the goal where they are known."""

import math

import cv2
import numpy as np

from ar4e.envs.description import MapLayout
from ar4e.video.drawing import BLUE, FOREGROUND, GREEN, ORANGE, draw_polyline, make_blank_image

PADDING = 6  # pixels
HEADING_LENGTH = 14  # pixels
GROWTH_FRACTION = 0.25  # of the extent, added on each side when a position is out of bounds


class PathPlot:
    """Draws a path incrementally. The bounds grow to contain it.

    Args:
        height: The plot's height in pixels.
        width: Its width.
        layout: The walls and the goal.
        has_heading: Whether a position's third coordinate is a heading in degrees.
    """

    def __init__(self, height: int, width: int, layout: MapLayout, has_heading: bool) -> None:
        self._size, self._has_heading = np.array([width, height]), has_heading
        self._walls = np.reshape(layout.walls, (-1, 2))
        self._goals = np.reshape(layout.goal or (), (-1, 2))
        points = np.concatenate([self._walls, self._goals], dtype=float)
        self._low, self._high = points.min(0, initial=np.inf), points.max(0, initial=-np.inf)
        self._heading = 0.0
        self.start_episode()

    def start_episode(self) -> None:
        """Clear the path. The bounds are retained."""
        self._path: list[np.ndarray] = []
        self._redraw()

    def add_position(self, position: np.ndarray) -> None:
        """Extend the path by a position of one to three coordinates."""
        point = np.append(position, 0)[:2]
        self._path.append(point)
        if self._has_heading:
            self._heading = math.radians(position[2])
        if (self._low <= point).all() and (point <= self._high).all():
            draw_polyline(self._image, self._convert_to_pixels(np.array(self._path[-2:])), BLUE)
            return
        # Geometric growth keeps the number of full redraws logarithmic.
        low, high = np.minimum(self._low, point), np.maximum(self._high, point)
        margin = GROWTH_FRACTION * (high - low).max()
        self._low = np.where(point < self._low, low - margin, low)
        self._high = np.where(point > self._high, high + margin, high)
        self._redraw()

    def draw(self, target: np.ndarray) -> None:
        """Draw the plot and the agent on a `target` of the plot's size, in place."""
        target[:] = self._image
        if not self._path:
            return
        center = self._convert_to_pixels(self._path[-1])
        if self._has_heading:
            direction = np.array([math.cos(self._heading), -math.sin(self._heading)])
            draw_polyline(target, np.array([center, center + HEADING_LENGTH * direction]), ORANGE)
        cv2.circle(target, center.tolist(), 5, ORANGE, -1, cv2.LINE_AA)

    def _redraw(self) -> None:
        self._image = make_blank_image(*self._size[::-1].tolist())
        if len(self._walls):
            segments = list(self._convert_to_pixels(self._walls).reshape(-1, 2, 2))
            cv2.polylines(self._image, segments, False, FOREGROUND, 1, cv2.LINE_AA)
        for goal in self._goals:
            center = self._convert_to_pixels(goal).tolist()
            cv2.circle(self._image, center, 6, GREEN, -1, cv2.LINE_AA)
        if self._path:
            draw_polyline(self._image, self._convert_to_pixels(np.array(self._path)), BLUE)

    def _convert_to_pixels(self, points: np.ndarray) -> np.ndarray:
        units_per_pixel = ((self._high - self._low) / (self._size - 2 * PADDING)).max() or 1
        offsets = (points - (self._low + self._high) / 2) / units_per_pixel
        return (offsets * (1, -1) + self._size / 2).round().astype(np.int32)
