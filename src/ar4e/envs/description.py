"""A checked environment, in a form that any process can make it from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ar4e.spaces import SpaceSpec


@dataclass(frozen=True)
class SuccessRule:
    """Where an environment reports success.

    Attributes:
        keys: The keys to look for in `info`, or else in a `Dict` observation.
        any_step: Whether success at any step counts, and not only at the last one that reports it.
        is_required: Whether it is an error if the first complete episode has none of the keys.
    """

    keys: tuple[str, ...] = ("is_success", "success")
    any_step: bool = False
    is_required: bool = False


@dataclass(frozen=True)
class MapLayout:
    """What maps and coverage metrics need besides positions. No network ever receives it.

    Attributes:
        cell_size: The side of a coverage cell, in the units of a position; None if unknown.
        walls: Segments as (x1, y1, x2, y2); empty if unknown or different in each episode.
        goal: The goal's position, if it is known and fixed.
    """

    cell_size: float | None = None
    walls: list[tuple[float, float, float, float]] = field(default_factory=list)
    goal: tuple[float, float] | None = None


@dataclass(frozen=True)
class EnvDescription:
    """An environment and what is known about it before any step.

    Attributes:
        make: Makes a `gymnasium.Env`; or, given `num_envs`, a `VectorEnv` if `is_vectorized`.
        spaces: The layout of one environment's observations and actions.
        time_limit: The maximum length of an episode, if it is known.
        is_vectorized: Whether `make` takes `num_envs`.
        takes_render_mode: Whether `make` takes `render_mode`.
        success: Where the environment reports success.
        position_key: The key of the position in `info` or in a `Dict` observation, if any. It is
            an error if the first complete episode never has it.
        map_layout: Scale and walls for the positions.
        notes: Lines that say how the environment is set up. A run prints and records them.
        input_files: Files that a run directory stores, so that it can make the environment alone.
        bytes_per_env: The memory that each instance is known to need outside this process.
    """

    make: Callable[..., Any]
    spaces: SpaceSpec
    time_limit: int | None = None
    is_vectorized: bool = False
    takes_render_mode: bool = False
    success: SuccessRule = field(default_factory=SuccessRule)
    position_key: str | None = None
    map_layout: MapLayout = field(default_factory=MapLayout)
    notes: tuple[str, ...] = ()
    input_files: dict[str, bytes] = field(default_factory=dict)
    bytes_per_env: int = 0
