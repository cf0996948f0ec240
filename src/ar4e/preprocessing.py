"""Conversion between an environment's arrays and the tensors that the networks use."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ar4e.errors import Ar4eError
from ar4e.spaces import ContinuousActionSpec, DiscreteActionSpec, ObservationField, SpaceSpec
from ar4e.transitions import Observations


def stack_observations(spaces: SpaceSpec, observations: Sequence[Any]) -> list[Tensor]:
    """Copy B single observations into one checked [B, *shape] tensor for each field."""
    return [_stack_field(field, observations) for field in spaces.fields]


class ObservationBuffer:
    """Preprocesses single observations, reusing one preallocated batch for each image."""

    def __init__(self, spaces: SpaceSpec) -> None:
        self._spaces = spaces
        self._images: dict[int, tuple[list[np.ndarray], Tensor]] = {}  # each row, and the batch

    def preprocess(self, observations: Sequence[Any]) -> Observations:
        """Return the [B, ...] inputs for B observations. The next call may overwrite them."""
        batches = [
            self._stack_image(index, field, observations)
            if field.kind == "image" and field.dtype == "uint8"
            else _stack_field(field, observations)
            for index, field in enumerate(self._spaces.fields)
        ]
        return preprocess_observations(self._spaces, batches)

    def _stack_image(
        self, index: int, field: ObservationField, observations: Sequence[Any]
    ) -> Tensor:
        rows, batch = self._images.get(index, ([], None))
        if batch is not None and len(rows) == len(observations):
            values = map(field.extract_value, observations) if field.keys else observations
            shape, dtype = field.shape, rows[0].dtype
            for row, value in zip(rows, values, strict=True):
                # The assignment would broadcast or cast anything else without a check.
                if type(value) is not np.ndarray or value.shape != shape or value.dtype != dtype:
                    break
                row[...] = value
            else:
                return batch
        batch = _stack_field(field, observations)
        self._images[index] = list(batch.numpy()), batch
        return batch


def _stack_field(field: ObservationField, observations: Sequence[Any]) -> Tensor:
    values = list(map(field.extract_value, observations)) if field.keys else observations
    try:
        # np.stack preserves an image's memory layout; np.array is faster on small arrays.
        batch = np.stack(values) if field.kind == "image" else np.array(values)
    except ValueError:  # the shapes differ
        for value in values:
            _check_shape(field, _convert_to_array(field, value).shape)
        raise
    return convert_to_tensor(field, batch, 1)


def convert_to_tensor(field: ObservationField, batch: Any, batch_axes: int) -> Tensor:
    """Check a batch of one field against its space, and convert it to the field's dtype.

    The bounds of a `Box` are not checked: many environments exceed them, which is harmless.

    Args:
        field: The field.
        batch: An array or a tensor, with `batch_axes` axes before the field's own.
        batch_axes: The number of leading axes.

    Returns:
        A tensor that may share memory with `batch`.

    Raises:
        Ar4eError: If the shape is wrong, or a value is not finite, is outside a discrete space or
            would be changed by the conversion to an integer dtype.
    """
    if type(batch) is not np.ndarray and not isinstance(batch, Tensor):
        batch = _convert_to_array(field, batch)
    _check_shape(field, batch.shape[batch_axes:])
    if not isinstance(batch, np.ndarray):
        converted = batch.detach().to(getattr(torch, field.dtype))
        _check_values(field, batch, converted, torch)
        return converted
    if batch.dtype.kind not in "biuf":
        raise Ar4eError(f"{field.input_name} should be numeric, but has the dtype {batch.dtype}")
    array = batch
    if batch.dtype != field.dtype or not batch.flags.writeable or min(batch.strides) < 0:
        with np.errstate(invalid="ignore", over="ignore"):  # `_check_values` reports both
            array = batch.astype(field.dtype)
    _check_values(field, batch, array, np)
    return torch.from_numpy(array)


def _convert_to_array(field: ObservationField, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise Ar4eError(
            f"{field.input_name} is a {type(value).__name__} of unequal parts, but its space says "
            f"an array of shape {field.shape}"
        ) from None


def _check_shape(field: ObservationField, shape: Sequence[int]) -> None:
    if shape != field.shape:
        raise Ar4eError(
            f"{field.input_name} has the shape {tuple(shape)}, but its space says {field.shape}"
        )


def _check_values(field: ObservationField, original: Any, converted: Any, library: Any) -> None:
    """Check two arrays or two tensors; `library` is their module, NumPy or PyTorch."""
    if field.dtype == "float32":
        if not library.isfinite(converted).all():
            raise Ar4eError(f"NaN or infinity in the environment's observation ({field.name})")
        return
    if original.dtype != converted.dtype and (is_changed := original != converted).any():
        raise Ar4eError(
            f"{field.input_name} is {str(original.dtype).removeprefix('torch.')} with the value "
            f"{original[is_changed][0].item():g}, but its space says {field.dtype}"
        )
    if field.kind == "discrete" and (
        field.start <= converted.min() and converted.max() < field.start + field.categories
    ):
        return
    if field.categories:
        starts, counts = field.starts or (field.start,), field.counts or (field.categories,)
        offsets = converted.reshape(-1, len(starts)) - library.asarray(
            starts, device=converted.device
        )
        is_outside = (offsets < 0) | (offsets >= library.asarray(counts, device=converted.device))
        if is_outside.any():
            row, column = library.argwhere(is_outside)[0].tolist()
            start, element = starts[column], f"[{column}]" if field.shape else ""
            raise Ar4eError(
                f"{field.input_name}{element} is {int(offsets[row, column]) + start}, but its "
                f"space says {start} to {start + counts[column] - 1}"
            )


def preprocess_observations(spaces: SpaceSpec, batches: Sequence[Tensor]) -> Observations:
    """Convert one [B, *shape] tensor for each field to the networks' inputs.

    This is part of the exported ONNX graph, so no branch depends on a tensor's values.

    Returns:
        "image0", "image1", ... as pooled [B, H, W, C] tensors, and the other fields concatenated
        as the float32 [B, size] "vector". They may share memory with `batches`.
    """
    observations: Observations = {}
    vectors = []
    for field, batch in zip(spaces.fields, batches, strict=True):
        if field.kind == "image":
            observations[f"image{len(observations)}"] = _preprocess_image(field, batch)
        elif field.categories:
            vectors.append(_encode_one_hot(field, batch))
        else:
            vectors.append((batch if batch.ndim == 2 else batch[..., None].flatten(1)).float())
    if vectors:
        observations["vector"] = vectors[0] if len(vectors) == 1 else torch.cat(vectors, 1)
    return observations


def _encode_one_hot(field: ObservationField, batch: Tensor) -> Tensor:
    """Return the concatenated one-hot encodings of the elements, with no loop over them."""
    indices = batch.unsqueeze(-1)
    if field.counts:
        offsets = np.cumsum(field.counts) - field.counts - np.array(field.starts)
        indices = indices.flatten(1) + torch.tensor(offsets.tolist(), device=batch.device)
    elif field.start:
        indices = indices - field.start
    encodings = batch.new_zeros((batch.shape[0], field.categories), dtype=torch.float32)
    return encodings.scatter_(1, indices, 1.0)


def _preprocess_image(field: ObservationField, batch: Tensor) -> Tensor:
    if len(field.shape) > 2 and not field.channels_first:
        batch = batch.movedim(-1, -3)
    if len(field.shape) != 3:
        batch = batch.reshape(-1, field.channels, *field.image_size)
    kernel_height, kernel_width = field.pooling
    if (area := kernel_height * kernel_width) > 1:
        height, width, _ = field.pooled_shape
        # Summing rows first never makes a float copy of the full-size image.
        cropped = batch[:, :, : height * kernel_height, : width * kernel_width]
        row_sums = _sum_as_float(cropped.unflatten(2, (height, kernel_height)).unbind(3))
        batch = _sum_as_float(row_sums.unflatten(3, (width, kernel_width)).unbind(4)) / area
        if field.dtype == "uint8":
            # Means of bytes are multiples of 1 / area. The offset moves them off the rounding
            # boundary, so that every runtime rounds them alike.
            batch = (batch + (0.5 + 0.25 / area)).floor().byte()
    return batch.permute(0, 2, 3, 1)


def _sum_as_float(terms: Sequence[Tensor]) -> Tensor:
    total = terms[0].to(torch.float32, copy=True)
    for term in terms[1:]:
        total += term
    return total


def convert_to_action_batch(
    spec: DiscreteActionSpec | ContinuousActionSpec, actions: Tensor
) -> np.ndarray:
    """Copy [N, *shape] actions in the environment's units to an array of members of its space."""
    batch = actions.cpu().numpy()
    if isinstance(spec, ContinuousActionSpec) and spec.dtype != "float32":
        # The policy clips in float32, which can miss float64 bounds and overflow float16.
        batch = batch.clip(*_get_action_bounds(spec))
    return batch.astype(spec.dtype)


@functools.lru_cache(maxsize=8)
def _get_action_bounds(spec: ContinuousActionSpec) -> tuple[np.ndarray, np.ndarray]:
    limit = float(np.finfo(spec.dtype).max)
    low = [-limit if bound is None else bound for bound in spec.low]
    high = [limit if bound is None else bound for bound in spec.high]
    return np.reshape(low, spec.shape), np.reshape(high, spec.shape)


def convert_to_env_actions(
    spec: DiscreteActionSpec | ContinuousActionSpec, actions: Tensor
) -> list[Any]:
    """Split [N, *shape] actions in the environment's units into N members of its action space."""
    if spec.shape:
        return list(convert_to_action_batch(spec, actions))
    if isinstance(spec, DiscreteActionSpec):
        return actions.tolist()
    return [np.asarray(action) for action in convert_to_action_batch(spec, actions)]
