import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import SPACES, image

from ar4e import Ar4eError
from ar4e.networks.distributions import make_distribution
from ar4e.preprocessing import (
    ObservationBuffer,
    convert_to_env_actions,
    convert_to_tensor,
    preprocess_observations,
    stack_observations,
)
from ar4e.spaces import SpaceSpec

BINARY = spaces.Discrete(2)
NESTED_SPACE = spaces.Tuple(
    [
        spaces.Discrete(3, start=-1),
        spaces.Dict({0: spaces.MultiBinary((2, 2)), 5: spaces.Box(0, 1, ())}),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[1, -2], [0, 7]]),
    ]
)


def preprocess(space, observations):
    spec = SpaceSpec.from_spaces(space, BINARY)
    return preprocess_observations(spec, stack_observations(spec, observations))


def test_image_is_pooled_identically_in_either_channel_order():
    pixels = np.random.default_rng(0).integers(256, size=(128, 192, 3), dtype=np.uint8)
    expected = np.floor(pixels.reshape(64, 2, 64, 3, 3).mean((1, 3)) + 0.5)
    for array in (pixels, pixels.transpose(2, 0, 1)):
        actual = preprocess(image(*array.shape), [array])["image0"][0]
        np.testing.assert_array_equal(actual, expected)


def test_other_fields_are_concatenated():
    space = spaces.Dict(a=spaces.Discrete(3, start=7), b=spaces.Box(0, 9, (2, 1)))
    observations = preprocess(space, [{"a": 8, "b": np.array([[4], [5]])}])
    assert observations["vector"].tolist() == [[0, 1, 0, 4, 5]]


@given(st.integers(0, 1000))
def test_nested_space_is_encoded_as_by_gymnasium(seed):
    NESTED_SPACE.seed(seed)
    samples = [NESTED_SPACE.sample() for _ in range(3)]
    expected = [spaces.flatten(NESTED_SPACE, sample) for sample in samples]
    np.testing.assert_array_equal(preprocess(NESTED_SPACE, samples)["vector"], expected)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_preprocessing_exports_to_onnx():
    onnxruntime = pytest.importorskip("onnxruntime")
    space = spaces.Tuple([NESTED_SPACE, image(70, 130, 3)], seed=0)
    spec = SpaceSpec.from_spaces(space, BINARY)

    class Preprocessor(torch.nn.Module):
        def forward(self, batches):
            return tuple(preprocess_observations(spec, batches).values())

    examples = [torch.from_numpy(field.make_example(2)) for field in spec.fields]
    names, axes = [field.input_name for field in spec.fields], [{0: "batch"}] * len(examples)
    program = torch.onnx.export(
        Preprocessor().eval(), (examples,), input_names=names, dynamic_shapes=(axes,)
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    batches = stack_observations(spec, [space.sample() for _ in range(5)])
    outputs = session.run(None, {n: x.numpy() for n, x in zip(names, batches, strict=True)})
    for actual, expected in zip(outputs, Preprocessor()(batches), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (image(24, 24), np.full((24, 24), 0.5, np.float32), "float32 with the value 0.5.*uint8"),
        (image(24, 24), np.full((24, 24), 300), "int64 with the value 300.*uint8"),
        (image(24, 24), np.zeros(24, np.uint8), r"shape \(24,\), but its space says \(24, 24\)"),
        (spaces.Discrete(4), 4, "observation is 4, but its space says 0 to 3"),
        (spaces.Discrete(4, start=1), 0, "observation is 0, but its space says 1 to 4"),
        (spaces.Discrete(4), 1.5, "float64 with the value 1.5"),
        (spaces.MultiDiscrete([9, 2]), [5, 2], r"observation\[1\] is 2, but its space says 0 to 1"),
        (spaces.Box(0, 1, (2,)), [0.0, np.nan], "NaN or infinity"),
        (spaces.Box(0, 1, (2,)), [0.0, 1e300], "NaN or infinity"),
        (spaces.Box(0, 1, (2,)), [0.0, None], "should be numeric"),
        (spaces.Box(0, 1, (2,)), (np.zeros(2), {}), "tuple of unequal parts"),
        (spaces.Dict(a=BINARY, goal=BINARY), {"a": 0}, "lacks the key 'goal'"),
        (spaces.Tuple([BINARY, BINARY]), (0,), "lacks the key 1"),
    ],
)
def test_mismatch_with_the_space_is_named(space, observation, message):
    buffer = ObservationBuffer(SpaceSpec.from_spaces(space, BINARY))
    buffer.preprocess([space.sample(), space.sample()])
    with pytest.raises(Ar4eError, match=message):
        buffer.preprocess([space.sample(), observation])


@pytest.mark.parametrize(
    ("space", "batch", "message"),
    [
        (image(2), [[0.0, 0.5]], "float32 with the value 0.5.*uint8"),
        (spaces.Discrete(4), [0, 4], "observation is 4"),
        (spaces.Box(0, 1, (1,)), [[torch.inf]], "NaN or infinity"),
    ],
)
def test_tensors_are_checked_too(space, batch, message):
    with pytest.raises(Ar4eError, match=message):
        convert_to_tensor(SpaceSpec.from_spaces(space, BINARY).fields[0], torch.tensor(batch), 1)


def test_lossless_conversion_and_any_memory_layout_are_accepted():
    (field,) = SpaceSpec.from_spaces(image(2), BINARY).fields
    assert convert_to_tensor(field, np.array([[0.0, 255.0]]), 1).tolist() == [[0, 255]]
    assert convert_to_tensor(field, np.uint8([[1, 2]])[:, ::-1], 1).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "space",
    [
        *(action_space for _, action_space in SPACES.values()),
        spaces.MultiBinary(3),
        spaces.MultiBinary((2, 2)),
        spaces.Box(-1, 1, ()),
        spaces.Box(-0.1, 0.1, (2,), np.float64),
        spaces.Box(0.1, 0.1 + 1e-12, (2,), np.float64),
        spaces.Box(-0.1, 0.3, (2,), np.float16),
        spaces.Box(-np.inf, np.inf, (2,), np.float16),
    ],
)
@pytest.mark.filterwarnings("error")
def test_actions_are_members_of_the_space(space):
    spec = SpaceSpec.from_spaces(BINARY, space).actions
    distribution = make_distribution(spec)
    logits = distribution.compute_logits(1e5 * torch.randn(50, distribution.size)).detach()
    actions = convert_to_env_actions(spec, distribution.to_env(distribution.mode(logits)))
    assert all(space.contains(action) and np.isfinite(action).all() for action in actions)
