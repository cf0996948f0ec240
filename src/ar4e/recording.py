"""Recording evaluation episodes as a Minari dataset."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import gymnasium as gym
import numpy as np

from ar4e.config import is_dataset_id
from ar4e.datasets import encode_key, get_dataset_directory
from ar4e.envs.errors import ENGINE_FAILURE_KEY
from ar4e.envs.resolve import EnvLike
from ar4e.envs.single import describe_single_env
from ar4e.errors import Ar4eError, Interrupted, require_extra, translate_file_errors
from ar4e.evaluation import check_request, evaluate_checkpoint, load_for_evaluation
from ar4e.runs.scores import Evaluation
from ar4e.signals import StopRequest, capture_stop_signals
from ar4e.spaces import KeyPath, SpaceSpec
from ar4e.user_code import UserCode

DISK_MARGIN_MIB = 8  # for rewards, flags and HDF5's own structures


def record_dataset(
    run: str | PathLike[str],
    dataset: str | PathLike[str],
    env: EnvLike | None = None,
    episodes: int = 100,
    seed: int = 0,
    greedy: bool = False,
    *,
    quiet: bool = True,
    **code: Unpack[UserCode],
) -> Evaluation:
    """Evaluate a policy, and write the evaluated episodes as a new Minari dataset.

    The dataset holds the environment's observations without loss, the actions and the rewards. It
    holds no `info`, and so no position. It appears only when it is complete.

    Args:
        run: A run directory or a checkpoint file.
        dataset: A Minari id such as `maze/expert-v0`, or the path of a directory to create.
        env: The environment, if it is not the run's own.
        episodes: The number of episodes. One environment plays them in turn.
        seed: The seed of the environment and of the sampled actions.
        greedy: Whether to take the most likely action instead of sampling.
        quiet: If false, a long recording prints its progress to standard error.
        **code: The user's classes that the run was trained with.

    Returns:
        The scores of the recorded episodes.
    """
    check_request(episodes, seed)
    with require_extra("minari"):
        import h5py  # noqa: F401
    directory = get_dataset_directory(dataset).absolute()
    checkpoint, description = load_for_evaluation(run, env, code)
    description = describe_single_env(description)
    with capture_stop_signals() as stop, _create_directory_atomically(directory) as staging:
        writer = _DatasetWriter(staging / "data", description.spaces, stop)
        evaluation = evaluate_checkpoint(
            replace(description, make=lambda: _RecordingWrapper(description.make(), writer)),
            checkpoint,
            episodes,
            seed,
            greedy,
            max_envs=1,
            show_progress=not quiet,
            include_deterministic=False,
        )
        writer.finish(
            dataset_id=str(dataset) if is_dataset_id(dataset) else _derive_id(directory.name),
            algorithm_name="ar4e",
            description=f"{'Greedy' if greedy else 'Sampled'} actions of a policy that was "
            f"trained for {evaluation.steps_trained:,} steps; evaluation seed {seed}.",
        )
    return evaluation


def _derive_id(directory_name: str) -> str:
    name = re.sub(r"[^-\w]", "_", directory_name)
    return name if is_dataset_id(name) else f"{name}-v0"


@contextmanager
def _create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a hidden directory that becomes `directory` if the block succeeds."""
    with translate_file_errors("write the dataset", directory):
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise Ar4eError(f"{directory} already exists; choose another id or path for dataset")
        ancestor = next(parent for parent in directory.parents if parent.exists())
        with TemporaryDirectory(".partial", f".{directory.name}.", ancestor) as temporary:
            staging_directory = Path(temporary, "dataset")
            staging_directory.mkdir()
            yield staging_directory
            directory.parent.mkdir(parents=True, exist_ok=True)
            staging_directory.rename(directory)  # fails if another process has filled it


class _DatasetWriter:
    """Appends one environment's episodes to a dataset.

    An episode is written when the next one starts, because the evaluation can truncate an episode
    without telling the environment.
    """

    def __init__(self, directory: Path, spaces: SpaceSpec, stop: StopRequest) -> None:
        self._fields = spaces.fields
        self._directory, self._action_spec, self._stop = directory, spaces.actions, stop
        self._observations: list[list[np.ndarray]] = []  # one array for each field
        self._transitions: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def create_storage(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        from minari.dataset.minari_storage import MinariStorage

        self._observation_space = observation_space
        leaves = {field.keys: field.extract_value(observation_space) for field in self._fields}
        stored_space = _nest_fields(observation_space, leaves, _make_dict_space, gym.spaces.Tuple)
        # There is no `env_spec`: its arguments can hold paths, and Minari imports what it names.
        with translate_file_errors("write", self._directory):
            self._storage = MinariStorage.new(
                self._directory, stored_space, action_space, jpeg_encoding=False
            )

    def start_episode(self, observation: Any) -> None:
        self.write_episode()
        self._observations = [self._copy_fields(observation)]

    def add_step(self, observation: Any, action: Any, reward: Any, terminated: Any) -> None:
        if number := self._stop.signal_number:
            raise Interrupted("The recording was stopped, and no dataset was written.", number)
        self._observations.append(self._copy_fields(observation))
        self._transitions.append((action, np.array(reward), np.array(terminated)))

    def discard_episode(self) -> None:
        self._transitions = []

    def write_episode(self) -> None:
        from minari.data_collector import EpisodeBuffer

        if not self._transitions:
            return
        actions, rewards, flags = zip(*self._transitions, strict=True)
        leaves = {
            field.keys: np.array(values, field.extract_value(self._observation_space).dtype)
            for field, *values in zip(self._fields, *self._observations, strict=True)
        }
        terminations = np.hstack(flags).astype(bool)
        arrays: dict[str, Any] = {
            "observations": _nest_fields(self._observation_space, leaves, dict, tuple),
            "actions": np.array(actions, self._action_spec.dtype),
            "rewards": np.hstack(rewards).astype(np.float64),
            "terminations": terminations,
            "truncations": (np.arange(len(flags)) == len(flags) - 1) & ~terminations,
        }
        self._transitions = []
        with translate_file_errors("write", self._directory):
            # HDF5 does not recover from a failed write, and can crash the process at exit.
            byte_count = sum(x.nbytes for x in (*leaves.values(), arrays["actions"]))
            required_mib = (2 * byte_count >> 20) + DISK_MARGIN_MIB  # chunks are padded
            if (free_mib := shutil.disk_usage(self._directory).free >> 20) < required_mib:
                raise Ar4eError(
                    f"no dataset was written: its disk has {free_mib:,} MiB free, and the next "
                    f"episode needs {required_mib:,} MiB"
                )
            self._storage.update_episodes([EpisodeBuffer(**arrays)])

    def finish(self, **metadata: str) -> None:
        import minari

        self.write_episode()
        self._storage.update_metadata(metadata | {"minari_version": minari.__version__})

    def _copy_fields(self, observation: Any) -> list[np.ndarray]:
        # The environment may overwrite its arrays in the next step.
        return [np.array(field.extract_value(observation)) for field in self._fields]


def _make_dict_space(children: dict[str, gym.Space]) -> gym.Space:
    return gym.spaces.Dict(list(children.items()))  # a dict would be sorted


def _nest_fields(
    space: gym.Space,
    leaves: dict[KeyPath, Any],
    make_dict: Callable[[dict[str, Any]], Any],
    make_tuple: Callable[[Iterable[Any]], Any],
) -> Any:
    """Arrange `leaves` as `space` is nested. A part with no leaf, such as text, is left out."""
    if () in leaves:
        return leaves[()]
    assert isinstance(space, gym.spaces.Dict | gym.spaces.Tuple)
    children = {}
    for key, child in space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space):
        if inner := {keys[1:]: leaf for keys, leaf in leaves.items() if keys[0] == key}:
            children[encode_key(key)] = _nest_fields(child, inner, make_dict, make_tuple)
    # An incomplete tuple becomes a dictionary, so that its elements retain their indices.
    is_tuple = isinstance(space, gym.spaces.Tuple) and len(children) == len(space)
    return make_tuple(children.values()) if is_tuple else make_dict(children)


class _RecordingWrapper(gym.Wrapper):
    def __init__(self, env: gym.Env, writer: _DatasetWriter) -> None:
        super().__init__(env)
        self._writer = writer
        writer.create_storage(env.observation_space, env.action_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._writer.start_episode(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        action_copy = np.array(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._writer.add_step(observation, action_copy, reward, terminated)
        if ENGINE_FAILURE_KEY in info:  # the evaluation does not score this episode
            self._writer.discard_episode()
        return observation, reward, terminated, truncated, info
