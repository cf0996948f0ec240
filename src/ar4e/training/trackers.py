"""Sending a run's settings, metrics and summary to Weights & Biases or MLflow.

The destination comes from the client's own configuration. A run directory stores only a random
identifier, so a directory from someone else cannot redirect any data.
"""

import importlib
import re
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol

from ar4e.config import Config
from ar4e.errors import Ar4eError, require_extra
from ar4e.runs.files import read_json, write_json
from ar4e.runs.run_directory import RunDirectory

DEFAULT_PROJECT = "ar4e"
RETRY_SECONDS = 600  # after a failure, because a failing call can block training for minutes

type Status = Literal["FINISHED", "KILLED", "FAILED"]


class _Client(Protocol):
    def log_row(self, row: Mapping[str, float]) -> None: ...
    def finish(self, summary: Mapping[str, Any], status: Status) -> None: ...


class Tracker:
    """Forwards rows to a client. A failure is a warning, and the rows are sent again later.

    Attributes:
        summary: What `close` sends as the run's summary.
    """

    def __init__(self, name: str, client: _Client) -> None:
        self._name, self._client = name, client
        self._unsent_rows: deque[Mapping[str, float]] = deque()
        self._retry_time = 0.0
        self.summary: dict[str, Any] = {}

    def add_row(self, row: Mapping[str, float]) -> None:
        """Send a row of metrics, or queue it after a recent failure."""
        self._unsent_rows.append(row)
        if time.monotonic() >= self._retry_time:
            self._send_rows()

    def close(self, status: Status) -> None:
        """Send the remaining rows and the summary, and end the tracker's run."""
        self._send_rows()
        with self._warn_of_failure():
            self._client.finish(_flatten_table(self.summary), status)

    def _send_rows(self) -> None:
        with self._warn_of_failure():
            while self._unsent_rows:
                self._client.log_row(self._unsent_rows[0])
                self._unsent_rows.popleft()

    @contextmanager
    def _warn_of_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._retry_time = time.monotonic() + RETRY_SECONDS
            warnings.warn(
                f"tracker={self._name} failed, but the run directory has all the data: {error}",
                stacklevel=1,
            )


def import_tracker(name: str) -> None:
    """Raise `Ar4eError` if the package of the `tracker` setting is not installed."""
    if name != "none":
        with require_extra(name):
            importlib.import_module(name)


@contextmanager
def open_tracker(run_directory: RunDirectory, config: Config) -> Iterator[Tracker | None]:
    """Start or continue the tracker's run, if there is a tracker, and end it after the block."""
    if config.tracker == "none":
        yield None
        return
    run_id = _read_run_id(run_directory.tracker_path) or uuid.uuid4().hex
    make_client = _WandbClient if config.tracker == "wandb" else _MlflowClient
    try:
        client = make_client(run_id, run_directory.path.resolve(), config.to_dict())
    except Exception as error:
        raise Ar4eError(f"tracker={config.tracker} cannot start: {error}") from error
    tracker = Tracker(config.tracker, client)
    try:
        write_json(run_directory.tracker_path, {"id": run_id})
        yield tracker
    except BaseException as error:
        tracker.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    tracker.close("FINISHED")


class _WandbClient:
    def __init__(self, run_id: str, run_path: Path, settings: dict[str, Any]) -> None:
        import wandb

        for name in ("wandb", ".wandb"):
            # W&B reads its server from this file when the working directory is the run's.
            if (path := Path(name, "settings")).exists() and Path.cwd().is_relative_to(run_path):
                raise ValueError(f"{path} is inside the run directory; resume from outside it")
        self._run = wandb.init(
            project=wandb.setup().settings.project or DEFAULT_PROJECT,
            id=f"ar4e-{run_id}",
            name=wandb.setup().settings.run_name or run_path.name,
            config=settings,
            resume="allow",
            reinit="create_new",  # leaves a run that the calling program has started alone
            settings=wandb.Settings(console="off"),
        )
        # W&B drops a row whose own step decreases, as it would on a resume after a crash.
        self._run.define_metric("*", step_metric="step")

    def log_row(self, row: Mapping[str, float]) -> None:
        self._run.log(dict(row))

    def finish(self, summary: Mapping[str, Any], status: Status) -> None:
        self._run.summary.update(dict(summary))
        self._run.finish(exit_code=int(status != "FINISHED"))


class _MlflowClient:
    def __init__(self, run_id: str, run_path: Path, settings: dict[str, Any]) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag
        from mlflow.environment_variables import MLFLOW_EXPERIMENT_ID, MLFLOW_EXPERIMENT_NAME

        client = self._client = mlflow.MlflowClient()
        experiment_id = MLFLOW_EXPERIMENT_ID.get()  # `mlflow.set_experiment` sets it too
        if experiment_id is None:
            name = MLFLOW_EXPERIMENT_NAME.get() or DEFAULT_PROJECT
            try:
                experiment_id = client.create_experiment(name)
            except mlflow.MlflowException:  # a study's runs may create it at the same time
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise
                experiment_id = experiment.experiment_id
        runs = client.search_runs([experiment_id], f"tags.`ar4e.id` = '{run_id}'")
        tags = {"ar4e.id": run_id}
        run = runs[0] if runs else client.create_run(experiment_id, None, tags, run_path.name)
        self._id, stored = run.info.run_id, run.data.params
        client.update_run(self._id, "RUNNING")
        values = {name: str(value) for name, value in settings.items()}
        client.log_batch(
            self._id,
            params=[Param(name, value) for name, value in values.items() if name not in stored],
            # A parameter is immutable, so a setting that a resume has changed becomes a tag.
            tags=[RunTag(f"resumed.{k}", v) for k, v in values.items() if stored.get(k, v) != v],
        )

    def log_row(self, row: Mapping[str, float]) -> None:
        self._log_metrics({k: v for k, v in row.items() if k != "step"}, int(row["step"]))

    def finish(self, summary: Mapping[str, Any], status: Status) -> None:
        numbers = {f"summary/{k}": v for k, v in summary.items() if isinstance(v, int | float)}
        self._log_metrics(numbers, summary.get("steps", 0))
        for name, value in summary.items():
            if isinstance(value, str | list):
                self._client.set_tag(self._id, f"summary/{name}", value)
        self._client.set_terminated(self._id, status)

    def _log_metrics(self, values: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        timestamp = time.time_ns() // 10**6
        metrics = [Metric(_escape_name(k), float(v), timestamp, step) for k, v in values.items()]
        self._client.log_batch(self._id, metrics)


def _escape_name(name: str) -> str:
    """Replace what MLflow rejects in a metric's name: punctuation, and relative path segments."""
    segments = re.sub(r"[^\w./ :-]", "_", name)[:250].split("/")
    return "/".join(re.sub(r"^\.\.+|^\.?$", "_", segment) for segment in segments)


def _read_run_id(path: Path) -> str | None:
    match read_json(path):
        case None:
            return None
        case {"id": str(run_id)} if re.fullmatch("[0-9a-f]{32}", run_id):
            return run_id
    raise Ar4eError(f"{path} is damaged: id should be 32 hexadecimal digits")


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, Mapping):
            values |= _flatten_table(value, f"{prefix}{name}/")
        elif value is not None:
            values[f"{prefix}{name}"] = value
    return values
