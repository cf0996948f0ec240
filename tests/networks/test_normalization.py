import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ar4e import Config
from ar4e.networks.encoders import Encoder
from ar4e.networks.normalization import MeanCentering, RunningMeanStd
from ar4e.spaces import SpaceSpec


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_running_moments_equal_those_of_all_the_data(sizes):
    data, moments = 3 * torch.randn(sum(sizes), 2) + 100, RunningMeanStd((2,))
    for batch in data.split(sizes):
        moments.update(batch)
    torch.testing.assert_close(moments.mean, data.mean(0))
    torch.testing.assert_close(moments.variance, data.var(0, correction=0), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("dtype", "unit"), [("uint8", 1), ("float32", 1 / 255)])
def test_per_image_normalization_is_contrast_invariant(dtype, unit):
    frames = SpaceSpec.from_spaces(
        spaces.Box(0, 255 * unit, (1, 24, 24), dtype), spaces.Discrete(2)
    )
    stripes = (torch.arange(24) % 2).expand(24, 24)[..., None]
    images = torch.stack([20 + 200 * stripes, 30 + 60 * stripes, 90 + 0 * stripes]) * unit
    batch = {"image0": images.to(getattr(torch, dtype))}
    encoder = Encoder(frames, Config(local_contrast=True), torch.float32)
    encoder.update_normalization(batch)
    bright, faint, blank = encoder.standardize("image0", batch)
    torch.testing.assert_close(bright, 2.0 * stripes - 1, atol=0.01, rtol=0)
    torch.testing.assert_close(faint, bright, atol=0.06, rtol=0)
    assert blank.abs().max() < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_each_patch_is_standardized_by_its_own_statistics(dtype, tolerance):
    frames = SpaceSpec.from_spaces(spaces.Box(0, 255, (1, 28, 28), "uint8"), spaces.Discrete(2))
    images = torch.randint(40, 80, (15, 28, 28, 1), dtype=torch.uint8)
    images[:, :7, :7] = torch.randint(256, (15, 7, 7, 1))
    images[:, -7:, -7:] = 9
    encoder = Encoder(frames, Config(), dtype)
    encoder.update_normalization({"image0": images})
    patches = images.float().view(15, 4, 7, 4, 7)
    variance, mean = torch.var_mean(patches, (0, 2, 4), correction=0, keepdim=True)
    standardized = ((patches - mean) / (variance + variance.mean() / 16).sqrt()).view(images.shape)
    expected = encoder.trunks["image0"](standardized)
    actual = encoder({"image0": images}).float()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_centering_updates_only_in_training_mode():
    centering, features = MeanCentering(2), torch.tensor([[1.0, 10], [3, 30]], requires_grad=True)
    assert torch.equal(centering.eval().center_features(features), features)
    centered = centering.train().center_features(features)
    assert torch.equal(centered, features)  # as the actor computed them
    assert torch.autograd.grad(centered[0, 0], features)[0].tolist() == [[0.5, 0], [-0.5, 0]]
    assert centering.eval().center_features(features).tolist() == [[-1, -10], [1, 10]]
