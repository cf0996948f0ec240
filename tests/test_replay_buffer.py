import torch
from hypothesis import given
from hypothesis import strategies as st

from ar4e.replay_buffer import ReplayBuffer


@given(st.integers(0, 1000), st.lists(st.integers(1, 12), min_size=1, max_size=6))
def test_buffer_holds_latest_steps_and_counts_stop_at_episode_ends(seed, sizes):
    torch.manual_seed(seed)
    total, buffer = sum(sizes), ReplayBuffer(capacity=20)
    ended, ids = torch.rand(total, 2) < 0.25, torch.arange(2 * total).view(total, 2)
    for segment_ended, segment_ids in zip(ended.split(sizes), ids.split(sizes), strict=True):
        buffer.add({"ended": segment_ended, "id": segment_ids})
    times, envs = buffer.sample(30)
    assert times.min() >= total - 10
    assert torch.equal(buffer.get("id", times, envs), ids[times, envs])
    for t, env, count in zip(
        times, envs, buffer.count_remaining_steps(times, envs, 4), strict=True
    ):
        assert not ended[t : t + count, env].any()
        assert count == 4 or t + count == total - 1 or ended[t + count, env]


@given(st.integers(0, 1000), st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_final_rows_follow_their_truncated_steps_in_each_environment(seed, sizes):
    torch.manual_seed(seed)
    buffer, expected = ReplayBuffer(capacity=24), [[], [], []]
    for size in sizes:
        frames = torch.randint(100, (size, 3, 1), dtype=torch.uint8).repeat(1, 1, 8)
        truncated = torch.rand(size, 3) < 0.4
        final_rows = {"frame": frames[truncated] + 100, "ended": truncated[truncated]}
        buffer.add({"frame": frames, "ended": torch.zeros_like(truncated)}, truncated, final_rows)
        for env, rows in enumerate(expected):
            for value, is_truncated in zip(
                frames[:, env, 0].tolist(), truncated[:, env], strict=True
            ):
                rows += [value, value + 100] if is_truncated else [value]
    for env, rows in enumerate(expected):
        times = torch.arange(buffer.start_index[env], buffer.end_index[env])
        assert buffer.get("frame", times, torch.tensor(env))[:, -1].tolist() == rows[-8:]
