"""The recorder, fed with simulated workers whose true success rate is known."""

from pathlib import Path

import numpy as np
import pytest
from helpers import describe_env, read_csv_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ar4e import Config
from ar4e.episodes import Episode
from ar4e.runs.checkpoint import read_checkpoint
from ar4e.runs.files import read_json
from ar4e.runs.logs import read_metrics, read_paths
from ar4e.runs.progress import Progress
from ar4e.runs.run_directory import RunDirectory
from ar4e.training.messages import IterationResult
from ar4e.training.recorder import Recorder

ROLLOUT = 64


@pytest.fixture
def make_recorder():
    recorders = []

    def make(progress=None, **settings):
        config = Config(rollout=ROLLOUT, steps=10**9, **settings)
        env = describe_env("Corridor-v0")
        recorders.append(Recorder(RunDirectory(Path()), config, env, progress or Progress()))
        return recorders[-1]

    yield make
    for recorder in recorders:
        recorder.close()


class SimulatedWorker:
    """Plays episodes for which `draw(env_index)` returns (length, success, return)."""

    def __init__(self, env_indices, draw):
        self.draw, self.time = draw, 0
        self.outcomes = {index: draw(index) for index in env_indices}
        self.end_times = {index: outcome[0] for index, outcome in self.outcomes.items()}

    def collect(self):
        episodes = []
        for index in self.outcomes:
            while (end_step := self.end_times[index] - self.time) <= ROLLOUT:
                length, success, episode_return = self.outcomes[index]
                episodes.append(Episode(index, length, episode_return, success, None, end_step))
                self.outcomes[index] = self.draw(index)
                self.end_times[index] += self.outcomes[index][0]
        self.time += ROLLOUT
        return IterationResult(len(self.outcomes), episodes, 0, {})


def make_coin(seed=0, rate=0.8):
    generator = np.random.default_rng(seed)
    return lambda _: (3, True, 1.0) if generator.random() < rate else (1000, False, 0.0)


def record_rollouts(recorder, worker, count):
    for _ in range(count):
        recorder.add([worker.collect()], recorder.progress.seconds + 1)


def record_result(recorder, episodes=(), metrics=None, **fields):
    result = IterationResult(recorder.config.agents, list(episodes), 0, metrics or {}, **fields)
    recorder.add([result], recorder.progress.seconds + 1)
    recorder.write_row()


def assert_rates_near(expected):
    rates = read_metrics(Path())["success_rate"]
    rates = rates[~np.isnan(rates)]
    assert abs(rates.mean() - expected) < 0.06 and abs(rates - expected).max() < 0.15


@pytest.mark.parametrize(("agents", "rollout_count"), [(4, 1000), (64, 100), (2048, 34)])
def test_long_failures_are_not_hidden_by_short_successes(make_recorder, agents, rollout_count):
    recorder = make_recorder(agents=agents)
    record_rollouts(recorder, SimulatedWorker(range(agents), make_coin()), rollout_count)
    assert recorder.progress.solved_at_step is None and not recorder.should_stop
    assert_rates_near(0.8)


def test_rates_are_unbiased_with_asynchronous_workers(make_recorder):
    recorder, coin = make_recorder(agents=64, learner="a3c"), make_coin(1)
    slow, fast = SimulatedWorker(range(32), coin), SimulatedWorker(range(32, 64), coin)
    for _ in range(50):
        record_rollouts(recorder, fast, 5)
        record_rollouts(recorder, slow, 1)
    assert recorder.progress.solved_at_step is None and not recorder.should_stop
    assert_rates_near(0.8)


def test_rates_are_unbiased_across_resumes(make_recorder):
    progress = Progress()
    for seed, rollout_count in enumerate([2] * 8 + [40, 2, 2, 40]):
        recorder = make_recorder(progress, agents=64)
        record_rollouts(recorder, SimulatedWorker(range(64), make_coin(seed)), rollout_count)
        recorder.save({})
        progress = read_checkpoint(recorder.run_directory.latest).progress
    assert progress.solved_at_step is None and not recorder.should_stop
    assert_rates_near(0.8)


def test_one_long_episode_does_not_delay_solved_or_the_stop(make_recorder):
    recorder = make_recorder(agents=5)
    worker = SimulatedWorker(range(5), lambda index: (4, True, 1.0) if index else (10**9, False, 0))
    record_rollouts(recorder, worker, 3)
    assert recorder.progress.solved_at_step == 24 * 4 * 5  # the 95th success is in round 24
    assert not recorder.should_stop
    record_rollouts(recorder, worker, 1)
    assert recorder.should_stop and not recorder.progress.successes
    record_rollouts(recorder, worker, 5)
    assert recorder.progress.compute_recent_metrics()["success_rate"] == 1


def test_rejected_stop_needs_a_new_window(make_recorder):
    recorder, worker = make_recorder(agents=1), SimulatedWorker([0], lambda _: (2, True, 1.0))
    record_rollouts(recorder, worker, 7)
    assert recorder.should_stop
    recorder.progress.reject_stop()
    record_rollouts(recorder, worker, 7)  # the first is within the backoff
    assert not recorder.should_stop
    record_rollouts(recorder, worker, 1)
    assert recorder.should_stop


def test_best_is_not_chosen_by_the_first_short_episodes(make_recorder):
    recorder, generator = make_recorder(agents=64), np.random.default_rng(0)
    lengths = [5] + [300] * 3

    def draw(_):
        return (length := int(generator.choice(lengths))), None, -float(length)

    worker = SimulatedWorker(range(64), draw)
    for rollout_index in range(30):
        if rollout_index == 15:
            lengths[:] = [30]
        record_rollouts(recorder, worker, 1)
        recorder.save({})
    assert recorder.progress.best_score == (0, -30)
    assert read_checkpoint(recorder.run_directory.best).progress.steps == recorder.saved_step


def test_best_is_not_replaced_by_a_policy_whose_episodes_stop_ending(make_recorder):
    recorder, worker = make_recorder(agents=8), SimulatedWorker(range(8), lambda _: (4, True, 1.0))
    record_rollouts(recorder, worker, 1)
    recorder.save({})
    worker.draw = lambda _: (1000, False, 0.0)
    for _ in range(2):
        record_rollouts(recorder, worker, 1)
        recorder.save({})
    assert read_checkpoint(recorder.run_directory.best).progress.steps == 8 * ROLLOUT


def test_unscored_episode_counts_only_for_the_first_reward(make_recorder):
    recorder = make_recorder(agents=2)
    record_result(recorder, [Episode(0, 9, -3.0, False, None, 9)])
    assert recorder.progress.first_reward_step is None
    record_result(recorder, [Episode(1, 69, -2.0, True, None, 5, is_scored=False)])
    record_result(recorder, [Episode(1, 69, 1.0, True, None, 10)])
    assert recorder.progress.first_reward_step == 2 * (ROLLOUT + 5)
    assert [row["return"] for row in read_csv_rows("episodes.csv")] == ["-3", "1"]


def test_first_reward_is_found_before_its_episode_ends(make_recorder):
    recorder = make_recorder(agents=2)
    record_result(recorder, [Episode(0, 9, 1.0, True, None, 9)], first_reward_step=7)
    assert recorder.progress.first_reward_step == 14


def test_any_metric_name_is_logged(make_recorder):
    recorder = make_recorder(agents=2)
    record_result(recorder, metrics={"early": 1.0})
    record_result(recorder, metrics={'a,"b"': 2.0, "step": 3.0, "=1+1": 4.0})
    recorder.save({})
    record_result(make_recorder(recorder.progress, agents=2), metrics={"early": 5.0, "é": 6.0})
    metrics, nan = read_metrics(Path()), np.nan
    expected = {
        "step": [128, 256, 384],
        "early": [1, nan, 5],
        'a,"b"': [nan, 2, nan],
        "custom_step": [nan, 3, nan],
        "=1+1": [nan, 4, nan],
        "é": [nan, nan, 6],
    }
    np.testing.assert_equal({name: metrics[name].tolist() for name in expected}, expected)
    assert "'=1+1" in read_csv_rows("metrics.csv")[0]
    events = EventAccumulator(".").Reload()
    assert [(event.step, event.value) for event in events.Scalars("early")] == [(128, 1), (384, 5)]
    assert events.Scalars("é")[0].value == 6


@pytest.mark.parametrize("scale", [1e-4, 1e6])
def test_paths_are_exact_at_any_scale(make_recorder, scale):
    positions = np.float32(scale * np.random.default_rng(0).normal(size=(11, 2)).cumsum(0))
    record_result(make_recorder(agents=2), [Episode(0, 10, 0.0, None, positions, 10)])
    ((step, stored),) = read_paths(Path())
    assert step == 20 and np.array_equal(np.float32(stored), positions)
    assert scale / 4 < read_json(Path("run.json"))["cell_size"] < scale * 4
    assert int(read_csv_rows("episodes.csv")[0]["cells"]) >= 4
