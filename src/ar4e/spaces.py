"""The layout of Gymnasium observation and action spaces, as data that a checkpoint can store."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import BaseModel, Field

from ar4e.errors import Ar4eError

MIN_IMAGE_SIDE = 20  # four stride-2 convolutions leave too few pixels of a smaller image
DEFAULT_MAX_IMAGE_SIZE = 64  # a larger image is average-pooled by an integer factor
MAX_GRID_CHANNELS, MAX_GRID_CELLS = 4, 2048
MAX_IMAGE_VALUES = 2**25
MAX_CHANNELS = 256
MAX_VECTOR_VALUES = 2**16
MAX_ACTION_VALUES = 2**12

type KeyPath = tuple[str | int, ...]


class ObservationField(BaseModel, frozen=True):
    """One array of an observation.

    Attributes:
        keys: Its path through nested `Dict` and `Tuple` spaces.
        kind: How it is preprocessed.
        shape: Its shape in one observation.
        dtype: The dtype to which it is converted.
        channels_first: Whether an image's channel axis precedes its height and width.
        max_image_size: The largest height and width of an image after pooling.
        categories: The length of a discrete field's one-hot encoding; otherwise 0.
        start: The smallest value of a `Discrete` field.
        counts: The number of values of each element of a `MultiDiscrete` field.
        starts: The smallest value of each element of a `MultiDiscrete` field.
    """

    keys: KeyPath
    kind: Literal["image", "vector", "discrete", "multi_discrete"]
    shape: tuple[int, ...]
    dtype: str
    channels_first: bool = False
    max_image_size: int = Field(default=DEFAULT_MAX_IMAGE_SIZE, ge=1)
    categories: int = 0
    start: int = 0
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """The dotted key path, or "observation" if there is none."""
        return ".".join(map(str, self.keys)) or "observation"

    @property
    def input_name(self) -> str:
        """The name in an ONNX graph and in messages: "observation" or "observation.KEY"."""
        return _format_key_path(self.keys)

    @property
    def image_size(self) -> tuple[int, int]:
        """An image's height and width."""
        ends_with_width = len(self.shape) == 2 or self.channels_first
        height, width = self.shape[-2:] if ends_with_width else self.shape[-3:-1]
        return height, width

    @property
    def channels(self) -> int:
        """An image's channels, summed over stacked frames."""
        return math.prod(self.shape) // math.prod(self.image_size)

    @property
    def pooling(self) -> tuple[int, int]:
        """The height and width of an image's average-pooling kernel."""
        height, width = self.image_size
        return math.ceil(height / self.max_image_size), math.ceil(width / self.max_image_size)

    @property
    def pooled_shape(self) -> tuple[int, int, int]:
        """An image's (height, width, channels) after pooling."""
        (height, width), (kernel_height, kernel_width) = self.image_size, self.pooling
        return height // kernel_height, width // kernel_width, self.channels

    @property
    def vector_size(self) -> int:
        """The length in the vector part, after any one-hot encoding; 0 for an image."""
        return 0 if self.kind == "image" else self.categories or math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """Whether it is [..., height, width, channels], but too small for an image."""
        if self.kind != "vector" or len(self.shape) < 3:
            return False
        return self.shape[-1] <= MAX_GRID_CHANNELS and math.prod(self.shape[:-1]) <= MAX_GRID_CELLS

    @property
    def is_goal(self) -> bool:
        """Whether it is under the key `desired_goal`, and in the vector part."""
        return self.keys[:1] == ("desired_goal",) and self.kind != "image"

    def extract_value(self, observation: Any) -> Any:
        """Return this field of an observation, or of a batch with the same nesting."""
        for key in self.keys:
            try:
                observation = observation[key]
            except LookupError, TypeError:
                raise Ar4eError(
                    f"the observation lacks the key {key!r}, but its space has {self.input_name}"
                ) from None
        return observation

    def make_example(self, batch_size: int) -> np.ndarray:
        """Return a valid [batch_size, *shape] input for this field."""
        value = np.reshape(self.starts, self.shape) if self.starts else self.start
        return np.full((batch_size, *self.shape), value, self.dtype)


class DiscreteActionSpec(BaseModel, frozen=True):
    """`Discrete`, `MultiDiscrete` or `MultiBinary` actions, flattened to categorical variables."""

    kind: Literal["choices"] = "choices"
    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...]
    starts: tuple[int, ...]


class ContinuousActionSpec(BaseModel, frozen=True):
    """`Box` actions, with flattened bounds."""

    kind: Literal["controls"] = "controls"
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]  # None where unbounded: JSON has no infinity
    high: tuple[float | None, ...]


@dataclass(frozen=True)
class GridLayout:
    """Where a grid lies in the vector part."""

    start: int
    cell_count: int
    channels: int

    @property
    def size(self) -> int:
        return self.cell_count * self.channels

    @property
    def stop(self) -> int:
        return self.start + self.size


class SpaceSpec(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """One environment's observations and actions.

    Attributes:
        fields: The arrays of an observation that the networks receive.
        actions: The action space.
        omitted: The names of the text parts, which no network receives.
    """

    fields: tuple[ObservationField, ...] = Field(alias="parts")  # the stored name
    actions: DiscreteActionSpec | ContinuousActionSpec
    omitted: tuple[str, ...] = ()

    @classmethod
    def from_spaces(
        cls,
        observation_space: gym.Space,
        action_space: gym.Space,
        max_image_size: int = DEFAULT_MAX_IMAGE_SIZE,
    ) -> SpaceSpec:
        """Describe the spaces of one environment.

        Args:
            observation_space: Array and discrete spaces, in any nesting of `Dict` and `Tuple`.
            action_space: `Discrete`, `MultiDiscrete`, `MultiBinary` or a `Box` of floats.
            max_image_size: An image with a larger height or width is average-pooled.

        Raises:
            Ar4eError: If a space is unsupported or too large.
        """
        fields, omitted = [], []
        for keys, space in _flatten_space(observation_space, ()):
            if space.dtype is not None and space.dtype.kind == "U":  # Text and MissionSpace
                omitted.append(_format_key_path(keys))
            else:
                fields.append(_describe_field(space, keys, max_image_size))
        if not fields:
            raise Ar4eError(f"the observation space {observation_space} has no numeric part")
        actions = _describe_actions(action_space)
        spec = cls(parts=tuple(fields), actions=actions, omitted=tuple(omitted))
        _check_size("the observation's vector part", spec.vector_size, MAX_VECTOR_VALUES)
        return spec

    @property
    def images(self) -> list[ObservationField]:
        """The image fields."""
        return [field for field in self.fields if field.kind == "image"]

    @property
    def has_keys(self) -> bool:
        """Whether an observation is a dict with string keys."""
        return any(field.keys and isinstance(field.keys[0], str) for field in self.fields)

    @property
    def vector_size(self) -> int:
        """The length of the other fields, concatenated, with discrete ones one-hot encoded."""
        return sum(field.vector_size for field in self.fields)

    @property
    def grid(self) -> GridLayout | None:
        """The layout of the grid, if the observation has exactly one and no image."""
        indices = [index for index, field in enumerate(self.fields) if field.is_grid]
        if len(indices) != 1 or self.images:
            return None
        *cell_shape, channels = self.fields[indices[0]].shape
        start = sum(field.vector_size for field in self.fields[: indices[0]])
        return GridLayout(start, math.prod(cell_shape), channels)

    @property
    def has_goal(self) -> bool:
        """Whether the vector part holds each episode's goal, as that of a `GoalEnv` does."""
        return any(field.is_goal for field in self.fields)

    @property
    def observation_bytes(self) -> int:
        """The size of an observation in a rollout or a replay buffer."""
        image_bytes = sum(
            math.prod(image.pooled_shape) * np.dtype(image.dtype).itemsize for image in self.images
        )
        return image_bytes + 4 * self.vector_size

    def list_notices(self) -> list[str]:
        """Return one line for each part of an observation that is omitted or reduced in size."""
        notices = [f"{name} is text, so the agent does not receive it." for name in self.omitted]
        for image in self.images:
            if image.pooling != (1, 1):
                (height, width), (new_height, new_width, _) = image.image_size, image.pooled_shape
                notices.append(
                    f"{image.input_name} is average-pooled from {height}x{width} to "
                    f"{new_height}x{new_width} pixels; set image_size to change this."
                )
        return notices

    def describe(self) -> str:
        """Return the layout as one line of text."""
        fields, actions = ", ".join(map(_format_field, self.fields)), self.actions
        if isinstance(actions, DiscreteActionSpec):
            counts, starts = list(actions.counts), list(actions.starts)
            return f"{fields} with discrete actions of sizes {counts} from {starts}"
        return f"{fields} with continuous actions from {list(actions.low)} to {list(actions.high)}"

    def check_compatible(self, other: SpaceSpec, subject: str) -> None:
        """Raise an error about `subject` unless networks for this layout accept `other`."""
        if (self.fields, self.actions) != (other.fields, other.actions):
            raise Ar4eError(
                f"{subject} does not fit: the networks take {self.describe()}, "
                f"and the environment has {other.describe()}"
            )


def _format_key_path(keys: KeyPath) -> str:
    return ".".join(["observation", *map(str, keys)])


def _format_field(field: ObservationField) -> str:
    text = f"{field.name} {field.dtype}{list(field.shape)}"
    if field.kind == "image" and field.pooling != (1, 1):
        return f"{text} pooled to {list(field.pooled_shape[:2])}"
    return f"{text} in {field.categories} categories" if field.categories else text


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise Ar4eError(f"{subject} has {size:,} values; the limit is {limit:,}")


def _flatten_space(space: gym.Space, keys: KeyPath) -> Iterator[tuple[KeyPath, gym.Space]]:
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        yield keys, space
        return
    children = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
    for key, child in children:
        if not isinstance(key, str | int | np.integer):
            raise Ar4eError(f"the observation key {key!r} should be a string or an integer")
        yield from _flatten_space(child, (*keys, key if isinstance(key, str) else int(key)))


def _describe_field(space: gym.Space, keys: KeyPath, max_image_size: int) -> ObservationField:
    if isinstance(space, gym.spaces.Discrete):
        count, start = int(space.n), int(space.start)
        return ObservationField(
            keys=keys, kind="discrete", shape=(), dtype="int64", categories=count, start=start
        )
    if isinstance(space, gym.spaces.MultiDiscrete):
        counts = tuple(space.nvec.ravel().tolist())
        return ObservationField(
            keys=keys,
            kind="multi_discrete",
            shape=space.shape,
            dtype="int64",
            categories=sum(counts),
            counts=counts,
            starts=tuple(space.start.ravel().tolist()),
        )
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        dtype = "uint8" if space.dtype == np.uint8 else "float32"
        return _describe_array(keys, space.shape, dtype, max_image_size)
    raise Ar4eError(
        f"the space {type(space).__name__} of {_format_key_path(keys)} is not supported; wrap the "
        f"environment in gymnasium.wrappers.{'Filter' if keys else 'Transform'}Observation"
    )


def _describe_array(
    keys: KeyPath, shape: tuple[int, ...], dtype: str, max_image_size: int
) -> ObservationField:
    if 2 <= len(shape) <= 4:
        # The shorter end is the channel axis. A fourth axis, in front, is a stack of frames.
        channels_first = len(shape) > 2 and shape[-3] < shape[-1]
        image = ObservationField(
            keys=keys, kind="image", shape=shape, dtype=dtype, channels_first=channels_first
        )
        if min(image.image_size) >= MIN_IMAGE_SIDE:
            _check_size(f"the image {image.name!r}", math.prod(shape), MAX_IMAGE_VALUES)
            _check_size(f"a pixel of {image.name!r}", image.channels, MAX_CHANNELS)
            # A limit with no effect is not stored, so that equal inputs have equal specs.
            limited = image.model_copy(update={"max_image_size": max_image_size})
            return image if limited.pooling == image.pooling else limited
    return ObservationField(keys=keys, kind="vector", shape=shape, dtype=dtype)


def _describe_actions(space: gym.Space) -> DiscreteActionSpec | ContinuousActionSpec:
    shape, dtype = space.shape or (), str(space.dtype)
    if isinstance(space, gym.spaces.MultiBinary):
        space = gym.spaces.MultiDiscrete(np.full(shape, 2))
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
        _check_size("the action's one-hot encoding", int(counts.sum()), MAX_ACTION_VALUES)
        starts = np.ravel(space.start).tolist()
        return DiscreteActionSpec(shape=shape, dtype=dtype, counts=counts.tolist(), starts=starts)
    if isinstance(space, gym.spaces.Box) and dtype.startswith("float"):
        _check_size("the action", math.prod(shape), MAX_ACTION_VALUES)
        low, high = (
            tuple(float(x) if np.isfinite(x) else None for x in bound.flat)
            for bound in (space.low, space.high)
        )
        return ContinuousActionSpec(shape=shape, dtype=dtype, low=low, high=high)
    raise Ar4eError(
        f"the action space {space} is not supported; wrap the environment in gymnasium.wrappers."
        "TransformAction to offer Discrete, MultiDiscrete, MultiBinary or a Box of floats"
    )
