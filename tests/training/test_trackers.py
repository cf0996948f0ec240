"""The real clients, with no network: W&B offline, and MLflow on a local store."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import TESTS, quick_train

import ar4e
from ar4e import Ar4eError

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore:codecs.open"),
]
MINIMAL = {"bonus": "none", "task_critic": False, "steps": 128, "eval_episodes": 2}


@pytest.fixture(autouse=True)
def _use_offline_clients(monkeypatch, tmp_path):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_META": "true",
        "WANDB_SILENT": "true",
        **{f"WANDB_{kind}DIR": tmp_path for kind in ("", "CACHE_", "CONFIG_", "DATA_")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri(),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("ar4e.training.recorder.LOG_INTERVAL_STEPS", 64)


@pytest.fixture
def wandb():
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


@pytest.fixture
def mlflow_client():
    return pytest.importorskip("mlflow").MlflowClient()


def read_wandb_records(path):
    """Parse W&B's transaction log: LevelDB's block format, after a 7-byte file header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, payload, records = path.read_bytes(), 7, b"", []
    while offset + 7 <= len(data):
        if (remaining := -offset % 32768) and remaining < 7:
            offset += remaining
        size, kind = int.from_bytes(data[offset + 4 : offset + 6], "little"), data[offset + 6]
        payload += data[offset + 7 : offset + 7 + size]
        offset += 7 + size
        if kind in (1, 4):  # an entire record, or its last fragment
            records.append(Record.FromString(payload))
            payload = b""
    return records


def convert_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def get_mlflow_run(client):
    (run,) = client.search_runs([client.get_experiment_by_name("ar4e").experiment_id])
    return run


def get_mlflow_history(client, name):
    history = client.get_metric_history(get_mlflow_run(client).info.run_id, name)
    return {metric.step: metric.value for metric in history}


def test_wandb_receives_settings_rows_and_summary_in_one_run(wandb):
    run = ar4e.resume(quick_train("run", tracker="wandb", **MINIMAL), 192, quiet=True)
    wandb.teardown()
    paths = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    records = [record for path in paths for record in read_wandb_records(path)]
    starts = [record.run for record in records if record.HasField("run")]
    assert len({(start.run_id, start.project, start.display_name) for start in starts}) == 1
    assert (starts[0].project, starts[0].display_name) == ("ar4e", "run")
    assert convert_items(starts[0].config.update)["env"] == "Corridor-v0"
    rows = [convert_items(record.history.item) for record in records if record.HasField("history")]
    assert [row["step"] for row in rows] == [64, 128, 192]
    assert [row["entropy"] for row in rows] == pytest.approx(run.metrics["entropy"])
    summary = convert_items(item for record in records for item in record.summary.update)
    assert summary["steps"] == 192
    assert summary["evaluation/mean_return"] == run.summary["evaluation"]["mean_return"]


def test_mlflow_receives_settings_rows_and_summary_in_one_run(mlflow_client):
    run = ar4e.resume(quick_train("run", tracker="mlflow", **MINIMAL), 192, quiet=True)
    tracked = get_mlflow_run(mlflow_client)
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert (tracked.data.params["steps"], tracked.data.tags["resumed.steps"]) == ("128", "192")
    expected = dict(zip([64, 128, 192], run.metrics["entropy"], strict=True))
    assert get_mlflow_history(mlflow_client, "entropy") == pytest.approx(expected)
    assert tracked.data.metrics["summary/steps"] == 192
    assert tracked.data.metrics["summary/evaluation/episodes"] == 2


def test_mlflow_accepts_any_metric_name(mlflow_client):
    from ar4e.runs.run_directory import RunDirectory
    from ar4e.training.trackers import open_tracker

    names = ["loss (a=1)", "../x", "/a//b/", "./y"]
    with open_tracker(RunDirectory(Path()), ar4e.Config(tracker="mlflow")) as tracker:
        tracker.add_row({"step": 1, **dict.fromkeys(names, 2.0)})
    assert len(get_mlflow_run(mlflow_client).data.metrics) == len(names)


def test_failure_midway_loses_neither_the_run_nor_rows(mlflow_client):
    def break_store(row):
        if row["step"] == 64:
            Path("store").rename("unreachable")
        elif row["step"] == 192:
            shutil.rmtree("store", ignore_errors=True)
            Path("unreachable").rename("store")

    settings = MINIMAL | {"steps": 192, "agents": 4, "rollout": 16, "serial": True}
    config = ar4e.Config(env="Corridor-v0", tracker="mlflow", **settings)
    with pytest.warns(UserWarning, match="tracker=mlflow failed"):
        run = ar4e.train(config, quiet=True, callback=break_store)
    assert run.summary["finished"]
    assert sorted(get_mlflow_history(mlflow_client, "entropy")) == [64, 128, 192]


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_missing_package_is_an_error_before_the_run(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(Ar4eError, match=f"needs {name}.*pip install"):
        quick_train("run", tracker=name)
    assert not Path("run").exists()


def test_failure_to_start_leaves_the_directory_usable(mlflow_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "404")
    with pytest.raises(Ar4eError, match="tracker=mlflow cannot start"):
        quick_train("run", tracker="mlflow", **MINIMAL)
    assert quick_train("run", **MINIMAL).summary["finished"]


def copy_stored_run(tracker):
    path = Path(shutil.copytree(TESTS / "fixtures/format-3", "run")).absolute()
    with (path / "config.toml").open("a") as file:
        file.write(f'tracker = "{tracker}"\n')
    return path


def test_run_directory_stores_only_an_identifier(mlflow_client):
    path = copy_stored_run("mlflow")
    (path / "tracker.json").write_text('{"id": "team/project/run"}')
    with pytest.raises(Ar4eError, match="id should be 32 hexadecimal digits"):
        ar4e.resume(path, "8k")


def test_wandb_settings_in_a_run_directory_are_refused(wandb, monkeypatch):
    monkeypatch.chdir(copy_stored_run("wandb"))
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nproject = theirs\n")
    with pytest.raises(Ar4eError, match="wandb/settings is inside the run directory"):
        ar4e.resume(".", "8k")
