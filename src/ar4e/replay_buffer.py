"""A ring buffer of recent steps, in order for each environment."""

import torch
from torch import Tensor

from ar4e.graphs import copy_to_device


class ReplayBuffer:
    """Named columns of [time, environment, ...]. The first `add` allocates them.

    A time index counts the rows ever added for one environment. The column `ended` marks the last
    row of each episode. Each column stays on the device that it came from. Writes are addressed by
    the host and samples are drawn on the device of `ended`, so neither waits for the other.

    Args:
        capacity: The number of rows over all environments.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.depth = capacity, 0
        self.columns: dict[str, Tensor] = {}
        self.end_index = torch.zeros(0, dtype=torch.long)  # [N], one past the newest row
        self._bounds = torch.zeros(0, 2, dtype=torch.long)  # both indices, on the device

    @property
    def start_index(self) -> Tensor:
        """[N], the time index of each environment's oldest row."""
        return (self.end_index - self.depth).clamp(min=0)

    def add(
        self,
        columns: dict[str, Tensor],
        truncated: Tensor | None = None,
        final_rows: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """Append T rows for each of N environments.

        Args:
            columns: [T, N, ...] each.
            truncated: [T, N] bool on the host, the steps that are followed by one of `final_rows`.
            final_rows: [K, ...] each, in the row-major order of `truncated`.

        Returns:
            [T, N] on the host, the time index of each step's last row.
        """
        step_count, env_count = shape = columns["ended"].shape
        if not self.columns:
            self.depth = max(2, self.capacity // env_count)
            self.columns = {k: c.new_empty(self.depth, *c.shape[1:]) for k, c in columns.items()}
            self.end_index = torch.zeros(env_count, dtype=torch.long)
            self._bounds = columns["ended"].new_zeros(env_count, 2, dtype=torch.long)
        extra_rows = torch.zeros(shape, dtype=torch.long) if truncated is None else truncated.long()
        last_indices = self.end_index + (1 + extra_rows).cumsum(0) - 1
        self.end_index = last_indices[-1] + 1
        self._bounds.copy_(torch.stack([self.start_index, self.end_index], 1), non_blocking=True)
        env_indices = torch.arange(env_count).expand(step_count, -1)
        rows = {name: column.flatten(0, 1) for name, column in columns.items()}
        self._write((last_indices - extra_rows).flatten(), env_indices.flatten(), rows)
        if truncated is not None and final_rows:
            self._write(last_indices[truncated], env_indices[truncated], final_rows)
        return last_indices

    def get(self, name: str, time_indices: Tensor, env_indices: Tensor) -> Tensor:
        """Return the rows of one column at broadcastable indices."""
        return self.get_columns([name], time_indices, env_indices)[name]

    def get_columns(
        self, names: list[str], time_indices: Tensor, env_indices: Tensor
    ) -> dict[str, Tensor]:
        """Return the rows of several columns at broadcastable indices."""
        indices, rows = self._flatten_indices(time_indices, env_indices), {}
        for name in names:
            column = self.columns[name].flatten(0, 1)
            selected = column.index_select(0, copy_to_device(indices, column.device).flatten())
            rows[name] = selected.view(*indices.shape, *column.shape[1:])
        return rows

    def list_time_indices(self) -> Tensor:
        """Return the stored time indices of a buffer with one environment."""
        return torch.arange(int(self.start_index), int(self.end_index))

    def export_rows(self) -> dict[str, Tensor]:
        """Return the [rows, 1, ...] columns of a buffer with one environment, oldest first."""
        if not self.columns:
            return {}
        rows = self.list_time_indices() % self.depth
        return {name: column[rows] for name, column in self.columns.items()}

    def get_bounds(self, env_indices: Tensor) -> tuple[Tensor, ...]:
        """Return `start_index` and `end_index` of some environments, on the device."""
        return self._bounds[env_indices].unbind(-1)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Return [count] time indices and environment indices of uniformly drawn rows."""
        env_indices = torch.randint(len(self._bounds), (count,), device=self._bounds.device)
        start, end = self.get_bounds(env_indices)
        return start + torch.randint_like(env_indices, 1 << 40) % (end - start), env_indices

    def count_remaining_steps(
        self, time_indices: Tensor, env_indices: Tensor, max_steps: int
    ) -> Tensor:
        """Count the stored rows that follow each index within its episode.

        Args:
            time_indices: [...].
            env_indices: [...], broadcastable.
            max_steps: The upper bound of the result.

        Returns:
            [...] int64.
        """
        window = time_indices[..., None] + torch.arange(max_steps, device=time_indices.device)
        is_newest = window >= self.get_bounds(env_indices)[1][..., None] - 1
        is_last = self.get("ended", window, env_indices[..., None]) | is_newest
        return (is_last.cumsum(-1) == 0).sum(-1)

    def _flatten_indices(self, time_indices: Tensor, env_indices: Tensor) -> Tensor:
        return time_indices % self.depth * len(self.end_index) + env_indices

    def _write(self, time_indices: Tensor, env_indices: Tensor, rows: dict[str, Tensor]) -> None:
        flat_indices = self._flatten_indices(time_indices, env_indices)
        is_retained = time_indices >= self.start_index[env_indices]
        if not is_retained.all():  # more rows than the ring holds
            flat_indices = flat_indices[is_retained]
            rows = {name: select_rows(values, is_retained) for name, values in rows.items()}
        for name, values in rows.items():
            column = self.columns[name].flatten(0, 1)
            _view_as_words(column).index_copy_(
                0,
                copy_to_device(flat_indices, column.device),
                _view_as_words(copy_to_device(values.to(column.dtype), column.device)),
            )


def select_rows(values: Tensor, mask: Tensor) -> Tensor:
    """Return `values[mask]` for a [B] mask on the host, without waiting for the device."""
    return values.index_select(0, copy_to_device(mask.nonzero()[:, 0], values.device))


def _view_as_words(rows: Tensor) -> Tensor:
    """Byte images are copied several times faster as 64-bit words."""
    if rows.dtype != torch.uint8 or rows.shape[1:].numel() % 8:
        return rows
    return rows.contiguous().view(len(rows), rows.shape[1:].numel()).view(torch.int64)
