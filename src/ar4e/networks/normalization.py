"""Running statistics. They change only in training mode."""

import torch
from torch import Tensor, nn

FEATURE_HORIZON = 3000  # steps; the features drift as they are trained
MIN_RELATIVE_VARIANCE = 1 / 16  # of the mean over the patches; limits a static patch's gain
VALUE_SCALE = 0.2  # of the value head's output, whose update noise would exceed a small bonus
VALUE_OFFSET_RATE = 0.7  # the fraction of a batch's mean error that the offset absorbs


class RunningMeanStd(nn.Module):
    """A running mean and variance over the first axis, weighted to the last `horizon` samples."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...] = (), horizon: float = 1e7) -> None:
        super().__init__()
        self.horizon = horizon
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.zeros(()))

    @torch.no_grad()
    def update(self, samples: Tensor, weight: int | None = None) -> None:
        """Add a [B, *shape] batch, which counts as `weight` samples if that is given."""
        weight = weight or len(samples)
        if not (weight and self.training):
            return
        samples = samples.float()
        mean = samples[0] + (samples - samples[0]).mean(0)  # exact for constant inputs
        variance = (samples - mean).square_().mean(0)
        self.count.add_(weight).clamp_(max=max(self.horizon, weight))
        self._merge(mean, variance, weight / self.count)

    @torch.no_grad()
    def update_where(self, samples: Tensor, mask: Tensor) -> None:
        """Add the scalars in `samples` for which `mask` is set, with no shape depending on it."""
        if not self.training:
            return
        samples, mask = samples.flatten().float(), mask.flatten()
        weight, first = mask.sum(), samples.gather(0, mask.byte().argmax(0, keepdim=True))[0]
        first, divisor = first.where(weight > 0, 0), weight.clamp(min=1)
        mean = first + (samples - first).where(mask, 0).sum() / divisor
        variance = (samples - mean).where(mask, 0).square_().sum() / divisor
        self.count.copy_((self.count + weight).clamp(max=self.horizon).maximum(weight))
        self._merge(mean, variance, weight / self.count.clamp(min=1))

    def compute_scale(self) -> Tensor:
        """Return the inverse of the standard deviation, or 1 where that is 0."""
        return self.variance.rsqrt().nan_to_num_(posinf=1)

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Standardize a copy of `x`. Inputs with zero variance are not scaled."""
        centered = x - self.mean if x.dtype == dtype else x.to(dtype).sub_(self.mean)
        return centered.mul_(self.compute_scale())

    def _merge(self, mean: Tensor, variance: Tensor, rate: Tensor) -> None:
        shift = mean - self.mean
        self.variance.lerp_(variance, rate).add_(rate * (1 - rate) * shift.square())
        self.mean.add_(rate * shift)


class PatchMoments(RunningMeanStd):
    """A mean and a variance for each patch of an image, of shape [patches, 1].

    With one variance for the whole image, a region of high contrast would drown out the others.
    """

    def compute_scale(self) -> Tensor:
        variance = self.variance + MIN_RELATIVE_VARIANCE * self.variance.mean()
        return variance.rsqrt().nan_to_num_(posinf=1)


class MeanCentering(nn.Module):
    """Running means of the policy's features and values, so that its network carries no constant.

    A non-negative bonus gives every state nearly the same value. A network that must output that
    constant does so by ignoring its input, and can then no longer distinguish states.
    """

    value_offset: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.moments = RunningMeanStd((feature_dim,), FEATURE_HORIZON)
        self.register_buffer("value_offset", torch.zeros(()))

    def center_features(self, features: Tensor) -> Tensor:
        """Subtract the running mean from [B, feature_dim], then update it in training mode."""
        centered = features - self.moments.mean.to(features.dtype)
        if not self.training:
            return centered
        self.moments.update(features)
        # A shift common to the batch would only be subtracted again, so it gets no gradient.
        mean = features.mean(0)
        return centered - (mean - mean.detach())

    def shift_value(self, output: Tensor) -> Tensor:
        """Turn the value head's output into a value."""
        return VALUE_SCALE * output + self.value_offset

    def update_value_offset(self, value_errors: Tensor) -> None:
        """Move the offset towards the returns. `value_errors` are returns minus values."""
        if self.training:
            self.value_offset += VALUE_OFFSET_RATE * value_errors.detach().mean()
