import csv
import io
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ar4e import Ar4eError
from ar4e.runs.logs import COLUMNS, Logs, format_positions, read_episodes, read_metrics, read_paths

DIRECTORY = Path()


def append_rows(start_step, steps):
    with closing(Logs(DIRECTORY, start_step)) as logs:
        for step in steps:
            logs.add_rows("episodes.csv", [{"step": step, "return": -0.5, "success": True}])
            logs.add_rows("paths.csv", [{"step": step, "path": format_positions(np.eye(2))}])
            logs.add_metrics({"step": step, "entropy": step / 8})


def quote_cells(text):
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(csv.reader(io.StringIO(text)))
    return buffer.getvalue()


EDITS = {
    "none": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "quoted": quote_cells,
    "no final newline": str.rstrip,
    "blank rows": lambda text: text + ",,\n\n",
    "exponent": lambda text: text.replace("\n100,", "\n1.00E+02,"),
    "added column": lambda text: text.replace("\n", ",note\n"),
    "partial row": lambda text: text + "40",
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("checkpoint_step", [200, 300])
def test_edited_logs_are_truncated_by_step(edit, checkpoint_step):
    append_rows(0, [100, 200, 300])
    for path in map(Path, COLUMNS):
        path.write_bytes(EDITS[edit](path.read_text()).encode())
    assert read_metrics(DIRECTORY)["step"].tolist() == [100, 200, 300]
    append_rows(checkpoint_step, [350])
    expected = [*range(100, checkpoint_step + 1, 100), 350]
    assert (read_metrics(DIRECTORY)["entropy"] * 8).tolist() == expected
    assert read_episodes(DIRECTORY)["step"].tolist() == expected
    assert [step for step, _ in read_paths(DIRECTORY)] == expected
    events = EventAccumulator(".").Reload().Scalars("entropy")
    assert [event.step for event in events] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step;seconds\n1;0,5\n", "line 1: its header has no column 'step'"),
        ("step,seconds\n1,2\ntotal,3\n", "line 3: could not convert string to float: 'total'"),
        ("step,seconds\n1,2,3\n", "line 2: it has 3 cells, but the header has 2"),
    ],
)
def test_unreadable_log_is_reported_and_unchanged(text, message):
    Path("metrics.csv").write_text(text)
    with pytest.raises(Ar4eError, match=f"metrics.csv is damaged at {message}"):
        Logs(DIRECTORY, 100)
    assert Path("metrics.csv").read_text() == text


def test_long_and_truncated_paths_are_read():
    Path("paths.csv").write_text(f"step,success,path\n1,0,{'0.5 ' * 100_000}\n2,1,1 2 3 4 5\n")
    assert [positions.shape for _, positions in read_paths(DIRECTORY)] == [(50_000, 2), (2, 2)]


def test_missing_logs_are_empty():
    assert read_paths(DIRECTORY) == [] and read_metrics(DIRECTORY)["step"].shape == (0,)


def test_links_are_replaced_and_their_targets_are_not_written():
    target = Path("target.csv")
    target.write_text("step\n999\n")
    Path("metrics.csv").symlink_to(target)
    Path(".episodes.csv.partial").symlink_to(target)
    append_rows(0, [100])
    assert target.read_text() == "step\n999\n"
