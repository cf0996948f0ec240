"""A run's CSV logs: appending rows, truncating them to a checkpoint, and reading them."""

import csv
import math
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.runs.events import EVENT_FILE_PATTERN, EventWriter
from ar4e.runs.files import open_atomically
from ar4e.runs.metrics import METRICS

COLUMNS = {
    "episodes.csv": (
        *("step", "seconds", "agent", "return", "length", "success"),
        *("cells", "revisit_share", "still_share"),
    ),
    "metrics.csv": tuple(METRICS),
    "paths.csv": ("step", "success", "path"),
}
# A spreadsheet would evaluate a column name that starts with one of these as a formula.
_FORMULA_START = r"'*[-=+@\t\r]"


class Logs:
    """The CSV logs and TensorBoard events in `directory`, opened for appending.

    Rows after `step` are removed, because a resumed run repeats those steps.
    """

    def __init__(self, directory: Path, step: int) -> None:
        self._directory = directory
        has_events = any(directory.glob(EVENT_FILE_PATTERN))
        with ExitStack() as stack, translate_file_errors("write the logs in", directory):
            self._logs = {}
            for name in COLUMNS:
                self._logs[name] = _CsvLog(directory / name, step)
                stack.callback(self._logs[name].close)
            self._events = EventWriter(directory, step if has_events else 0)
            stack.callback(_close_file, self._events.file)
            if step and not has_events:
                metrics = read_metrics(directory)
                for values in zip(*metrics.values(), strict=True):
                    pairs = zip(metrics, values, strict=True)
                    self._events.add_row({name: x for name, x in pairs if not math.isnan(x)})
            self._close_files = stack.pop_all().close

    def add_rows(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Append to the log `name`. Keys that it has no column for are ignored."""
        self._logs[name].append_rows(rows)

    def add_metrics(self, row: Mapping[str, float]) -> None:
        """Append to `metrics.csv`, with a new column for each new key, and to TensorBoard."""
        self._logs["metrics.csv"].add_columns(row)
        self.add_rows("metrics.csv", [row])
        self.flush()
        with translate_file_errors("write the logs in", self._directory):
            self._events.add_row(row)

    def flush(self, to_disk: bool = False) -> None:
        """Write the buffered rows; with `to_disk`, durably."""
        for log in self._logs.values():
            log.flush(to_disk)

    def close(self) -> None:
        self._close_files()


class _CsvLog:
    def __init__(self, path: Path, step: int) -> None:
        self._path = path
        self._rewrite(COLUMNS[path.name], step)

    def append_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with translate_file_errors("write", self._path):
            self._writer.writerows(
                [_format_cell(row.get(name)) for name in self._columns] for row in rows
            )

    def add_columns(self, names: Iterable[str]) -> None:
        if not set(names) <= set(self._columns):
            self.flush()
            self.close()
            self._rewrite(names, math.inf)

    def flush(self, to_disk: bool = False) -> None:
        with translate_file_errors("write", self._path):
            self._file.flush()
            if to_disk:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        _close_file(self._file)

    def _rewrite(self, required_columns: Iterable[str], max_step: float) -> None:
        """Replace the file with its rows up to `max_step`, and reopen it for appending."""
        path = self._path
        with (
            open_atomically(path, "x", encoding="utf-8", newline="") as file,
            _open_table(path) as (columns, rows),
        ):
            self._columns = columns + [name for name in required_columns if name not in columns]
            padding, step_index = [""] * (len(self._columns) - len(columns)), columns.index("step")
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(re.sub(f"^(?={_FORMULA_START})", "'", name) for name in self._columns)
            writer.writerows(row + padding for row in rows if float(row[step_index]) <= max_step)
        with translate_file_errors("write", path):
            self._file = path.open("a", encoding="utf-8", newline="")
        self._writer = csv.writer(self._file, lineterminator="\n")


def _close_file(file: Any) -> None:
    with suppress(OSError):  # a failed write has been reported already
        file.close()


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.7g}"
    return int(value) if isinstance(value, bool) else value


def format_positions(positions: np.ndarray) -> str:
    """Return [T, 2] positions as the `path` cell of `paths.csv`, with no loss of precision."""
    return " ".join(positions.ravel().astype(str))


@contextmanager
def _open_table(path: Path) -> Iterator[tuple[list[str], Iterator[list[str]]]]:
    """Yield a log's columns and rows. A cell that the caller cannot parse is reported as damage."""
    csv.field_size_limit(sys.maxsize)  # one cell of paths.csv holds an entire episode
    with translate_file_errors("read", path):
        file = (
            path.open(encoding="utf-8-sig", errors="replace", newline="") if path.exists() else None
        )
    with file or ExitStack():
        reader = csv.reader(file or ())
        try:
            header = next(reader, COLUMNS[path.name])
            columns = [re.sub(f"^'(?={_FORMULA_START})", "", name) for name in header]
            if "step" not in columns:
                raise ValueError("its header has no column 'step'; save it as comma-separated text")
            yield columns, _iterate_complete_rows(reader, len(columns))
        except (csv.Error, ValueError) as error:
            raise Ar4eError(f"{path} is damaged at line {reader.line_num}: {error}") from error


def _iterate_complete_rows(reader: Iterable[list[str]], column_count: int) -> Iterator[list[str]]:
    """Skip blank rows, and a short last row, which a running or killed run has partly written."""
    short_row = None
    for row in filter(any, reader):
        if short_row:  # not the last, so its trailing empty cells were stripped
            yield short_row + [""] * (column_count - len(short_row))
        if len(row) > column_count:
            raise ValueError(f"it has {len(row)} cells, but the header has {column_count}")
        short_row = row if len(row) < column_count else None
        if not short_row:
            yield row


def has_rows(path: Path) -> bool:
    """Return whether the log at `path` has a complete row."""
    with _open_table(path) as (_, rows):
        return any(rows)


def read_metrics(directory: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Return the columns `names` of `metrics.csv`, or all, as floats with NaN for empty cells."""
    return _read_numeric_columns(directory / "metrics.csv", names)


def read_episodes(directory: Path) -> dict[str, np.ndarray]:
    """Return every column of `episodes.csv` as a float array, with NaN for empty cells."""
    return _read_numeric_columns(directory / "episodes.csv")


def read_paths(directory: Path) -> list[tuple[int, np.ndarray]]:
    """Return the sampled episodes, each as its last step and its [length + 1, 2] positions."""
    paths = []
    with _open_table(directory / "paths.csv") as (columns, rows):
        for row in rows:
            values = np.array(row[columns.index("path")].split(), float)
            # A spreadsheet truncates a long cell, possibly between two coordinates.
            positions = values[: len(values) // 2 * 2].reshape(-1, 2)
            paths.append((int(float(row[columns.index("step")])), positions))
    return paths


def _read_numeric_columns(
    path: Path, names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    built_in = COLUMNS[path.name]
    with _open_table(path) as (columns, rows):
        parsers = [
            (index, float if name in built_in else _parse_optional_number)
            for index, name in enumerate(columns)
            if names is None or name in names
        ]
        cells = (parse(row[index] or "nan") for row in rows for index, parse in parsers)
        table = np.fromiter(cells, float).reshape(-1, len(parsers))
    missing = {
        name: np.full(len(table), np.nan) for name in names or built_in
    }  # in an earlier format
    return missing | {columns[index]: x for (index, _), x in zip(parsers, table.T, strict=True)}


def _parse_optional_number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:  # the user has added a column of text
        return math.nan
