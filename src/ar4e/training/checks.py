"""What is resolved and checked before a run gets a directory or starts a worker."""

import resource
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import psutil

from ar4e.config import Config, get_code_name, resolve_input_path
from ar4e.datasets import check_dataset
from ar4e.distributed.cgroups import read_memory_limit
from ar4e.distributed.cpu import count_usable_cores
from ar4e.envs.description import EnvDescription
from ar4e.errors import Ar4eError
from ar4e.network_choice import select_network
from ar4e.runs.checkpoint import Arrays
from ar4e.runs.run_directory import open_checkpoint
from ar4e.training.memory import MemoryItem, estimate_memory
from ar4e.training.resources import resolve_num_env_workers, resolve_num_workers

LIBRARY_ADDRESS_BYTES = 512 << 20  # the least that PyTorch's shared libraries map
_POLICY_SETTINGS = (
    "network",
    "encoder",
    "encoder_kwargs",
    "recurrent",
    "local_contrast",
    "centre_policy",
)


def resolve_config(config: Config) -> Config:
    """Resolve what depends on the machine and the working directory, so that a run records it."""
    paths = {
        name: resolve_input_path(name, getattr(config, name), Path())
        for name in ("env", "init_from", "doom_wad", "demonstrations")
    }
    return config.replace(workers=resolve_num_workers(config, count_usable_cores()), **paths)


def resolve_network(config: Config, env: EnvDescription) -> Config:
    """Replace network=auto by the network that the run uses, so that it records that."""
    if config.network == "auto" and config.init_from:
        config = config.replace(network=open_checkpoint(config.init_from)[1].config.network)
    return config.replace(network=select_network(env.spaces, config.network))


def count_env_workers(config: Config, env: EnvDescription) -> int:
    """Return the run's environment workers on this machine. They are not recorded."""
    return resolve_num_env_workers(config, count_usable_cores(), env.is_vectorized)


def check_resources(config: Config, env: EnvDescription) -> None:
    """Refuse a run whose device, demonstrations or memory are not available."""
    items, workers = (
        estimate_memory(config, env, count_env_workers(config, env)),
        config.workers or 1,
    )
    if config.demonstrations:
        byte_count = workers * check_dataset(config.demonstrations, env.spaces)
        description = f"demonstrations={config.demonstrations} in each of workers={workers}"
        items.append(MemoryItem(description, byte_count))
    if config.device != "cpu":
        device_items = [item for item in items if item.is_on_device]
        _check_memory(device_items, _read_device_memory(config), f"device={config.device} has")
        items = [item for item in items if not item.is_on_device]
    _check_memory(items, psutil.virtual_memory().total, "this machine has")
    _check_memory(items, read_memory_limit(), "its container or cgroup allows")

    # These limits apply to each process separately.
    items = [item for item in items if item.is_in_workers]
    libraries = MemoryItem(f"the libraries of workers={workers}", workers * LIBRARY_ADDRESS_BYTES)
    for name, flag, mapped in (("RLIMIT_AS", "v", [libraries]), ("RLIMIT_DATA", "d", [])):
        limit, _ = resource.getrlimit(getattr(resource, name))
        if limit != resource.RLIM_INFINITY:
            source = f"{name} (ulimit -{flag}) allows its workers={workers}"
            _check_memory(items + mapped, workers * limit, source)


def load_pretrained_networks(config: Config, env: EnvDescription) -> Arrays:
    """Return the policy of `init_from`, and its bonus if this run has the same one."""
    if config.init_from is None:
        return {}
    _, source = open_checkpoint(config.init_from)
    source.spaces.check_compatible(env.spaces, "init_from")
    # A user's learner may have its own actor class, whereas the built-in ones share theirs.
    has_user_learner = any(":" in get_code_name(c.learner) for c in (config, source.config))
    has_grid = source.config.network == "grid"
    for name in (
        *_POLICY_SETTINGS,
        *["learner"] * has_user_learner,
        *["action_effects"] * has_grid,
    ):
        if not _has_same_value(name, source.config, config):
            stored, given = (_describe_value(getattr(c, name)) for c in (source.config, config))
            raise Ar4eError(
                f"init_from has {name}={stored}, but this run has {name}={given}; give this run "
                f"the same {name}, and preset={source.config.preset}"
            )
    bonus_settings = "bonus", "bonus_kwargs"
    has_same_bonus = all(_has_same_value(name, source.config, config) for name in bonus_settings)
    prefixes = ("policy.", "bonus.") if has_same_bonus else ("policy.",)
    return {name: array for name, array in source.arrays.items() if name.startswith(prefixes)}


def _check_memory(items: Sequence[MemoryItem], limit: int | None, source: str) -> None:
    total = sum(item.byte_count for item in items)
    if limit is not None and total > limit:
        largest = sorted(items, key=attrgetter("byte_count"), reverse=True)[:2]
        parts = (f"{_format_bytes(item.byte_count)} for {item.description}" for item in largest)
        raise Ar4eError(
            f"this run needs about {_format_bytes(total)} of memory, but {source} "
            f"{_format_bytes(limit)}. The largest parts are {'; and '.join(parts)}"
        )


def _read_device_memory(config: Config) -> int:
    import torch

    from ar4e.networks.runtime import resolve_precision

    resolve_precision(config.precision, config.device)  # checks that the device exists
    return torch.cuda.get_device_properties(config.device).total_memory


def _format_bytes(byte_count: int) -> str:
    return f"{byte_count / 2**30:,.1f} GiB"


def _has_same_value(name: str, stored: Config, given: Config) -> bool:
    """Compare values as they are stored. A class may have moved, as from a script's `__main__`."""
    values = [config.to_dict().get(name) for config in (stored, given)]
    first, second = (v.rpartition(":")[2] if isinstance(v, str) else v for v in values)
    return first == second


def _describe_value(value: Any) -> Any:
    return get_code_name(value) if isinstance(value, type) else "unset" if value is None else value
