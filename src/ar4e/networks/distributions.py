"""All that differs between discrete and continuous actions.

Inside ar4e an action is a row: one index from 0 for each discrete dimension, or one number for
each control, with its bounds at ±1. `logits` are a policy's outputs; for controls they are the
means followed by the log standard deviations.

These are not `torch.distributions`, which cannot reuse a noise sample and which validate their
arguments on every call.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ar4e import losses
from ar4e.spaces import ContinuousActionSpec, DiscreteActionSpec

# A range this wide, such as ±3.4e38, stands for "unbounded" and says nothing about the scale.
MAX_ACTION_RANGE = 1e9
UNIT_GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2


class CategoricalDistribution(nn.Module):
    """Independent categorical variables. `size` is the length of their joined one-hot codes."""

    starts: Tensor
    counts: Tensor
    offsets: Tensor  # of each variable's logits

    def __init__(self, spec: DiscreteActionSpec) -> None:
        super().__init__()
        self.spec, self.size = spec, sum(spec.counts)
        self.register_buffer("starts", torch.tensor(spec.starts), persistent=False)
        self.register_buffer("counts", torch.tensor(spec.counts), persistent=False)
        self.register_buffer("offsets", self.counts.cumsum(0) - self.counts, persistent=False)

    def _map_parts(self, function: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
        """Apply `function` to each variable's logits, and join the results along the last axis."""
        if len(self.spec.counts) == 1:  # the usual case, in a third of the operations
            return function(logits)
        return torch.cat([function(x) for x in logits.split_with_sizes(self.spec.counts, -1)], -1)

    def compute_log_softmax(self, logits: Tensor) -> Tensor:
        """Return the log-probabilities of each variable's values, which are logits too."""
        return self._map_parts(lambda part: part.log_softmax(-1), logits)

    def compute_logits(self, outputs: Tensor) -> Tensor:
        return outputs

    def mode(self, logits: Tensor) -> Tensor:
        return self._map_parts(lambda part: part.argmax(-1, keepdim=True), logits)

    def sample_noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw Gumbel noise: the largest of the noisy logits is a sample from their softmax."""
        draws = torch.empty(*shape, self.size, device=self.starts.device)
        return -draws.exponential_(generator=generator).log_()

    def sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        return self.mode(logits + noise)

    def log_prob(self, logits: Tensor, actions: Tensor) -> Tensor:
        return self.compute_log_softmax(logits).gather(-1, actions + self.offsets).sum(-1)

    def entropy(self, logits: Tensor) -> Tensor:
        log_probs = self.compute_log_softmax(logits)
        return -(log_probs.exp() * log_probs).sum(-1)

    def limit_entropy_scale(self, scale: Tensor, entropies: Tensor) -> Tensor:
        """Return `scale`, since this entropy is bounded."""
        return scale

    def compute_inverse_loss(self, predicted: Tensor, actions: Tensor) -> Tensor:
        pairs = zip(
            predicted.split_with_sizes(self.spec.counts, -1), actions.unbind(-1), strict=True
        )
        return torch.stack([losses.inverse(*pair) for pair in pairs]).sum(0)

    def encode(self, actions: Tensor) -> Tensor:
        codes = actions.new_zeros(*actions.shape[:-1], self.size, dtype=torch.float32)
        return codes.scatter_(-1, actions + self.offsets, 1.0)

    def sample_negative(self, actions: Tensor) -> Tensor:
        """Draw the triplet's ā: each dimension takes one of its other values, uniformly."""
        shift = 1 + (torch.rand_like(actions, dtype=torch.float32) * (self.counts - 1)).long()
        return (actions + shift) % self.counts

    def to_env(self, actions: Tensor) -> Tensor:
        return (actions + self.starts).reshape((-1, *self.spec.shape))

    def from_env(self, actions: Tensor) -> Tensor:
        return actions.reshape(-1, len(self.starts)).long() - self.starts


class DiagonalGaussianDistribution(nn.Module):
    """A diagonal Gaussian with learned standard deviations. `to_env` clips to the bounds."""

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor

    def __init__(self, spec: ContinuousActionSpec) -> None:
        super().__init__()
        self.spec, self.size = spec, len(spec.low)
        self.log_std = nn.Parameter(torch.zeros(self.size))
        low = _round_bounds_inwards(spec.low, -np.inf)
        high = _round_bounds_inwards(spec.high, np.inf)
        is_bounded = (high - low < MAX_ACTION_RANGE) & (high > low)
        center = ((high + low) / 2).where(is_bounded, 0)
        radius = ((high - low) / 2).where(is_bounded, 1)
        for name, value in {"low": low, "high": high, "center": center, "radius": radius}.items():
            self.register_buffer(name, value, persistent=False)

    def compute_logits(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, self.log_std.expand_as(outputs)], -1)

    def mode(self, logits: Tensor) -> Tensor:
        return logits[..., : self.size]

    def sample_noise(self, *shape: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randn(*shape, self.size, device=self.low.device, generator=generator)

    def sample(self, logits: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = logits.chunk(2, -1)
        return mean + log_std.exp() * noise

    def log_prob(self, logits: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = logits.chunk(2, -1)
        distance = ((actions - mean) / log_std.exp()).square()
        return -(distance / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self, logits: Tensor) -> Tensor:
        return (logits[..., self.size :] + UNIT_GAUSSIAN_ENTROPY).sum(-1)

    def limit_entropy_scale(self, scale: Tensor, entropies: Tensor) -> Tensor:
        """Return the scale of an entropy bonus for each control, or 0 above the initial entropy.

        Wider noise is only clipped, so nothing would oppose its growth.
        """
        return scale * (entropies < self.size * UNIT_GAUSSIAN_ENTROPY) / self.size

    def compute_inverse_loss(self, predicted: Tensor, actions: Tensor) -> Tensor:
        return losses.regression(predicted, self.encode(actions))

    def encode(self, actions: Tensor) -> Tensor:
        """Return the action as the environment received it, after clipping."""
        return self.from_env(self.to_env(actions)).view_as(actions)

    def sample_negative(self, actions: Tensor) -> Tensor:
        """Draw the triplet's ā: each control shifts cyclically by ¼ to ¾ of its range."""
        return (self.encode(actions) + 1.5 + torch.rand_like(actions)) % 2 - 1

    def to_env(self, actions: Tensor) -> Tensor:
        scaled = (self.center + self.radius * actions).clamp(self.low, self.high)
        return scaled.reshape((-1, *self.spec.shape))

    def from_env(self, actions: Tensor) -> Tensor:
        return (actions.reshape(-1, self.size).float() - self.center) / self.radius


Distribution = CategoricalDistribution | DiagonalGaussianDistribution


def make_distribution(spec: DiscreteActionSpec | ContinuousActionSpec) -> Distribution:
    """Return the distribution for an action space."""
    if isinstance(spec, DiscreteActionSpec):
        return CategoricalDistribution(spec)
    return DiagonalGaussianDistribution(spec)


def _round_bounds_inwards(bounds: tuple[float | None, ...], unbounded: float) -> Tensor:
    """Return float32 bounds that lie within the float64 ones, so a clipped action does too."""
    exact = torch.tensor([unbounded if x is None else x for x in bounds], dtype=torch.float64)
    rounded = exact.float()
    is_outside = rounded > exact if unbounded > 0 else rounded < exact
    return rounded.nextafter(torch.tensor(-unbounded)).where(is_outside, rounded)
