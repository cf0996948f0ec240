"""The memory of an episodic bonus: one key for each of an episode's recent observations."""

from collections.abc import Callable

import torch
from torch import Tensor

from ar4e.bonuses.base import Memory

MEMORY_SIZE = 512  # steps; with fewer, walking up and down a corridor earns as much as exploring
BLOCK_STEPS = 64  # compared together


def make_window(
    agents: int, key_dim: int, dtype: torch.dtype, device: torch.device, name: str = "keys"
) -> Memory:
    """Return an empty memory. Windows with different names can share one."""
    return {
        name: torch.zeros(agents, MEMORY_SIZE, key_dim, dtype=dtype, device=device),
        f"has_{name}": torch.zeros(agents, MEMORY_SIZE, dtype=torch.bool, device=device),
    }


def compare_with_episode(
    memory: Memory,
    keys: Tensor,
    ended: Tensor,
    reduce: Callable[[Tensor, Tensor, Tensor], Tensor],
    name: str = "keys",
) -> Tensor:
    """Compare each key with the earlier ones of its episode, and add the keys to `memory`.

    Args:
        memory: From `make_window`.
        keys: [T, N, D], of the next observations.
        ended: [T, N] bool.
        reduce: From [N, B, D] new keys, [N, M, D] candidates, and [N, B, M] flags that say which
            candidates are earlier in the episode, to [N, B].
        name: That of the window.

    Returns:
        [T, N].
    """
    results = []
    for block, block_ended in zip(keys.split(BLOCK_STEPS), ended.split(BLOCK_STEPS), strict=True):
        step_count, episode_ids = len(block), block_ended.cumsum(0).T
        candidates = torch.cat([memory[name], block.transpose(0, 1)], 1)
        # Stored keys belong to episode 0, the current one, and empty slots to none.
        candidate_ids = torch.cat([memory[f"has_{name}"].long() - 1, episode_ids], 1)
        slots = torch.arange(MEMORY_SIZE + step_count, device=keys.device)
        ages = slots[MEMORY_SIZE:, None] - slots
        is_earlier = episode_ids[:, :, None] == candidate_ids[:, None]
        is_earlier &= (ages > 0) & (ages <= MEMORY_SIZE)
        results.append(reduce(candidates[:, -step_count:], candidates, is_earlier).T)
        memory[name] = candidates[:, step_count:]
        memory[f"has_{name}"] = (candidate_ids == episode_ids[:, -1:])[:, step_count:]
    return torch.cat(results)
