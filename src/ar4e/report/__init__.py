"""One offline HTML page for a run or a study. Matplotlib loads only when a page is written."""

from os import PathLike
from pathlib import Path
from typing import Any

from ar4e.errors import Ar4eError
from ar4e.runs.files import read_json
from ar4e.runs.run_directory import RunDirectory
from ar4e.runs.studies import Study

__all__ = ["write_report"]


def write_report(path: str | PathLike[str], **options: Any) -> Path:
    """Write `report.html` from the current logs of a run or a study, which may be in progress.

    Args:
        path: A run directory, one of its checkpoints, or a study directory.
        **options: For a study only: `baseline`, `measure`, `title`, `xlabel`, `ylabel`, `labels`
            and `size`, as `docs/studies.md` describes them.

    Returns:
        The path of the page.
    """
    path = Path(path).expanduser()
    if study := Study.read(path):
        from ar4e.report.study_page import write_study_page

        return write_study_page(study, path, **options)
    run_directory, _ = RunDirectory.open(path)
    if options:
        raise Ar4eError(f"only a study's report takes {', '.join(options)}, and {path} is a run")
    from ar4e.report.run_page import write_run_page

    return write_run_page(run_directory, read_json(run_directory.summary_path) or {})
