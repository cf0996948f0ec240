"""Colors and image operations that the parts of a frame share."""

import cv2
import numpy as np

Color = tuple[int, int, int]

BACKGROUND: Color = (250, 250, 250)
FOREGROUND: Color = (28, 36, 48)
BLUE: Color = (0, 114, 178)
ORANGE: Color = (213, 94, 0)
GREEN: Color = (0, 158, 115)


def make_blank_image(height: int, width: int) -> np.ndarray:
    """Return an [H, W, 3] uint8 image of the background color."""
    return np.full((height, width, 3), BACKGROUND, np.uint8)


def draw_text(image: np.ndarray, text: str, left: int, baseline: int, scale: float) -> None:
    """Draw one line of ASCII text in place."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(image, text, (left, baseline), font, scale, FOREGROUND, 1, cv2.LINE_AA)


def draw_polyline(image: np.ndarray, points: np.ndarray, color: Color, thickness: int = 2) -> None:
    """Join [N, 2] pixel coordinates in place."""
    cv2.polylines(image, [points.round().astype(np.int32)], False, color, thickness, cv2.LINE_AA)


def convert_to_bytes(image: np.ndarray) -> np.ndarray:
    """Return a uint8 image as it is, and any other with its range scaled to 0 to 255."""
    if image.dtype == np.uint8:
        return image
    image = image.astype(np.float32)
    return ((image - image.min()) / (np.ptp(image) or 1) * 255).round().astype(np.uint8)


def draw_centered(target: np.ndarray, image: np.ndarray) -> None:
    """Scale a uint8 gray, RGB or RGBA `image` to fit `target`, and draw it in place.

    Enlarging does not interpolate, so that the original pixels are visible.
    """
    scale = min(target.shape[0] / image.shape[0], target.shape[1] / image.shape[1])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    interpolation = cv2.INTER_NEAREST if scale >= 1 else cv2.INTER_AREA
    resized = cv2.resize(image, (width, height), interpolation=interpolation)
    top, left = (target.shape[0] - height) // 2, (target.shape[1] - width) // 2
    target[top : top + height, left : left + width] = np.atleast_3d(resized)[..., :3]
