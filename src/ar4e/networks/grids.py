"""Networks for a symbolic grid, such as MiniGrid's view: a few integer codes for each cell."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e.errors import Ar4eError
from ar4e.networks.distributions import CategoricalDistribution
from ar4e.networks.layers import Linear, apply_layer_norm
from ar4e.networks.normalization import RunningMeanStd
from ar4e.spaces import SpaceSpec

CATEGORY_COUNT = 12  # of each channel; larger values share the last category
CELL_DIM, GRID_FEATURE_DIM = 8, 128
MIN_VARIANCE = 0.003  # limits how much a rare category is amplified
GRIDS_PER_UPDATE = 128  # of a batch, for the statistics
EFFECT_GAIN = (
    4.0  # the effects must be learned before the policy unlearns the rarely useful actions
)
MIN_EFFECT_PRIOR = 0.02  # an action with no effect, such as waiting, can still be learned


class GridEncoder(nn.Module):
    """One linear layer on each cell, and one on all cells and the rest of the vector part.

    A cell is given as its values and the one-hot encodings of their nearest integers. Standardizing
    those amplifies a rare object, such as a key, over the walls that fill most of the view.
    """

    offsets: Tensor
    hash_weights: Tensor

    def __init__(self, spaces: SpaceSpec) -> None:
        super().__init__()
        if (grid := spaces.grid) is None:
            raise Ar4eError(
                "network=grid needs an observation with one [height, width, channels] array of "
                f"codes and no image, but the environment has {spaces.describe()}"
            )
        self._span, self._channels = slice(grid.start, grid.stop), grid.channels
        self.has_other_fields = grid.size < spaces.vector_size
        code_dim = grid.channels * (CATEGORY_COUNT + 1)
        self.moments = RunningMeanStd((code_dim,))
        self.cell = Linear(code_dim, CELL_DIM)
        self._cells_dim = grid.cell_count * CELL_DIM
        self.dense = Linear(self._cells_dim + spaces.vector_size - grid.size, GRID_FEATURE_DIM)
        offsets = torch.arange(grid.channels) * CATEGORY_COUNT
        self.register_buffer("offsets", offsets, persistent=False)
        weights = torch.randint(1 << 30, (grid.size,), generator=torch.Generator().manual_seed(0))
        self.register_buffer("hash_weights", weights.double(), persistent=False)

    def update_normalization(self, vectors: Tensor) -> None:
        """Update the statistics of the cells from [B, size] vector parts."""
        sample = vectors[:: len(vectors) // GRIDS_PER_UPDATE | 1]
        self.moments.update(self._encode_cells(sample), len(vectors))

    def compute_hashes(self, vectors: Tensor) -> Tensor:
        """Map [..., size] vector parts to [...] numbers that are equal where the grids are.

        The sums are integers that float64 holds exactly, so the order of additions has no effect.
        """
        return vectors[..., self._span].round().double() @ self.hash_weights

    def forward(self, vectors: Tensor, standardized: Tensor | None) -> Tensor:
        """Encode [B, size] vector parts. `standardized` is their copy for the other fields."""
        # Standardizing the weights is cheaper than standardizing every cell.
        weight = self.cell.weight * (self.moments.variance + MIN_VARIANCE).rsqrt()
        bias = self.cell.bias - (weight * self.moments.mean).sum(1)
        x = F.linear(self._encode_cells(vectors), weight, bias).view(-1, self._cells_dim)
        if standardized is not None:
            others = standardized[:, : self._span.start], standardized[:, self._span.stop :]
            x = torch.cat([x, *others], 1)
        return apply_layer_norm(self.dense(x)).relu()

    def _encode_cells(self, vectors: Tensor) -> Tensor:
        cells = vectors[:, self._span].reshape(-1, self._channels)
        categories = cells.round().clamp_(0, CATEGORY_COUNT - 1).long()
        codes = F.pad(cells, (self._channels * CATEGORY_COUNT, 0))
        return codes.scatter_(1, categories + self.offsets, 1.0)


class ActionEffects(nn.Module):
    """Predicts whether each action changes the grid, as a prior for the policy's logits.

    A policy alone learns to avoid an action that seldom does anything, such as picking up, and then
    does not try it in the few states where it matters.

    Attributes:
        probe_weight: The probability mass that `add_probes` gives to an action with no effect.
    """

    offsets: Tensor
    probe_weight: Tensor

    def __init__(self, hidden_dim: int, distribution: CategoricalDistribution) -> None:
        super().__init__()
        self.output = Linear(hidden_dim, distribution.size, gain=0.01)
        self.register_buffer("offsets", distribution.offsets.clone(), persistent=False)
        self.register_buffer("probe_weight", torch.zeros(()), persistent=False)

    def compute_log_prior(self, hidden: Tensor) -> Tensor:
        """Return [..., actions] terms of the logits. The policy's loss does not train them."""
        return (self._compute_logits(hidden).detach().sigmoid() + MIN_EFFECT_PRIOR).log()

    def add_probes(self, log_probs: Tensor, hidden: Tensor) -> Tensor:
        """Return [..., actions] logits that also try the actions predicted to have no effect.

        The effects are learned from the actions that are taken, so a missed one would stay missed.
        """
        log_no_effect = F.logsigmoid(-self._compute_logits(hidden).detach())
        return log_probs.logaddexp(log_no_effect + self.probe_weight.log())

    def compute_loss(self, hidden: Tensor, actions: Tensor, is_changed: Tensor) -> Tensor:
        """Return the [...] cross-entropies of the [...] outcomes of [..., dimensions] actions."""
        logits = self._compute_logits(hidden).gather(-1, actions + self.offsets)
        targets = is_changed[..., None].expand_as(logits)
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(-1)

    def _compute_logits(self, hidden: Tensor) -> Tensor:
        return EFFECT_GAIN * self.output(hidden)
