"""Resizing and stacking every part of an observation."""

from collections.abc import Callable
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ar4e.spaces import MIN_IMAGE_SIDE, ObservationField, SpaceSpec

type Transform = Callable[[Any], Any]

_MAX_RESIZE_CHANNELS = 4  # OpenCV's limit for area interpolation


class ResizeImages(gym.ObservationWrapper):
    """Resizes every image of an observation to `size` × `size` by area interpolation.

    Each image keeps its axis order. One that is not uint8 becomes float32.
    """

    def __init__(self, env: gym.Env, size: int) -> None:
        super().__init__(env)
        self._size = size
        self.observation_space, self._transform = _map_space(env.observation_space, self._map_leaf)

    def observation(self, observation: Any) -> Any:
        return self._transform(observation)

    def _map_leaf(self, space: gym.Space) -> tuple[gym.Space, Transform]:
        field = _describe_image(space)
        size = (self._size, self._size)
        if field is None or field.image_size == size:
            return space, _return_unchanged
        assert isinstance(space, spaces.Box)
        is_channels_last = len(field.shape) > 2 and not field.channels_first
        # A uint8 image is not cast, so that values of another type still fail the space check.
        dtype = None if field.dtype == "uint8" else np.float32

        def resize(image: Any) -> np.ndarray:
            image = np.asarray(image, dtype)
            if is_channels_last and image.ndim == 3 and image.shape[-1] <= _MAX_RESIZE_CHANNELS:
                return cv2.resize(image, size, interpolation=cv2.INTER_AREA).reshape(*size, -1)
            planes = np.moveaxis(image, -1, -3) if is_channels_last else image
            resized = [
                cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
                for plane in planes.reshape(-1, *planes.shape[-2:])
            ]
            result = np.reshape(resized, (*planes.shape[:-2], *size))
            return np.moveaxis(result, -3, -1) if is_channels_last else result

        shape = resize(np.zeros(field.shape, field.dtype)).shape
        low, high = space.low.min().item(), space.high.max().item()
        return spaces.Box(low, high, shape, np.dtype(field.dtype).type), resize


class StackFrames(gym.Wrapper):
    """Stacks the last `frame_count` values of each part on a new first axis, oldest first.

    An episode starts with copies of its first observation. Gymnasium's `FrameStackObservation`
    gives the same arrays, but is several times slower, repeats the newest frame if the environment
    reuses its array, and turns `MultiDiscrete` categories into numbers.
    """

    def __init__(self, env: gym.Env, frame_count: int) -> None:
        super().__init__(env)
        self._frame_count = frame_count
        self._is_first_frame = True
        self.observation_space, self._transform = _map_space(env.observation_space, self._map_leaf)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._is_first_frame = True
        return self._transform(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._is_first_frame = False
        return self._transform(observation), reward, terminated, truncated, info

    def _map_leaf(self, space: gym.Space) -> tuple[gym.Space, Transform]:
        stacked_space = _stack_space(space, self._frame_count)
        if stacked_space is None:
            return space, _return_unchanged
        shape, frames = stacked_space.shape or (), np.empty(0)

        def stack(value: Any) -> np.ndarray:
            nonlocal frames
            frame = np.asarray(value)[None]
            if self._is_first_frame:
                frames = frame.repeat(self._frame_count, 0)
            else:
                frames = np.concatenate((frames[1:], frame))
            return frames.reshape(shape)

        return stacked_space, stack


def _stack_space(space: gym.Space, frame_count: int) -> gym.Space | None:
    def repeat(values: Any) -> np.ndarray:
        return np.stack([values] * frame_count)

    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return spaces.MultiDiscrete(repeat(counts), start=repeat(space.start))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary((frame_count, *space.shape))
    if not isinstance(space, spaces.Box):
        return None
    # In three cases, a new first axis would change which axes count as height and width.
    shape = (frame_count, *space.shape)
    if _describe_image(space) is None:
        shape = (-1,) if frame_count >= MIN_IMAGE_SIDE else shape
    elif len(space.shape) == 4:
        shape = (-1, *space.shape[1:])
    elif len(space.shape) == 2 and frame_count >= space.shape[-1]:
        shape = (frame_count, 1, *space.shape)
    low, high = (repeat(bound).reshape(shape) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)


def _describe_image(space: gym.Space) -> ObservationField | None:
    if not isinstance(space, spaces.Box):
        return None
    return next(iter(SpaceSpec.from_spaces(space, spaces.Discrete(2)).images), None)


def _map_space(
    space: gym.Space, map_leaf: Callable[[gym.Space], tuple[gym.Space, Transform]]
) -> tuple[gym.Space, Transform]:
    """Return the space with each leaf mapped, and the function that maps its members."""
    if isinstance(space, spaces.Dict):
        entries = [(key, *_map_space(child, map_leaf)) for key, child in space.items()]
        return (
            spaces.Dict([(key, child) for key, child, _ in entries]),  # a list keeps the order
            lambda value: {key: transform(value[key]) for key, _, transform in entries},
        )
    if isinstance(space, spaces.Tuple):
        items = [_map_space(child, map_leaf) for child in space]
        return (
            spaces.Tuple(child for child, _ in items),
            lambda value: tuple(transform(value[i]) for i, (_, transform) in enumerate(items)),
        )
    return map_leaf(space)


def _return_unchanged(value: Any) -> Any:
    return value
