import signal

import pytest
import torch
import toy_envs  # noqa: F401
from helpers import quick_train
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A background job ignores SIGINT and nohup SIGHUP, which the tests' commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))  # or each model leaves a directory behind
    torch.manual_seed(0)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a report takes longer than most toy runs do."""
    monkeypatch.setattr("ar4e.report.run_page.write_run_page", lambda *_: None)


@pytest.fixture
def short_warm_up(monkeypatch):
    """The task critic's warm-up is most of a short run, and only one that must learn needs it."""
    monkeypatch.setattr("ar4e.learners.extrinsic_critic.WARM_UP_ROUNDS", 1)


@pytest.fixture(scope="session")
def maze_run(tmp_path_factory):
    """A short run of the poster preset on the real engine. Tests must not change it."""
    out = tmp_path_factory.mktemp("maze") / "run"
    return quick_train(out, "dense", preset="poster", agents=2, steps=3200, eval_episodes=2)
