"""Completed episodes and their coverage metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

STILL_FRACTION = 1 / 32  # of a cell: a shorter displacement counts as standing still
STEP_SIZE_QUANTILE = 0.9  # near the top speed, which depends little on the policy


@dataclass
class Episode:
    """An episode that has ended, for any reason.

    Attributes:
        env_index: The index of its environment.
        length: Its number of steps.
        episode_return: The sum of the environment's own rewards, never clipped or scaled.
        success: None if the environment has not reported a success flag.
        positions: [length + 1, 2] float32, for diagnostics only, less any step that reported no
            position; None if the environment has no position.
        end_step: The number of steps into the rollout at which it ended.
        is_scored: Whether it counts in success rates and logs. It does not if its length was
            limited to stagger the environments, if its engine failed, or if an explorer played it.
    """

    env_index: int
    length: int
    episode_return: float
    success: bool | None
    positions: np.ndarray | None
    end_step: int = 0
    is_scored: bool = True


def estimate_cell_size(paths: Iterable[np.ndarray]) -> float | None:
    """Choose a coverage cell size from the distance that the agent moves in one step.

    The result is a power of two, so that different episodes of one task usually give the same
    value. It is 1 on a unit grid, and a quantile makes it insensitive to rare teleports.

    Args:
        paths: The [L, 2] positions of each of several episodes.

    Returns:
        The cell size, or None if no position changed.
    """
    distances = np.concatenate([[], *(abs(np.diff(path, axis=0)).max(1) for path in paths)])
    if not distances.any():
        return None
    step_size = np.quantile(distances[distances > 0], STEP_SIZE_QUANTILE, method="lower")
    return float(2 ** np.floor(np.log2(step_size) + 0.01))  # the margin absorbs rounding errors


def compute_coverage_metrics(positions: np.ndarray, cell_size: float | None) -> dict[str, float]:
    """Measure how much of the plane one episode covered.

    Args:
        positions: [L, 2], with L of at least 2.
        cell_size: The side of a square cell, in the units of `positions`; None estimates it.

    Returns:
        `cells`, the number of cells visited; `revisit_share`, the fraction of steps in a cell
        that was left earlier; and `still_share`, the fraction of steps with almost no movement.
    """
    cell_size = cell_size or estimate_cell_size([positions]) or 1.0
    cells = np.floor(positions / cell_size) @ [1, 1j]
    _, first_steps, cell_indices = np.unique(cells, return_index=True, return_inverse=True)
    visit_indices = np.cumsum(np.r_[0, cells[1:] != cells[:-1]])
    is_revisit = visit_indices != visit_indices[first_steps[cell_indices]]
    is_still = np.hypot(*np.diff(positions, axis=0).T) < STILL_FRACTION * cell_size
    return {
        "cells": len(first_steps),
        "revisit_share": float(is_revisit[1:].mean()),
        "still_share": float(is_still.mean()),
    }
