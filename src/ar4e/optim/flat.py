"""Adam on one flat vector, so that averaging, clipping and stepping are one call each."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ar4e.distributed.communicator import Communicator
from ar4e.errors import Ar4eError
from ar4e.optim.buffers import FlatBuffers


class FlatOptimizer:
    """Trains one module, whose parameters become views of a flat vector.

    Workers average their gradients, and so take identical steps.

    Args:
        name: Names the module in errors and in `state_dict`.
        module: It may have no trainable parameters.
        learning_rate: An attribute, which may be changed between steps. It may be a scalar tensor.
        max_grad_norm: The gradient's norm is clipped to this.
        communicator: The workers that train copies of the module.
        epsilon: Adam's ε.

    Attributes:
        defers_check: Whether the owner calls `check_finite`. Otherwise each step does, before it
            changes any weight, and so waits for the device.
    """

    def __init__(
        self,
        name: str,
        module: nn.Module,
        learning_rate: float,
        max_grad_norm: float,
        communicator: Communicator | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        self.name, self.module, self.communicator = name, module, communicator or Communicator()
        self.learning_rate: float | Tensor = learning_rate
        self.max_grad_norm, self.epsilon, self.defers_check = max_grad_norm, epsilon, False
        self._parameters = {key: p for key, p in module.named_parameters() if p.requires_grad}
        self._weights = _flatten_parameters(self._parameters)
        self._gradient = torch.zeros_like(self._weights)
        self._gradient_views = dict(_split_like(self._gradient, self._parameters))
        self._checksum = self._weights.new_zeros(())  # of all losses and norms since the last check
        self._buffers = FlatBuffers(module)
        self._allocate_state()

    def _allocate_state(self) -> None:
        self._exp_avg, self._exp_avg_sq = (torch.zeros_like(self._weights) for _ in range(2))
        self._step_count = self._weights.new_zeros(())

    def backward_and_step(self, loss: Tensor | None) -> Tensor:
        """Take one step on `loss`, and return the gradient's norm before clipping.

        A `loss` of None contributes a zero gradient, as from a worker that has no samples.
        """
        if not self._parameters:
            return torch.zeros(())
        self._gradient.zero_()
        for key, parameter in self._parameters.items():
            if parameter.grad is not self._gradient_views[key]:  # as after `module.zero_grad()`
                parameter.grad = self._gradient_views[key]
        if loss is not None and loss.requires_grad:
            loss.backward()
        self._reduce_gradient()
        norm = self._gradient.dot(self._gradient).sqrt()
        self._checksum += norm if loss is None else norm + loss.detach().sum()
        if not self.defers_check:
            self.check_finite()
        self._gradient *= (self.max_grad_norm / norm.double()).clamp_(max=1)
        self._step()
        return norm

    def check_finite(self) -> None:
        """Raise an error if a loss or a gradient since the last call was NaN or infinite."""
        checksum = self._checksum.item()
        self._checksum.zero_()
        if not math.isfinite(checksum):
            raise Ar4eError(f"NaN or infinity in the {self.name}'s loss or its gradient")

    def sync_buffers(self) -> None:
        """Combine the workers' running statistics and counts. Call this once per rollout."""
        if self.communicator.world_size == 1:
            return
        statistics, increments = self._buffers.read_statistics(), self._buffers.read_increments()
        if len(statistics):
            self.communicator.all_reduce_mean(statistics)
        if len(increments):
            self.communicator.all_reduce_sum(increments)
        self._buffers.write(statistics, self._buffers.add_increments(increments))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the moments and the step count, as views, under `adam.NAME.`."""
        state = {f"adam.{self.name}.count": self._step_count}
        for kind, flat in (("mean", self._exp_avg), ("square", self._exp_avg_sq)):
            views = _split_like(flat, self._parameters)
            state |= {f"adam.{self.name}.{kind}.{key}": view for key, view in views}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the entries of `state` that belong to this optimizer, if there are any."""
        for key, view in self.state_dict().items():
            if key in state:
                view.copy_(state[key])

    def _reduce_gradient(self) -> None:
        self.communicator.all_reduce_mean(self._gradient)

    def _step(self) -> None:
        self._apply_gradient(self._weights, self._gradient, self.learning_rate)

    def _apply_gradient(
        self, weights: Tensor, gradient: Tensor, learning_rate: float | Tensor
    ) -> None:
        adam(
            [weights], [gradient], [self._exp_avg], [self._exp_avg_sq], [], [self._step_count],
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate,
            weight_decay=0.0, eps=self.epsilon, maximize=False,
        )  # fmt: skip


def _split_like(flat: Tensor, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    offset = 0
    for key, tensor in tensors.items():
        chunk = flat[offset : (offset := offset + tensor.numel())]
        yield key, chunk.as_strided(tensor.shape, tensor.stride())


def _flatten_parameters(parameters: Mapping[str, Tensor]) -> Tensor:
    if not parameters:
        return torch.zeros(0)
    flat = next(iter(parameters.values())).new_empty(sum(p.numel() for p in parameters.values()))
    for key, view in _split_like(flat, parameters):
        parameters[key].data = view.copy_(parameters[key].detach())
    return flat
