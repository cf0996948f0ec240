"""Combining a module's buffers across workers."""

import torch
from torch import Tensor, nn


class FlatBuffers:
    """Reads and writes a module's persistent buffers as two vectors, whatever their dtypes.

    Floating-point buffers are statistics, which workers average. The others are counts or flags,
    whose increments workers sum.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._names = module.state_dict().keys()
        self._synchronized_counts = self.read_counts()

    def read_statistics(self) -> Tensor:
        """Return the floating-point buffers as one vector."""
        return _concatenate(self._list_buffers(is_float=True), torch.float64)

    def read_counts(self) -> Tensor:
        """Return the other buffers as one int64 vector."""
        return _concatenate(self._list_buffers(is_float=False), torch.int64)

    def read_increments(self) -> Tensor:
        """Return the change of the counts since the last `write`."""
        return self.read_counts() - self._synchronized_counts

    def add_increments(self, increments: Tensor) -> Tensor:
        """Return the counts of the last `write` plus `increments`."""
        return self._synchronized_counts + increments

    def write(self, statistics: Tensor, counts: Tensor) -> None:
        """Overwrite the buffers."""
        self._synchronized_counts = counts.to(self._synchronized_counts.device, copy=True)
        for vector, is_float in ((statistics, True), (counts, False)):
            buffers = self._list_buffers(is_float)
            for buffer, values in zip(
                buffers, vector.split([b.numel() for b in buffers]) if buffers else (), strict=True
            ):
                buffer.copy_(values.view(buffer.shape))

    def _list_buffers(self, is_float: bool) -> list[Tensor]:
        # Looked up on each call, because a module may assign a new tensor to a buffer.
        return [
            buffer.detach()
            for name, buffer in self._module.named_buffers()
            if name in self._names and buffer.is_floating_point() == is_float
        ]


def _concatenate(tensors: list[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.cat([t.flatten().to(dtype) for t in tensors] or [torch.zeros(0, dtype=dtype)])
