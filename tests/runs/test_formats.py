import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import TESTS, quick_train

import ar4e
from ar4e.runs.checkpoint import read_checkpoint
from ar4e.runs.formats import FORMAT, migrate_arrays, migrate_settings

pytestmark = pytest.mark.usefixtures("short_warm_up")


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.long), 3, 4])
def test_each_format_evaluates_reports_and_resumes(version):
    from ar4e.report import write_report

    path = Path(shutil.copytree(TESTS / f"fixtures/format-{version}", "run"))
    stored = ar4e.Run(path)
    stored_entropy = stored.metrics["entropy"]
    assert ar4e.evaluate(path, episodes=20).success_rate >= 0.95
    assert f"{stored.summary['solved_at_step']:,}" in Path(write_report(path)).read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ar4e.report.run_page.write_run_page", lambda *_: None)
        run = ar4e.resume(path, stored.summary["steps"] + 512, quiet=True)
    assert run.summary["steps"] == stored.summary["steps"] + 512
    assert run.summary["solved_at_step"] == stored.summary["solved_at_step"] is not None
    assert run.summary["evaluation"]["success_rate"] >= 0.9
    assert run.summary["first_reward_step"] <= run.episodes["step"][run.episodes["success"] == 1][0]
    assert json.loads((path / "run.json").read_text())["format"] == FORMAT
    assert np.array_equal(run.metrics["entropy"][:-1], stored_entropy)
    assert run.metrics["approx_kl"][-1] >= 0


@pytest.mark.usefixtures("no_report")
def test_format_1_checkpoint_loses_only_its_removed_head():
    path = TESTS / "fixtures/format-1/checkpoints/latest.safetensors"
    stored, migrated = safetensors.numpy.load_file(path), read_checkpoint(path).arrays
    removed = {
        f"{prefix}.place.{name}"
        for prefix in ("policy", "adam.policy.mean", "adam.policy.square")
        for name in ("weight", "bias")
    }
    weights = {name: x for name, x in stored.items() if not name.startswith("worker")}
    assert removed <= weights.keys()
    expected = {
        k.replace("places.", "embedding."): x for k, x in weights.items() if k not in removed
    }
    actual = {k: x for k, x in migrated.items() if not k.startswith(("worker", "returns."))}
    np.testing.assert_equal(actual, expected)
    assert quick_train("run", init_from=path, steps=64).summary["finished"]


def test_matrices_that_muon_trained_get_second_moments():
    path, key = TESTS / "fixtures/format-3/checkpoints/latest.safetensors", "critic.%s.first.weight"
    stored, migrated = safetensors.numpy.load_file(path), read_checkpoint(path).arrays
    mean, square = (migrated["adam." + key % kind] for kind in ("mean", "square"))
    assert not stored["adam." + key % "square"].any()
    assert 0.05 < np.abs(mean / np.sqrt(square)).mean() < 0.3  # Adam's usual step on noise


def test_removed_bonus_continues_as_its_episodic_part():
    assert migrate_settings({"bonus": "episodic-ar4e"}, 3)["bonus"] == "episodic"
    names = ["bonus.lifelong.bias", "adam.bonus.mean.lifelong.bias", "bonus.places.bias"]
    assert list(migrate_arrays(dict.fromkeys(names, np.ones(1)), 3)) == ["bonus.embedding.bias"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env": "ALE/Pong-v5"}, "ale_py:ALE/Pong-v5"),
        ({"env": "VizdoomBasic-v1"}, "vizdoom.gymnasium_wrapper:VizdoomBasic-v1"),
        ({"env": "ale_py:ALE/Pong-v5"}, "ale_py:ALE/Pong-v5"),
        ({"env": "ALE/Pong-v5", "wrappers": []}, "ALE/Pong-v5"),
    ],
)
def test_earlier_run_does_not_gain_preprocessing(settings, expected):
    assert migrate_settings(settings, 3)["env"] == expected
