"""Reading datasets that Minari's own tools wrote."""

import json
import os
import string
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from helpers import SEARCH_PATH
from minari.data_collector import EpisodeBuffer
from toy_envs import SPACES, Noise

from ar4e.datasets import check_dataset, read_demonstrations
from ar4e.errors import Ar4eError
from ar4e.preprocessing import preprocess_observations, stack_observations
from ar4e.spaces import SpaceSpec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

DATASET_ID = "lab/demo-v0"
OBSERVATION_SPACE, ACTION_SPACE = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2, start=3)
SPACE_SPEC = SpaceSpec.from_spaces(OBSERVATION_SPACE, ACTION_SPACE)


@pytest.fixture(autouse=True)
def _use_temporary_minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def create_dataset(episode_count=1, action_space=ACTION_SPACE, **overrides):
    """Write episodes of three steps, and return the dataset's `data` directory."""
    arrays = {
        "observations": np.arange(8, dtype=np.float32).reshape(4, 2),
        "actions": np.array([3, 4, 4]),
        "rewards": np.array([0, 0, 1.0]),
        "terminations": np.array([False, False, True]),
        "truncations": np.zeros(3, bool),
    }
    minari.create_dataset_from_buffers(
        DATASET_ID,
        [EpisodeBuffer(**arrays | overrides)] * episode_count,
        observation_space=OBSERVATION_SPACE,
        action_space=action_space,
    )
    return Path("minari", DATASET_ID, "data")


def edit_metadata(directory, **changes):
    metadata = json.loads((directory / "metadata.json").read_text()) | changes
    metadata = {key: value for key, value in metadata.items() if value is not None}
    (directory / "metadata.json").write_text(json.dumps(metadata))


def assert_refused(pattern, spaces=SPACE_SPEC, function=read_demonstrations):
    with pytest.raises(Ar4eError, match=pattern) as caught:
        function(DATASET_ID, spaces)
    assert DATASET_ID in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize("name", SPACES)
def test_data_collector_episodes_are_preprocessed_as_in_training(name):
    env = minari.DataCollector(Noise(*SPACES[name]), jpeg_encoding=False)
    observations, actions, rewards = [env.reset(seed=0)[0]], [], []
    env.action_space.seed(0)
    for _ in range(7):
        actions.append(env.action_space.sample())
        observation, reward, *_ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    env.create_dataset(DATASET_ID)
    spaces = SpaceSpec.from_spaces(*SPACES[name])
    (demonstration,) = read_demonstrations(DATASET_ID, spaces)
    expected = preprocess_observations(spaces, stack_observations(spaces, observations))
    torch.testing.assert_close(demonstration.observations, expected, rtol=0, atol=0)
    assert np.array_equal(demonstration.actions, actions) and demonstration.terminated
    assert torch.equal(demonstration.rewards, torch.tensor(rewards, dtype=torch.float32))


def test_data_collector_defaults_with_jpeg_images_and_truncation():
    spaces = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8), gym.spaces.Discrete(2)
    env = minari.DataCollector(gym.wrappers.TimeLimit(Noise(*spaces), 2))
    env.reset(seed=0)
    for action in (0, 1):
        env.step(action)
    env.create_dataset(DATASET_ID)
    (demonstration,) = read_demonstrations(DATASET_ID, SpaceSpec.from_spaces(*spaces))
    assert demonstration.observations["image0"].shape == (3, 40, 40, 3)
    assert demonstration.actions.tolist() == [0, 1] and not demonstration.terminated


def test_unwrapped_minigrid_dataset_fits_the_preprocessed_environment():
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    text = gym.spaces.Text(99, charset=string.printable)  # Minari cannot store a MissionSpace
    space = gym.spaces.Dict({**env.observation_space, "mission": text})
    env = minari.DataCollector(env, observation_space=space)
    images = [env.reset(seed=0)[0]["image"], *(env.step(a)[0]["image"] for a in (2, 2, 1, 2, 2))]
    env.create_dataset(DATASET_ID)
    spaces = SpaceSpec.from_spaces(space["image"], env.action_space)
    (episode,) = read_demonstrations(DATASET_ID, spaces)
    assert np.array_equal(episode.observations["vector"], np.reshape(images, (6, -1)))
    assert episode.terminated and episode.rewards[-1] > 0


def test_images_are_pooled_as_the_environment_specifies():
    spaces = gym.spaces.Box(0, 255, (84, 84), np.uint8), gym.spaces.Discrete(2)
    env = minari.DataCollector(gym.wrappers.TimeLimit(Noise(*spaces), 1))
    env.reset(seed=0)
    env.step(0)
    env.create_dataset(DATASET_ID)
    for max_image_size, size in (64, 42), (84, 84):
        (episode,) = read_demonstrations(DATASET_ID, SpaceSpec.from_spaces(*spaces, max_image_size))
        assert episode.observations["image0"].shape == (2, size, size, 1)


@pytest.mark.parametrize("dataset", [DATASET_ID, "minari/lab/demo-v0", "./minari/lab/demo-v0/data"])
def test_dataset_is_found_by_id_or_path(dataset):
    create_dataset(2)
    actions = [episode.actions.tolist() for episode in read_demonstrations(dataset, SPACE_SPEC)]
    assert actions == [[3, 4, 4]] * 2


def test_continuous_actions_are_clipped_to_their_bounds():
    space = gym.spaces.Box(np.float32([-1, -np.inf]), np.float32([1, np.inf]))
    create_dataset(action_space=space, actions=np.array([[-5, -5], [0.5, 0.5], [5, 5]]))
    (episode,) = read_demonstrations(DATASET_ID, SpaceSpec.from_spaces(OBSERVATION_SPACE, space))
    assert episode.actions.tolist() == [[-1, -5], [0.5, 0.5], [1, 5]]


@pytest.mark.parametrize("function", [check_dataset, read_demonstrations])
def test_missing_empty_mismatched_and_oversized_datasets_are_refused(function, monkeypatch):
    assert_refused("does not download", function=function)
    directory = create_dataset(2)
    for spaces in (gym.spaces.Box(-9, 9, (3,)), ACTION_SPACE), (OBSERVATION_SPACE,) * 2:
        assert_refused("but the environment has", SpaceSpec.from_spaces(*spaces), function)
    monkeypatch.setattr("ar4e.datasets.MAX_DATASET_BYTES", 140)
    assert_refused("at least 8 observations, and the limit .* holds 7", function=function)
    edit_metadata(directory, total_episodes=0)
    assert_refused("no episodes", function=function)


def test_size_limit_does_not_rely_on_the_metadata(monkeypatch):
    edit_metadata(create_dataset(2), total_steps=1)
    monkeypatch.setattr("ar4e.datasets.MAX_DATASET_BYTES", 140)
    assert_refused("at least 8 observations")


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"rewards": np.array([0, np.nan, 1])}, "episode 0: NaN or infinity in rewards"),
        ({"rewards": np.array([0, 1e300, 1])}, "NaN or infinity in rewards"),
        ({"observations": np.full((4, 2), np.inf)}, "NaN or infinity in observation"),
        ({"actions": np.array([3, np.nan, 4])}, "NaN or infinity in actions"),
        ({"actions": np.array([3, 0, 4])}, "action 0 at step 2 is outside"),
        ({"observations": np.zeros((3, 2))}, r"shape \(3, 2\), expected \(4, 2\)"),
        ({"terminations": np.array([True, False, True])}, "terminates at step 1 of 3"),
    ],
)
def test_invalid_values_are_refused(overrides, pattern):
    create_dataset(**overrides)
    assert_refused(pattern)


def test_damaged_files_are_refused():
    directory = create_dataset()
    with h5py.File(directory / "main_data.hdf5", "a") as file:
        del file["episode_0/actions"]
    assert_refused("is damaged")
    os.truncate(directory / "main_data.hdf5", 100)
    assert_refused("is damaged")
    (directory / "metadata.json").write_text("{")
    assert_refused("is damaged", function=check_dataset)


def test_env_spec_is_never_imported(monkeypatch):
    Path("dataset_module.py").write_text("")
    monkeypatch.syspath_prepend(Path.cwd())
    directory = create_dataset()
    env_spec = gym.envs.registration.EnvSpec("Named-v0", "dataset_module:Env").to_json()
    edit_metadata(directory, env_spec=env_spec)
    assert len(read_demonstrations(DATASET_ID, SPACE_SPEC)) == 1
    edit_metadata(directory, action_space=None)
    assert_refused("lacks observation_space or action_space")
    assert "dataset_module" not in sys.modules


def test_check_returns_the_size_without_importing_torch():
    create_dataset()
    program = (
        "import sys; from ar4e.datasets import SpaceSpec, check_dataset; "
        "spaces = SpaceSpec.model_validate_json(sys.argv[2]); "
        "print(check_dataset(sys.argv[1], spaces), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, DATASET_ID, SPACE_SPEC.model_dump_json()]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": SEARCH_PATH})
    assert output.split() == [b"80", b"False"]
