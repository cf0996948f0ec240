"""The preprocessed observation, as the networks receive it."""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from ar4e.video.drawing import BLUE, convert_to_bytes, draw_centered

TILE_GAP = 4  # pixels
VECTOR_HEIGHT_FRACTION = 0.3  # below images


class ObservationPlot:
    """Draws each image frame as a tile, and the vector as a bar chart."""

    def __init__(self) -> None:
        self._max_magnitudes: np.ndarray | float = 1e-12

    def draw(self, target: np.ndarray, observation: Mapping[str, np.ndarray]) -> None:
        """Draw [H, W, C] images and a [size] "vector" on `target`, in place."""
        images = [image for name, image in observation.items() if name != "vector"]
        vector_top = len(target)
        if "vector" in observation:
            vector_top = round(len(target) * (1 - VECTOR_HEIGHT_FRACTION)) if images else 0
            self._draw_bars(target[vector_top:], observation["vector"])
        if images:
            tiles = [tile for image in images for tile in _split_frames(convert_to_bytes(image))]
            _draw_tiles(target[:vector_top], tiles)

    def _draw_bars(self, target: np.ndarray, vector: np.ndarray) -> None:
        # Components have unrelated units, so each is scaled by its own largest magnitude so far.
        self._max_magnitudes = np.maximum(self._max_magnitudes, np.abs(vector))
        height, width = target.shape[:2]
        scaled = (vector / self._max_magnitudes).astype(np.float32)[None]
        interpolation = cv2.INTER_NEAREST if len(vector) <= width else cv2.INTER_AREA
        values = cv2.resize(scaled, (width, 1), interpolation=interpolation)
        levels = np.linspace(1, -1, height)[:, None]
        is_bar = (np.minimum(values, 0) <= levels) & (levels <= np.maximum(values, 0))
        if len(vector) * TILE_GAP * 2 <= width:
            is_bar[:, np.arange(width) * len(vector) % width < len(vector) * TILE_GAP] = False
        is_bar[height // 2] = True  # the zero line
        target[is_bar] = BLUE


def _split_frames(image: np.ndarray) -> list[np.ndarray]:
    channel_count = image.shape[-1]
    return np.split(image, channel_count // 3 if channel_count % 3 == 0 else channel_count, -1)


def _draw_tiles(target: np.ndarray, tiles: list[np.ndarray]) -> None:
    def compute_cell_shape(columns: int) -> tuple[int, int]:
        return target.shape[0] // math.ceil(len(tiles) / columns), target.shape[1] // columns

    columns = max(range(1, len(tiles) + 1), key=lambda count: min(compute_cell_shape(count)))
    height, width = compute_cell_shape(columns)
    gap = min(TILE_GAP, width // 4, height // 4)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height, index % columns * width
        draw_centered(target[top : top + height - gap, left : left + width - gap], tile)
