import shutil
from pathlib import Path

import pytest
from helpers import quick_train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ar4e
from ar4e.runs.checkpoint import read_checkpoint

SNAPSHOT = "run/checkpoints/step-128.safetensors"


@pytest.fixture(autouse=True)
def run(no_report, monkeypatch):
    monkeypatch.setattr("ar4e.training.recorder.LOG_INTERVAL_STEPS", 64)
    settings = {"bonus": "none", "task_critic": False, "eval_episodes": 2}
    return quick_train("run", snapshots=[64, 128, 384], steps=512, **settings)


def read_state(directory):
    paths = [
        p
        for pattern in ("*.csv", "*.safetensors", "summary.json", "config.toml")
        for p in Path(directory).rglob(pattern)
    ]
    is_archive = "superseded" in str(directory)
    return {p.name: p.read_bytes() for p in paths if is_archive or "superseded" not in str(p)}


def read_checkpoint_steps():
    return {p.stem: read_checkpoint(p).progress.steps for p in Path("run/checkpoints").iterdir()}


def read_event_steps():
    return [event.step for event in EventAccumulator("run").Reload().Scalars("entropy")]


def test_rollback_retains_the_later_state_apart():
    original = read_state("run")
    run = ar4e.resume(SNAPSHOT, 256, quiet=True)
    assert read_state("run/superseded-1") == original
    assert read_checkpoint_steps() == {"step-64": 64, "step-128": 128, "latest": 256, "best": 256}
    assert run.summary["steps"] == run.summary["evaluation"]["steps_trained"] == 256
    assert run.metrics["step"].tolist() == read_event_steps() == [64, 128, 192, 256]
    assert len(run.episodes["step"]) == run.summary["episodes"]


def test_rollback_is_undone_exactly():
    original = read_state("run")
    ar4e.resume(SNAPSHOT, 256, quiet=True)
    branch = read_state("run")
    ar4e.resume("run/superseded-1/latest.safetensors", quiet=True)
    assert read_state("run") == original
    assert read_state("run/superseded-2") == branch
    run = ar4e.resume("run", 576, quiet=True)
    assert run.metrics["step"].tolist() == read_event_steps() == list(range(64, 577, 64))
    assert len(run.episodes["step"]) == run.summary["episodes"]


def test_rollback_without_training_truncates_the_logs_and_never_reuses_a_number():
    ar4e.resume(SNAPSHOT, 192, quiet=True)
    ar4e.resume(SNAPSHOT, 192, quiet=True)
    shutil.rmtree("run/superseded-1")
    run = ar4e.resume(SNAPSHOT, 128, quiet=True)
    assert sorted(p.name for p in run.path.glob("superseded-*")) == ["superseded-2", "superseded-3"]
    assert run.metrics["step"].tolist() == [64, 128]
    assert read_checkpoint_steps()["best"] == 128


def test_copy_of_the_latest_checkpoint_needs_no_rollback():
    ar4e.resume("run/checkpoints/best.safetensors", 576, quiet=True)
    assert not list(Path("run").glob("superseded-*"))


def test_rollback_recovers_from_a_damaged_latest_checkpoint():
    Path("run/checkpoints/latest.safetensors").write_bytes(b"damaged")
    assert ar4e.resume(SNAPSHOT, 192, quiet=True).summary["steps"] == 192


def test_interrupted_rollback_cannot_resume_a_mixed_state(monkeypatch):
    original = read_state("run")
    with monkeypatch.context() as patch:
        patch.setattr("ar4e.runs.rollback.read_if_valid", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ar4e.resume(SNAPSHOT, 256)
    with pytest.raises(ar4e.Ar4eError, match=r"(?s)latest.safetensors.*step-128"):
        ar4e.resume("run")
    assert read_state("run/superseded-1") == original
    assert ar4e.resume(SNAPSHOT, 256, quiet=True).metrics["step"].tolist() == [64, 128, 192, 256]
