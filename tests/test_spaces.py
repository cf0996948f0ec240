import json

import gymnasium as gym
import numpy as np
import pytest
import safetensors
from gymnasium import spaces
from helpers import TESTS, describe_env
from toy_envs import SPACES, image

from ar4e import Ar4eError
from ar4e.spaces import SpaceSpec

BINARY = spaces.Discrete(2)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Sequence(BINARY), BINARY, "Sequence.*TransformObservation"),
        (spaces.Dict(a=spaces.Sequence(BINARY)), BINARY, "observation.a.*FilterObservation"),
        (spaces.Dict({(0, 1): BINARY}), BINARY, r"key \(0, 1\) should be a string or an integer"),
        (spaces.Dict(mission=spaces.Text(5)), BINARY, "no numeric part"),
        (BINARY, spaces.Dict(a=BINARY), "Dict.*TransformAction"),
        (spaces.Discrete(10**12), BINARY, "limit is 65,536"),
        (spaces.MultiDiscrete([10**6, 2]), BINARY, "limit is 65,536"),
        (BINARY, spaces.Discrete(10**12), "limit is 4,096"),
        (spaces.Box(0, 255, (300, 20, 400), np.uint8), BINARY, "limit is 256"),
    ],
)
def test_unsupported_space_is_named_with_its_remedy(observation_space, action_space, message):
    with pytest.raises(Ar4eError, match=message):
        SpaceSpec.from_spaces(observation_space, action_space)


def test_minigrid_mission_is_omitted_with_a_notice():
    pytest.importorskip("minigrid")
    space = gym.make("MiniGrid-Empty-5x5-v0").observation_space
    spec = SpaceSpec.from_spaces(space, BINARY)
    assert {field.name for field in spec.fields} == {"direction", "image"}
    assert spec.list_notices() == ["observation.mission is text, so the agent does not receive it."]


def test_omitted_text_does_not_affect_compatibility():
    plain = SpaceSpec.from_spaces(spaces.Dict(a=BINARY), BINARY)
    with_text = SpaceSpec.from_spaces(spaces.Dict(a=BINARY, b=spaces.Text(5)), BINARY)
    plain.check_compatible(with_text, "env")
    with pytest.raises(Ar4eError, match=r"env does not fit.*2 categories.*3 categories"):
        plain.check_compatible(
            SpaceSpec.from_spaces(spaces.Dict(a=spaces.Discrete(3)), BINARY), "env"
        )


def test_max_image_size_controls_pooling_and_its_notice():
    default, larger = (SpaceSpec.from_spaces(image(84, 84), BINARY, size) for size in (64, 84))
    assert default.images[0].pooled_shape == (42, 42, 1)
    assert "from 84x84 to 42x42" in default.list_notices()[0]
    assert (larger.images[0].pooled_shape, larger.list_notices()) == ((84, 84, 1), [])
    assert SpaceSpec.model_validate_json(larger.model_dump_json()) == larger != default
    assert SpaceSpec.from_spaces(image(84, 84), BINARY, 50) == default


def test_json_round_trip_preserves_key_types():
    nested = spaces.Dict({np.int64(1): spaces.Tuple([spaces.Dict({"0": spaces.MultiBinary(2)})])})
    for pair in (*SPACES.values(), (nested, spaces.MultiBinary(3))):
        spec = SpaceSpec.from_spaces(*pair)
        assert SpaceSpec.model_validate_json(spec.model_dump_json()) == spec
    assert spec.fields[0].keys == (1, 0, "0")
    assert spec.fields[0].input_name == "observation.1.0.0"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_spec_equals_the_current_one(version):
    path = TESTS / f"fixtures/format-{version}/checkpoints/latest.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
    description = describe_env(json.loads(header["config"])["env"])
    assert SpaceSpec.model_validate_json(header["spaces"]) == description.spaces
