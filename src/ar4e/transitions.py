"""Segments of experience, time first, as bonuses and learners receive them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Preprocessed observations: "image0", "image1", ... as [..., H, W, C], and "vector" as [..., size].
Observations = dict[str, Tensor]


def index_observations(observations: Observations, index: Any) -> Observations:
    """Apply one index to the leading axes of every tensor."""
    return {name: tensor[index] for name, tensor in observations.items()}


def flatten_time(observations: Observations) -> Observations:
    """Reshape [T, N, ...] to [T·N, ...]."""
    return {name: tensor.flatten(0, 1) for name, tensor in observations.items()}


@dataclass
class Transitions:
    """T steps of N agents. Where `ended[t]`, observation t + 1 starts the next episode.

    Attributes:
        observations: [T + 1, N, ...] for each observation part.
        actions: [T, N, action dimensions]: indices from 0, or controls with their bounds at ±1.
        ended: [T, N] bool.
    """

    observations: Observations
    actions: Tensor
    ended: Tensor

    @property
    def valid(self) -> Tensor:
        """[T, N] bool: whether observations t and t + 1 belong to one episode."""
        return ~self.ended

    def mean(self, per_step: Tensor) -> Tensor:
        """Average [T, N] values over the valid steps. The others get no gradient."""
        valid = self.valid
        return per_step.where(valid, 0).sum() / valid.sum().clamp(min=1)

    def slice_time(self, start: int, stop: int) -> Transitions:
        """Return steps `start` to `stop - 1`, as views."""
        observations = index_observations(self.observations, slice(start, stop + 1))
        return Transitions(observations, self.actions[start:stop], self.ended[start:stop])


def make_transition(
    observations: Observations, actions: Tensor, next_observations: Observations, ended: Tensor
) -> Transitions:
    """Return one step, T = 1, from arguments that have no time axis."""
    stacked = {name: torch.stack([x, next_observations[name]]) for name, x in observations.items()}
    return Transitions(stacked, actions[None], ended[None])


def concatenate_transitions(segments: Sequence[Transitions]) -> Transitions:
    """Join consecutive segments along time."""
    observations = {
        name: torch.cat([first[:1], *(segment.observations[name][1:] for segment in segments)])
        for name, first in segments[0].observations.items()
    }
    actions, ended = [s.actions for s in segments], [s.ended for s in segments]
    return Transitions(observations, torch.cat(actions), torch.cat(ended))
