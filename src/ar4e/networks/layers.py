"""Layers that store float32 weights and compute in their input's precision."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e.networks.elu import elu_
from ar4e.networks.normalization import PatchMoments

PATCH_SIZE, PATCH_CHANNELS = 7, 32


class Linear(nn.Linear):
    """A linear layer with orthogonal weights of the given `gain` and zero biases."""

    def __init__(self, input_dim: int, output_dim: int, gain: float = 2**0.5) -> None:
        super().__init__(input_dim, output_dim)
        nn.init.orthogonal_(self.weight, gain)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if (weight := self.weight).dtype == x.dtype:
            return F.linear(x, weight, self.bias)
        return F.linear(x, weight.to(x.dtype), self.bias.to(x.dtype))


def apply_layer_norm(x: Tensor) -> Tensor:
    """Normalize the last axis, with no learned scale."""
    return F.layer_norm(x, x.shape[-1:])


def make_mlp(input_dim: int, hidden_dim: int, output_dim: int, gain: float = 1.0) -> nn.Sequential:
    """Return two linear layers with a ReLU between them. `gain` is that of the second."""
    return nn.Sequential(
        Linear(input_dim, hidden_dim), nn.ReLU(inplace=True), Linear(hidden_dim, output_dim, gain)
    )


class ConvEncoder(nn.Module):
    """Four 3×3 stride-2 convolutions, from [B, H, W, C] to [B, feature_dim]."""

    def __init__(self, shape: tuple[int, int, int], network: str) -> None:
        super().__init__()
        height, width, channels = shape
        filters = (32, 32, 32, 32) if network == "poster" else (16, 32, 32, 32)
        self.activation = elu_ if network == "poster" else torch.relu_
        self.feature_dim = math.ceil(height / 16) * math.ceil(width / 16) * filters[-1]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in zip((channels, *filters), filters, strict=False):
            weight = nn.init.orthogonal_(torch.empty(outputs, inputs, 3, 3), 2**0.5)
            self.weights.append(weight.contiguous(memory_format=torch.channels_last))
            self.biases.append(torch.zeros(outputs))

    def forward(self, images: Tensor) -> Tensor:
        x = images.permute(0, 3, 1, 2)
        for weight, bias in zip(self.weights.parameters(), self.biases.parameters(), strict=True):
            x = self.activation(F.conv2d(x, weight.to(x.dtype), bias.to(x.dtype), 2, 1))
        return x.permute(0, 2, 3, 1).flatten(1)


class PatchEncoder(nn.Module):
    """A linear layer on each 7×7 patch and one on each 2×2 block of patches, from [B, H, W, C].

    These are convolutions that do not overlap, so each is one matrix product. Together they have a
    quarter of the multiplications of `ConvEncoder`.
    """

    row_order: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        height, width, channels = shape
        rows, columns = (math.ceil(side / (2 * PATCH_SIZE)) for side in (height, width))
        self._padding = 0, 0, 0, -width % (2 * PATCH_SIZE), 0, -height % (2 * PATCH_SIZE)
        self.patch_count, self.feature_dim = 4 * rows * columns, rows * columns * PATCH_CHANNELS
        self.patch = Linear(PATCH_SIZE**2 * channels, PATCH_CHANNELS)
        self.block = Linear(4 * PATCH_CHANNELS, PATCH_CHANNELS)
        # The rows of each patch become adjacent, and the patches of each block.
        order = torch.arange(self.patch_count * PATCH_SIZE).view(rows, 2, PATCH_SIZE, columns, 2)
        self.register_buffer("row_order", order.permute(0, 3, 1, 4, 2).flatten(), persistent=False)

    def arrange_patches(self, images: Tensor) -> Tensor:
        """Reorder [B, H, W, C] pixels as [B, patches, values], repeating the edges to fit."""
        if any(self._padding):
            images = F.pad(images[:, None], self._padding, "replicate")[:, 0]
        rows = images.reshape(-1, len(self.row_order), self.patch.in_features // PATCH_SIZE)
        patches = rows.index_select(1, self.row_order)
        return patches.view(-1, self.patch_count, self.patch.in_features)

    def encode_bytes(self, images: Tensor, moments: PatchMoments, dtype: torch.dtype) -> Tensor:
        """Standardize and encode [B, H, W, C] bytes, which are cheaper to reorder than floats."""
        patches = self.arrange_patches(images)
        if dtype != torch.float32:  # the subtraction below would lose the contrast
            return self._encode_blocks(self.patch(moments(patches, dtype)))
        # Standardizing the first layer's outputs is equivalent, and they are fewer than the pixels.
        weight, scale = self.patch.weight, moments.compute_scale()
        bias = self.patch.bias - moments.mean * scale * weight.sum(1)
        return self._encode_blocks(bias.addcmul(F.linear(patches.float(), weight), scale))

    def forward(self, images: Tensor) -> Tensor:
        return self._encode_blocks(self.patch(self.arrange_patches(images)))

    def _encode_blocks(self, x: Tensor) -> Tensor:
        x = self.block(x.relu_().view(-1, self.block.in_features))
        return x.relu_().view(-1, self.feature_dim)


class MaskedLSTM(nn.LSTM):
    """An LSTM whose state, [N, 2, hidden_dim], is zeroed where an episode starts."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__(input_dim, hidden_dim)
        input_weight, recurrent_weight, *biases = self.parameters()
        nn.init.orthogonal_(input_weight, 2.0)
        nn.init.orthogonal_(recurrent_weight)
        for bias in biases:
            nn.init.zeros_(bias)

    def step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the next state for [N, input_dim] inputs."""
        weights = [weight.to(x.dtype) for weight in self.parameters()]
        hidden, cell = torch.lstm_cell(x, state.to(x.dtype).unbind(1), *weights)
        return hidden, torch.stack([hidden, cell], 1)

    def unroll(self, x: Tensor, state: Tensor, ended: Tensor) -> Tensor:
        """Return the outputs for [T, N, input_dim], with one fused call between episode ends."""
        if not x.is_cpu:  # finding the ends would wait for the device, and vary the shapes
            outputs = []
            for row, row_ended in zip(x, ended, strict=True):
                output, state = self.step(row, state)
                outputs.append(output)
                state = state.masked_fill(row_ended[:, None, None], 0)
            return torch.stack(outputs)
        weights = [weight.to(x.dtype) for weight in self.parameters()]
        hidden, cell = state.to(x.dtype).transpose(0, 1).contiguous().chunk(2)
        stops = [*(ended[:-1].any(1).nonzero()[:, 0] + 1).tolist(), len(x)]
        outputs = []
        for segment, stop in zip(x.tensor_split(stops[:-1]), stops, strict=True):
            output, hidden, cell = torch.lstm(
                segment, (hidden, cell), weights, True, 1, 0.0, True, False, False
            )
            outputs.append(output)
            not_done = ~ended[stop - 1, :, None]
            hidden, cell = hidden * not_done, cell * not_done
        return torch.cat(outputs)
