"""Reading demonstrations from local Minari datasets.

Minari and PyTorch are imported on first use, so that a dataset can be checked without PyTorch.
"""

import functools
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ar4e.config import is_dataset_id
from ar4e.errors import Ar4eError, require_extra, translate_file_errors
from ar4e.spaces import (
    ContinuousActionSpec,
    DiscreteActionSpec,
    KeyPath,
    ObservationField,
    SpaceSpec,
)

if TYPE_CHECKING:
    from minari.dataset.minari_storage import MinariStorage
    from torch import Tensor

    from ar4e.transitions import Observations

MAX_DATASET_BYTES = 1 << 30  # in memory, after preprocessing
PREPROCESSING_BATCH_SIZE = 256  # bounds the float copies of large images


@dataclass(frozen=True)
class Demonstration:
    """One recorded episode of L steps.

    Attributes:
        observations: [L + 1, ...], preprocessed.
        actions: [L, *action shape], in the environment's units; int64 or float32.
        rewards: [L] float32.
        terminated: Whether the last step ended the episode, as opposed to truncating it.
    """

    observations: Observations
    actions: Tensor
    rewards: Tensor
    terminated: bool


def read_demonstrations(dataset: str | PathLike[str], spaces: SpaceSpec) -> list[Demonstration]:
    """Read every episode of a local Minari dataset. Nothing is downloaded or executed.

    Args:
        dataset: A Minari id such as `maze/expert-v0`, or the path of a dataset's directory.
        spaces: The environment's spaces. The dataset must have the same actions and every
            observation field; further fields are ignored.

    Returns:
        The episodes in their stored order.

    Raises:
        Ar4eError: The dataset is missing, empty, damaged or too large, or its spaces differ.
    """
    demonstrations, observation_count = [], 0
    with _translate_dataset_errors(dataset):
        storage, key_paths = _open_storage(dataset, spaces)
        for episode in storage.get_episodes(range(storage.total_episodes)):
            observation_count += len(episode["rewards"]) + 1
            _check_size(observation_count, spaces)  # the metadata may understate it
            try:
                demonstrations.append(_convert_episode(episode, spaces, key_paths))
            except Ar4eError as error:
                raise Ar4eError(f"episode {episode['id']}: {error}") from error
    return demonstrations


def check_dataset(dataset: str | PathLike[str], spaces: SpaceSpec) -> int:
    """Check a dataset's metadata as `read_demonstrations` does, without importing PyTorch.

    Returns:
        The number of bytes that the demonstrations will take in memory.
    """
    with _translate_dataset_errors(dataset):
        storage, _ = _open_storage(dataset, spaces)
        return (storage.total_steps + storage.total_episodes) * _get_step_bytes(spaces)


def get_dataset_directory(dataset: str | PathLike[str]) -> Path:
    """Return the directory of an id under Minari's root, or else `dataset` as a path."""
    with require_extra("minari"):
        from minari.storage import get_dataset_path
    if not is_dataset_id(dataset):
        return Path(dataset).expanduser()
    with translate_file_errors("find the Minari dataset", Path(dataset)):
        return get_dataset_path(str(dataset))


def encode_key(key: str | int) -> str:
    """Return an observation key as a dataset stores it. HDF5 splits names at a slash."""
    return str(key).replace("/", "%2F")


@contextmanager
def _translate_dataset_errors(dataset: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (Ar4eError, ImportError) as error:  # Minari names the missing storage package
        raise Ar4eError(f"cannot use the dataset {str(dataset)!r}: {error}") from error
    except Exception as error:  # Minari validates little, so damage can raise any type
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise Ar4eError(f"the dataset {str(dataset)!r} is damaged ({cause[:200]})") from error


def _find_data_directory(dataset: str | PathLike[str]) -> Path:
    directories = dict.fromkeys([Path(dataset).expanduser(), get_dataset_directory(dataset)])
    for directory in directories:
        for candidate in (directory / "data", directory):
            if (candidate / "metadata.json").is_file():
                return candidate
    raise Ar4eError(
        f"there is no data/metadata.json in {' or '.join(map(str, directories))}; "
        "ar4e does not download datasets"
    )


def _open_storage(
    dataset: str | PathLike[str], spaces: SpaceSpec
) -> tuple[MinariStorage, list[KeyPath]]:
    directory = _find_data_directory(dataset)
    from minari.dataset.minari_storage import MinariStorage

    # Without stored spaces, Minari calls `gym.make` on the entry point that the dataset names.
    if not {"observation_space", "action_space"} <= set(MinariStorage.read_raw_metadata(directory)):
        raise Ar4eError(
            "its metadata.json lacks observation_space or action_space, and ar4e does not run "
            "the environment that a dataset names to obtain them"
        )
    storage = MinariStorage.read(directory)
    if storage.total_episodes < 1:
        raise Ar4eError("it has no episodes")
    key_paths = _match_fields(storage, spaces)
    _check_size(storage.total_steps + storage.total_episodes, spaces)
    return storage, key_paths


def _match_fields(storage: MinariStorage, spaces: SpaceSpec) -> list[KeyPath]:
    """Return the keys under which the dataset stores each of the environment's fields."""
    stored = SpaceSpec.from_spaces(storage.observation_space, storage.action_space)
    matches = [
        [other.keys for other in stored.fields if _is_same_field(field, other)]
        for field in spaces.fields
    ]
    if stored.actions != spaces.actions or any(len(keys) != 1 for keys in matches):
        raise Ar4eError(f"it has {stored.describe()}, but the environment has {spaces.describe()}")
    return [keys for (keys,) in matches]


def _is_same_field(field: ObservationField, stored: ObservationField) -> bool:
    # A wrapper may have selected one part of the recorded `Dict`, as MiniGrid's does.
    if field.keys and [*map(encode_key, field.keys)] != [*map(encode_key, stored.keys)]:
        return False
    ignored = {"keys", "max_image_size"}
    return field.model_dump(exclude=ignored) == stored.model_dump(exclude=ignored)


def _get_step_bytes(spaces: SpaceSpec) -> int:
    return spaces.observation_bytes + 8 * math.prod(spaces.actions.shape) + 4


def _check_size(observation_count: int, spaces: SpaceSpec) -> None:
    max_count = MAX_DATASET_BYTES // _get_step_bytes(spaces)
    if observation_count > max_count:
        raise Ar4eError(
            f"it has at least {observation_count:,} observations, and the limit of "
            f"{MAX_DATASET_BYTES >> 20:,} MiB holds {max_count:,}; use fewer episodes"
        )


def _convert_episode(
    episode: dict[str, Any], spaces: SpaceSpec, key_paths: list[KeyPath]
) -> Demonstration:
    import torch

    from ar4e.preprocessing import convert_to_tensor, preprocess_observations

    length = len(episode["rewards"])
    if not length:
        raise Ar4eError("it has no steps")
    rewards = _check_array("rewards", np.ravel(episode["rewards"]), (length,))
    terminations = _check_array("terminations", np.ravel(episode["terminations"]), (length,))
    if terminations[:-1].any():
        raise Ar4eError(f"it terminates at step {terminations.argmax() + 1} of {length}")
    field_batches = []
    for field, keys in zip(spaces.fields, key_paths, strict=True):
        values = functools.reduce(operator.getitem, keys, episode["observations"])
        values = _check_array(field.name, values, (length + 1, *field.shape))
        field_batches.append(convert_to_tensor(field, values, 1).split(PREPROCESSING_BATCH_SIZE))
    batches = [preprocess_observations(spaces, batch) for batch in zip(*field_batches, strict=True)]
    return Demonstration(
        {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]},
        torch.from_numpy(_convert_actions(episode["actions"], spaces.actions, length)),
        torch.from_numpy(rewards.astype(np.float32)),
        bool(terminations[-1]),
    )


def _convert_actions(
    values: Any, spec: DiscreteActionSpec | ContinuousActionSpec, length: int
) -> np.ndarray:
    actions = _check_array("actions", values, (length, *spec.shape))
    if isinstance(spec, ContinuousActionSpec):
        # Recorders store what a policy sent, and environments clip it.
        low, high = (np.array(bound, float).reshape(spec.shape) for bound in (spec.low, spec.high))
        return np.fmin(np.fmax(actions, low), high).astype(np.float32)  # NaN is no bound
    indices = actions.reshape(length, -1) - np.array(spec.starts)
    is_invalid = ((indices < 0) | (indices >= spec.counts) | (indices % 1 != 0)).any(1)
    if is_invalid.any():
        step = is_invalid.argmax()
        raise Ar4eError(
            f"the action {actions[step].tolist()} at step {step + 1} is outside the action space"
        )
    return actions.astype(np.int64)


def _check_array(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.require(values, requirements="W")  # Arrow's arrays are read-only
    if array.shape != shape:
        raise Ar4eError(f"{name} has the shape {array.shape}, expected {shape}")
    if array.dtype.kind == "f" and not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise Ar4eError(f"NaN or infinity in {name}")
    return array
