"""Recording an evaluation as a Minari dataset."""

import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import TESTS, quick_train
from toy_envs import Corridor, Noise

from ar4e.datasets import read_demonstrations
from ar4e.envs.errors import ENGINE_FAILURE_KEY
from ar4e.errors import Ar4eError, Interrupted
from ar4e.preprocessing import preprocess_observations, stack_observations
from ar4e.recording import record_dataset
from ar4e.spaces import SpaceSpec

FAST_SETTINGS = {"agents": 2, "steps": 32, "task_critic": False, "bonus": "none"}


@pytest.fixture(autouse=True)
def _use_temporary_minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture(scope="module")
def corridor_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ar4e.report.run_page.write_run_page", lambda *_: None)
        return quick_train(tmp_path_factory.mktemp("corridor") / "run", **FAST_SETTINGS)


def list_files():
    return sorted(path for path in Path().rglob("*") if path != Path("minari"))


def make_corridors(num_envs, mode):
    return gym.vector.SyncVectorEnv([Corridor] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_dataset_holds_exactly_the_evaluated_episodes(corridor_run, mode):
    make_env = mode and partial(make_corridors, mode=mode)
    evaluation = record_dataset(corridor_run, "lab/corridor-v0", make_env, episodes=12)
    episodes = list(minari.load_dataset("lab/corridor-v0"))
    assert list(minari.list_local_datasets()) == ["lab/corridor-v0"]
    assert len(episodes) == evaluation.episodes == 12 and 0 < evaluation.success_rate < 1
    assert np.mean([len(episode) for episode in episodes]) == evaluation.mean_length
    assert np.mean([episode.rewards.sum() for episode in episodes]) == evaluation.mean_return
    assert np.mean([episode.terminations[-1] for episode in episodes]) == evaluation.success_rate
    for episode in episodes:
        env = Corridor()
        replayed = [env.reset()[0], *(env.step(action)[0] for action in episode.actions)]
        assert episode.observations.tolist() == replayed
        assert episode.terminations[-1] != episode.truncations[-1] and not episode.infos


@pytest.mark.parametrize("path", ["new/my démo", "./corridor-v3", Path("corridor-v3")])
def test_dataset_at_a_path_opens_in_minari(corridor_run, path):
    record_dataset(corridor_run, path, episodes=1)
    assert minari.load_dataset(str(Path(path).absolute())).spec.total_episodes == 1
    for file in Path(path, "data").iterdir():
        for directory in (Path.cwd(), corridor_run.path, TESTS):
            assert str(directory).encode() not in file.read_bytes()


def test_existing_dataset_or_file_is_not_overwritten(corridor_run):
    record_dataset(corridor_run, "corridor-v0", episodes=1)
    Path("notes").write_text("text")
    for dataset in ("corridor-v0", "notes"):
        with pytest.raises(Ar4eError, match="already exists"):
            record_dataset(corridor_run, dataset, episodes=2)
    assert minari.load_dataset("corridor-v0").total_episodes == 1
    assert Path("notes").read_text() == "text"


class SignalingCorridor(Corridor):
    def __init__(self, signal_number):
        super().__init__()
        self.signal_number, self.total_steps = signal_number, 0

    def step(self, action):
        self.total_steps += 1
        if self.total_steps == 50:
            signal.raise_signal(self.signal_number)
        return super().step(action)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interruption_leaves_no_files(corridor_run, number):
    with pytest.raises(Interrupted, match="no dataset was written"):
        record_dataset(corridor_run, "lab/corridor-v0", partial(SignalingCorridor, number))
    assert list_files() == []


def test_full_disk_leaves_no_files(corridor_run, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(Ar4eError, match="its disk has 1 MiB free"):
        record_dataset(corridor_run, "corridor-v0")
    assert list_files() == []


class FailingCorridor(Corridor):
    total_steps = 0

    def step(self, action):
        self.total_steps += 1
        if self.total_steps == 2:
            return 10, 0.0, False, True, {ENGINE_FAILURE_KEY: True}
        return super().step(action)


def test_episode_lost_with_its_engine_is_not_recorded(corridor_run):
    evaluation = record_dataset(corridor_run, "corridor-v0", FailingCorridor, episodes=2)
    lengths = [len(episode) for episode in minari.load_dataset("corridor-v0")]
    assert len(lengths) == 2 and np.mean(lengths) == evaluation.mean_length


def test_episode_ended_by_the_evaluation_limit_is_truncated(corridor_run, monkeypatch):
    monkeypatch.setattr("ar4e.evaluation.MAX_EPISODE_STEPS", 3)
    record_dataset(corridor_run, "corridor-v0", Corridor, episodes=2)
    truncations = [episode.truncations.tolist() for episode in minari.load_dataset("corridor-v0")]
    assert truncations == [[False, False, True]] * 2


class LoggedNoise(Noise):
    """Appends its observations to `log`, and returns them in one reused dictionary."""

    def __init__(self, log, *spaces):
        super().__init__(*spaces)
        self.log, self.observation = log, {}

    def step(self, action):
        observation, *result = super().step(action)
        self.log.append(observation)
        self.observation.update(observation)
        return self.observation, *result


@pytest.mark.usefixtures("no_report")
def test_observations_are_stored_without_loss():
    camera, joints = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8), gym.spaces.Box(-1, 1, (2,))
    spaces = gym.spaces.Dict({"camera": camera, "arm/joints": joints}), gym.spaces.Box(-2, 2, (2,))
    run, log = quick_train("run", partial(Noise, *spaces), **FAST_SETTINGS), []
    record_dataset(run, "noise-v0", lambda: LoggedNoise(log, *spaces), episodes=1)
    (episode,) = read_demonstrations("noise-v0", SpaceSpec.from_spaces(*spaces))
    for stored, key in ("image0", "camera"), ("vector", "arm/joints"):
        assert np.array_equal(episode.observations[stored][1:], [value[key] for value in log[-7:]])
    assert episode.actions.shape == (7, 2) and episode.terminated


@pytest.mark.usefixtures("no_report")
def test_tuples_integer_keys_and_text_survive_the_round_trip():
    spaces = gym.spaces
    pair = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
    with_text = spaces.Tuple([spaces.Text(3), spaces.Discrete(3, start=1)])
    env_spaces = spaces.Dict({2: pair, 10: with_text}), spaces.MultiBinary(2)
    run, log = quick_train("run", partial(Noise, *env_spaces), **FAST_SETTINGS), []
    record_dataset(run, "noise-v0", lambda: LoggedNoise(log, *env_spaces), episodes=1)
    spec = SpaceSpec.from_spaces(*env_spaces)
    (episode,) = read_demonstrations("noise-v0", spec)
    expected = preprocess_observations(spec, stack_observations(spec, log[-7:]))
    assert np.array_equal(episode.observations["vector"][1:], expected["vector"])
    assert minari.load_dataset("noise-v0").observation_space["2"] == pair


def test_maze_recording_has_no_position(maze_run):
    evaluation = record_dataset(maze_run, "maze-v0", episodes=1)
    (episode,) = minari.load_dataset("maze-v0")
    assert episode.observations.shape == (evaluation.mean_length + 1, 4, 42, 42)
    assert evaluation.cells and not episode.infos
