"""EnvPool's departures from Gymnasium's vector API. The package itself is never imported."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from ar4e.errors import Ar4eError


class EnvPoolWrapper(VectorWrapper):
    """Makes a pool honor `reset(seed=...)`, and return full batches from a masked reset."""

    env: Any

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        if pool.is_async:
            raise Ar4eError(
                f"EnvPool's batch_size={pool.config['batch_size']} should equal "
                f"num_envs={pool.num_envs}; omit batch_size"
            )

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the pool. `seed` is an integer, or a list with one for each environment."""
        if seed is not None:
            self._rebuild_pool(seed)
        mask = (options or {}).get("reset_mask")
        result = self.env.reset(options=options)
        return result if mask is None else _scatter_rows(result, mask)

    def _rebuild_pool(self, seed: int | list[int]) -> None:
        """A pool's seeds are fixed at construction; otherwise all workers would share them."""
        pool = self.env
        seeds = seed if isinstance(seed, list) else [seed + i for i in range(pool.num_envs)]
        config = pool.spec.config._replace(env_seed=[value % 2**31 for value in seeds])
        self.env = type(pool)(type(pool.spec)(config))
        vars(self.env).update({k: v for k, v in vars(pool).items() if k.startswith("_render")})
        pool.close()


def wrap_envpool(env: VectorEnv) -> VectorEnv:
    """Insert an `EnvPoolWrapper` directly around a pool. Any other environment is unchanged."""
    if isinstance(env, VectorWrapper):
        env.env = wrap_envpool(env.env)
    elif any(base.__module__.startswith("envpool.") for base in type(env).__mro__):
        return EnvPoolWrapper(env)
    return env


def _scatter_rows(rows: Any, mask: np.ndarray) -> Any:
    """Expand nested [K, ...] arrays to [N, ...], with zeros where `mask` is false."""
    if isinstance(rows, dict):
        return {key: _scatter_rows(value, mask) for key, value in rows.items()}
    if isinstance(rows, tuple):
        return tuple(_scatter_rows(value, mask) for value in rows)
    batch = np.zeros((len(mask), *rows.shape[1:]), rows.dtype)
    batch[mask] = rows
    return batch
