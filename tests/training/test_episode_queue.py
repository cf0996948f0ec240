import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ar4e.episodes import Episode
from ar4e.training.episode_queue import MAX_PENDING_PER_ENV, EpisodeQueue


def make_episode(env_index, identifier=0, success=True, is_scored=True):
    return Episode(env_index, 1, identifier, success, None, is_scored=is_scored)


def test_episodes_wait_for_earlier_starts():
    queue = EpisodeQueue(2, 0)
    for step in range(1, 11):
        queue.add(make_episode(1, step), step)
    assert queue.pop_prefix() == ([], [], [])
    queue.add(make_episode(0, -1, success=False), 11)
    successes, returns, _ = queue.pop_prefix()
    assert returns == [-1, *range(1, 11)]
    assert successes == [False] + [True] * 10


def test_short_prefix_is_not_released():
    queue = EpisodeQueue(64, 0)
    for index in range(20):
        queue.add(make_episode(index), 1)
    assert queue.pop_prefix() == ([], [], [])


def test_running_episodes_count_as_failures_in_a_window():
    queue = EpisodeQueue(10, 0)
    for index in range(1, 10):
        queue.add(make_episode(index), 100 + index)
    assert queue.find_passing_step([], window=10, required=9) == 109
    assert queue.find_passing_step([], window=10, required=10) is None
    assert queue.find_passing_step([True] * 9, window=10, required=10) is None
    assert queue.find_passing_step([True] * 8, window=10, required=9) == 101


def test_endless_episode_neither_blocks_nor_grows_the_queue():
    queue, released_count = EpisodeQueue(2, 0), 0
    for step in range(1, 1001):
        queue.add(make_episode(1), step)
        released_count += len(queue.pop_prefix()[0])
        assert len(queue) <= 2 * MAX_PENDING_PER_ENV
    assert (released_count, len(queue)) == (1000, 1)
    queue.add(make_episode(0, -1), 1001)
    queue.add(make_episode(1, 5), 1002)
    assert queue.pop_prefix()[1] == [5, -1]


@given(st.lists(st.tuples(st.integers(0, 3), *[st.booleans()] * 3), min_size=20, max_size=80))
def test_queue_matches_a_direct_computation(events):
    queue, released = EpisodeQueue(4, 0), []
    starts, running = [None] * 4, list(range(4))
    for step, (index, success, is_scored, pops) in enumerate(events, 1):
        episode = make_episode(index, step, success, is_scored)
        queue.add(episode, step)
        starts[running[index]], running[index] = episode, len(starts)
        starts.append(None)
        outcomes = [bool(e and e.success) for e in starts if e is None or e.is_scored]
        earlier = [starts_episode.success for starts_episode in released]
        start = max(0, len(released) - 5)
        expected = np.convolve(outcomes[start:], np.ones(5)).max() >= 4
        assert (queue.find_passing_step(earlier, 5, 4) is not None) == expected
        if pops:
            prefix = [e for e in starts[: starts.index(None)] if e.is_scored]
            new = prefix[len(released) :] if len(prefix) >= 8 else []
            assert queue.pop_prefix()[1] == [e.episode_return for e in new]
            released += new
