import torch
from helpers import make_random_transitions

from ar4e.transitions import concatenate_transitions


def test_concatenated_slices_equal_the_original():
    original = make_random_transitions(ends=[(1, 1)])
    joined = concatenate_transitions([original.slice_time(0, 1), original.slice_time(1, 6)])
    torch.testing.assert_close(vars(joined), vars(original))


def test_mean_ignores_steps_that_end_an_episode():
    transitions = make_random_transitions(steps=2, agents=2, ends=[(0, 1)])
    assert transitions.mean(torch.tensor([[1, torch.nan], [2, 6]])) == 3
