import resource
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import pytest
import torch
from helpers import TESTS, describe_env, quick_train
from toy_envs import SPACES, Noise

from ar4e import Config
from ar4e.bonuses import Bonus, Outcome, contrastive, episode_window
from ar4e.config import EncoderSettings
from ar4e.envs.description import EnvDescription
from ar4e.errors import Ar4eError
from ar4e.learners import critic_examples
from ar4e.networks import actor_critic, grids
from ar4e.networks.encoders import Encoder
from ar4e.spaces import SpaceSpec
from ar4e.training import checks, memory
from ar4e.training.checks import check_resources, load_pretrained_networks

GIB = 2**30
VECTOR, FRAMES = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Box(0, 255, (4, 64, 64), "uint8")


class LinearEncoder(torch.nn.Linear):
    def __init__(self, shape, size=8):
        super().__init__(shape[0], size)


class OtherEncoder(LinearEncoder):
    pass


class ConstantBonus(Bonus):
    def assess(self, transitions, memory):
        return Outcome(torch.ones_like(transitions.ended, dtype=torch.float32))


class OtherBonus(ConstantBonus):
    pass


class OtherLearner:
    pass


def describe_spaces(observation_space=VECTOR, action_count=2, time_limit=500):
    spaces = SpaceSpec.from_spaces(observation_space, gym.spaces.Discrete(action_count))
    return EnvDescription(None, spaces, time_limit)


@pytest.fixture
def laptop(monkeypatch):
    """8 GB of memory, of which the system reports a little less."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=7.4 * GIB))
    monkeypatch.setattr(checks, "read_memory_limit", lambda: None)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole-v1", "agents": 8192},
        {"env": "CartPole-v1", "agents": 8192, "preset": "ppo"},
        {"env": "very-sparse"},
        {"env": "very-sparse", "agents": 64, "bonus": "e3b"},
        {"env": "very-sparse", "preset": "poster"},
        {"env": "ALE/MontezumaRevenge-v5"},
    ],
)
def test_ordinary_runs_fit_a_laptop(settings, laptop):
    assert check_resources(Config(workers=8, **settings), describe_env(settings["env"])) is None


@pytest.mark.parametrize(
    ("settings", "env", "expected"),
    [
        (
            {"agents": 1024, "rollout": 2048},
            describe_spaces(action_count=4096),
            "rollouts of agents=1024 and rollout=2048, .* 4,096 action values",
        ),
        ({"replay_mib": 1, "agents": 256}, describe_spaces(FRAMES, 2, 4000), "a replay buffer of"),
        (
            {"agents": 8192, "rollout": 1, "bonus": "e3b", "task_critic": False},
            describe_spaces(FRAMES),
            "a 800×800 matrix of bonus=e3b",
        ),
        (
            {"agents": 100},
            replace(describe_spaces(), bytes_per_env=GIB),
            "the engines of agents=100",
        ),
        (
            {"workers": 4, "rollout": 1},
            describe_spaces(gym.spaces.Box(0, 1, (20_000,))),
            "the elite and feature buffers",
        ),
    ],
)
def test_error_names_the_largest_part(settings, env, expected, laptop):
    pattern = rf"this machine has 7.4 GiB. The largest parts are [\d,.]+ GiB for {expected}"
    with pytest.raises(Ar4eError, match=pattern):
        check_resources(Config(**settings), env)


def test_cgroup_memory_limit_is_respected(laptop, monkeypatch):
    monkeypatch.setattr(checks, "read_memory_limit", lambda: GIB)
    check_resources(Config(workers=2), describe_spaces())
    with pytest.raises(Ar4eError, match=r"cgroup allows 1\.0 GiB.*workers=16"):
        check_resources(Config(workers=16), describe_spaces())


@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_resource_limit_applies_to_each_worker(name, laptop, monkeypatch):
    limits = {getattr(resource, name): 2 * GIB}
    monkeypatch.setattr("resource.getrlimit", lambda n: (limits.get(n, resource.RLIM_INFINITY), 0))
    check_resources(Config(agents=8192, workers=4), describe_spaces())
    with pytest.raises(Ar4eError, match=f"{name}.*agents=8192"):
        check_resources(Config(agents=8192, workers=1), describe_spaces())


def test_missing_demonstrations_are_refused():
    with pytest.raises(Ar4eError, match="missing-v0"):
        check_resources(Config(demonstrations="missing-v0"), describe_spaces())


def test_estimate_uses_the_sizes_of_the_components():
    examples = critic_examples
    rows = examples.ROLLOUT_COUNT * examples.SEQUENCES_PER_ROUND * examples.ROW_COUNT
    assert rows == memory.EXAMPLE_BUFFER_ROWS
    for name in ("GRID_FEATURE_DIM", "CATEGORY_COUNT", "CELL_DIM"):
        assert getattr(memory, name) == getattr(grids, name)
    assert memory.HIDDEN_DIM == actor_critic.HIDDEN_DIM
    assert memory.EMBEDDING_DIM == contrastive.EMBEDDING_DIM
    assert memory.EPISODIC_MEMORY_SIZE == episode_window.MEMORY_SIZE
    for observation_space, action_space in SPACES.values():
        spaces = SpaceSpec.from_spaces(observation_space, action_space)
        for network in ("auto", "small"):
            encoder = Encoder(spaces, EncoderSettings(network=network), torch.float32)
            assert memory.compute_feature_dim(spaces, network) == encoder.feature_dim


def test_automatic_network_follows_init_from_or_the_image_size():
    def resolve(side, **settings):
        env = describe_env(
            partial(Noise, gym.spaces.Box(0, 255, (side, side), "uint8"), gym.spaces.Discrete(2)),
            image_size=side,
        )
        return checks.resolve_network(Config(**settings), env).network

    assert [resolve(64), resolve(84), resolve(64, network="poster")] == ["patch", "small", "poster"]
    assert resolve(64, init_from=TESTS / "fixtures/format-3") == "small"


def test_init_from_compares_the_users_classes_by_name(no_report):
    classes = {"encoder": LinearEncoder, "bonus": ConstantBonus}
    run = quick_train("source", steps=64, task_critic=False, **classes)
    config, env = Config(init_from=run.path, **classes), describe_env("Corridor-v0")
    config = checks.resolve_network(config, env)

    def load_prefixes(**changes):
        arrays = load_pretrained_networks(config.replace(**changes), env)
        return {name.partition(".")[0] for name in arrays}

    assert load_prefixes() == load_prefixes(encoder="moved:LinearEncoder") == {"policy", "bonus"}
    assert load_prefixes(learner="a3c") == {"policy", "bonus"}
    assert load_prefixes(bonus=OtherBonus) == load_prefixes(bonus_kwargs={"a": 1}) == {"policy"}
    for changes, expected in [
        ({"encoder": OtherEncoder}, "encoder=.*:LinearEncoder, .*:OtherEncoder"),
        ({"encoder": None}, "this run has encoder=unset"),
        ({"encoder_kwargs": {"size": 4}}, "this run has encoder_kwargs={'size': 4}"),
        ({"learner": OtherLearner}, "learner=ppo, .*learner=.*:OtherLearner"),
        ({"recurrent": True}, "recurrent=False, but this run has recurrent=True"),
    ]:
        with pytest.raises(Ar4eError, match=expected):
            load_prefixes(**changes)
