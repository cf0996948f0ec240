"""A study directory: the manifest of its runs, and the paths of each run's files."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ar4e.errors import Ar4eError, format_suggestion
from ar4e.runs.files import read_json, write_atomically
from ar4e.runs.formats import EARLIER_DEFAULTS, FORMAT, migrate_settings, parse_format_version
from ar4e.runs.run_directory import RunDirectory

MANIFEST = "study.json"

# A single path component, so that a stored manifest cannot name a path outside its directory.
DirectoryName = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
_Inches = Annotated[float, Field(ge=1.5, le=40)]


def _convert_pairs(value: Any) -> Any:
    is_pairs = isinstance(value, list) and all(isinstance(x, list | tuple) for x in value)
    return dict(value) if is_pairs else value


class ReportOptions(BaseModel):
    """What the report of a study compares, and how its figures look.

    Attributes:
        baseline: The variant over which the probability of improvement is computed.
        measure: The score of a run. A task without a success flag always uses its return.
        title: The title of each task's learning curves; `{env}` stands for the task.
        xlabel: The label of the step axis.
        ylabel: The label of the learning curves' vertical axis.
        labels: The legend text of each variant, by its name.
        size: The width and height of every figure, in inches.
        score_ranges: The returns that normalize to 0 and 1, by task.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    baseline: str | None = None
    measure: Literal["success", "return"] = "success"
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    labels: Annotated[dict[str, str], BeforeValidator(_convert_pairs)] = {}
    size: tuple[_Inches, _Inches] | None = None
    score_ranges: dict[str, tuple[float, float]] = {}

    def apply_changes(self, changes: dict[str, Any], runs: list[RunSpec]) -> ReportOptions:
        """Return these options with `changes`, which may name only variants and tasks of `runs`.

        A change whose value is None is ignored.
        """
        for name in changes.keys() - (fields := ReportOptions.model_fields).keys():
            raise Ar4eError(f"unknown report option {name!r}{format_suggestion(name, fields)}")
        changes = {name: value for name, value in changes.items() if value is not None}
        try:
            given = ReportOptions(**changes)
        except ValidationError as error:
            details = error.errors()[0]
            name, message = str(details["loc"][0]), details["msg"]
            raise Ar4eError(f"{name}={changes[name]!r:.60} is invalid: {message}") from None
        variants, envs = [run.variant for run in runs], [run.env for run in runs]
        for option, names, known_names in (
            ("baseline", [] if given.baseline is None else [given.baseline], variants),
            ("labels", given.labels, variants),
            ("score_ranges", given.score_ranges, envs),
        ):
            for name in set(names) - set(known_names):
                choices = ", ".join(map(repr, dict.fromkeys(known_names)))
                raise Ar4eError(f"{option} names {name!r}, but the study has {choices:.300}")
        for env, (low, high) in given.score_ranges.items():
            if low >= high:
                raise Ar4eError(f"score_ranges of {env} should increase, but is {[low, high]}")
        updates = {name: getattr(given, name) for name in changes}
        return self.model_copy(update=updates | {"labels": self.labels | given.labels})


class RunSpec(BaseModel):
    """One run of one variant. Variants with equal settings have the same `directory_name`.

    Attributes:
        directory_name: The run's directory under `runs/`. As planned, it ends in the run's
            identity: a digest of its settings, input files and source code.
        after: The `directory_name` of the run whose snapshot initializes this one.
        snapshot: The step of that snapshot.
        stop_at: For a pre-training run, the last snapshot that this command needs. Not stored.
        input_digests: The digests of the files and code in the identity. Not stored.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    variant: str
    env: str
    seed: int
    directory_name: DirectoryName = Field(validation_alias="folder", serialization_alias="folder")
    settings: dict[str, Any]
    after: DirectoryName | None = None
    snapshot: int = 0
    stop_at: int = 0
    input_digests: dict[str, str] = {}

    @property
    def cell(self) -> str:
        """The name of the runs that differ from this one only in their seed."""
        return f"{self.variant}/{self.env}"

    @property
    def steps(self) -> int:
        """The step at which this command ends the run."""
        return self.stop_at or self.settings["steps"]

    def get_run_directory(self, study_directory: Path) -> RunDirectory:
        return RunDirectory(study_directory / "runs" / self.directory_name)

    def get_log_path(self, study_directory: Path) -> Path:
        return study_directory / "logs" / f"{self.directory_name}.log"

    def get_failure_path(self, study_directory: Path) -> Path:
        return study_directory / "logs" / f"{self.directory_name}.failed"

    def read_summary(self, study_directory: Path) -> dict[str, Any]:
        """Return the run's `summary.json`, or {} if it has not started."""
        return read_json(self.get_run_directory(study_directory).summary_path) or {}

    def is_finished(self, study_directory: Path) -> bool:
        try:
            summary = self.read_summary(study_directory)
        except Ar4eError:  # executing the run reports the damage without stopping the others
            return False
        return bool(summary.get("finished")) and summary["steps"] >= self.stop_at


class Study(BaseModel):
    """The manifest of a study.

    Attributes:
        digest: Identifies the study's definition, before any narrowing.
        defaults: The values of unset settings, where they are not those of this version.
        adopted_runs: Directories of earlier formats, by the identity that was established for them.
    """

    format: int = FORMAT
    name: str
    digest: str
    is_poster: bool = False
    report_options: ReportOptions = ReportOptions()
    defaults: dict[Literal["network", "noise_steps", "self_imitation"], Any] = {}
    adopted_runs: dict[str, DirectoryName] = {}
    entries: list[RunSpec]

    @property
    def distinct_runs(self) -> list[RunSpec]:
        """The first entry of each run directory."""
        runs: dict[str, RunSpec] = {}
        for run in self.entries:
            runs.setdefault(run.directory_name, run)
        return list(runs.values())

    def write(self, directory: Path) -> None:
        excluded = {"entries": {"__all__": {"stop_at", "input_digests"}}}
        write_atomically(directory / MANIFEST, self.model_dump_json(indent=1, exclude=excluded))

    @classmethod
    def read(cls, directory: Path) -> Study | None:
        """Return the manifest in `directory` in the current format, or None if it has none."""
        path = directory / MANIFEST
        if (data := read_json(path)) is None:
            return None
        if not isinstance(data, dict):
            raise Ar4eError(f"{path} is damaged: it should hold a JSON object")
        version = parse_format_version(data.get("format"), path)
        try:
            defaults = {"defaults": EARLIER_DEFAULTS} if version < 4 else {}
            study = cls.model_validate(data | defaults | {"format": FORMAT})
        except ValidationError as error:
            details = error.errors()[0]
            location = ".".join(map(str, details["loc"]))
            raise Ar4eError(f"{path} is damaged: {location}: {details['msg']}") from None
        for run in study.entries:
            run.settings = migrate_settings(run.settings, version)
        return study
