import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from ar4e import losses


def test_regression_is_the_summed_square():
    assert losses.regression(tensor([[1.0, 2], [0, 0]]), tensor([[4.0, 6], [0, 1]])).tolist() == [
        25,
        1,
    ]


def test_triplet_ranks_the_target_nearer_than_the_other_actions_prediction():
    predicted, target = torch.zeros(2, 2), tensor([[1.0, 1], [1, 1]])
    negative = tensor([[0.0, 2], [3, 3]])
    assert losses.triplet(predicted, target, negative, margin=5).tolist() == [5 + 2 - 4, 0]


def test_inverse_is_cross_entropy():
    logits = tensor([[0.1, 0.2, 0.3, 0.4], [1, 1, 1, 1]]).log()
    assert losses.inverse(logits, tensor([3, 0])).tolist() == pytest.approx(
        [-math.log(0.4), math.log(4)]
    )


def test_info_nce_counts_both_directions():
    one_direction = -math.log(math.e**2 / (math.e**2 + 1))
    assert losses.compute_info_nce_loss(torch.eye(2), torch.eye(2), 0.5).tolist() == pytest.approx(
        [2 * one_direction] * 2
    )


def test_ppo_loss_clips_only_gains():
    ratio, advantage = tensor([2.0, 2, 0.5, 0.5]), tensor([1.0, -1, 1, -1])
    assert losses.compute_ppo_clip_loss(ratio.log(), advantage, 0.2).tolist() == pytest.approx(
        [-1.2, 2, -0.5, 0.8]
    )


@given(st.lists(st.integers(1, 3), max_size=3))
def test_losses_preserve_leading_axes(shape):
    x, actions = torch.randn(*shape, 5), torch.zeros(shape, dtype=torch.long)
    results = losses.regression(x, x), losses.triplet(x, x, x, 1.0), losses.inverse(x, actions)
    assert [list(result.shape) for result in results] == [shape] * 3
