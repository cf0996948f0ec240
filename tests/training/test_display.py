import io

import pytest

from ar4e import Config
from ar4e.runs.progress import Progress
from ar4e.training.display import Display, format_status

REWARDED = {"first_reward_step": 500, "returns": [0, 1, 1, 1]}
FLAGGED = {"has_success": True, "successes": [False, True], "stop_successes": [True] * 3 + [False]}


def make_progress(**fields):
    return Progress(**{"steps": 1000, "seconds": 10} | fields)


@pytest.mark.parametrize(
    ("settings", "fields", "expected"),
    [
        ({}, {}, "waiting for the first reward, at most 0:01:30 left"),
        ({}, {"returns": [0, 0]}, "waiting for the first reward, at most 0:01:30 left"),
        (
            {},
            {"returns": [-1], "has_success": True},
            "waiting for the first reward, at most 0:01:30 left",
        ),
        ({}, REWARDED | FLAGGED, "success 75%, stops at 97%, at most 0:01:30 left"),
        ({"stop_success": 0.75, "stop_window": 4}, REWARDED | FLAGGED, "success 75%, stops at 75%"),
        ({"stop_success": 0}, REWARDED | FLAGGED, "success 50%, 0:01:30 left"),
        ({"no_task_reward": True}, FLAGGED, "success 50%, 0:01:30 left"),
        ({}, REWARDED, "return 0.75, 0:01:30 left"),
        ({}, {"returns": [-200]}, "return -200, at most 0:01:30 left"),
        ({"steps": 1000}, REWARDED, "return 0.75"),
    ],
)
def test_status_says_what_the_run_is_waiting_for(settings, fields, expected):
    status = format_status(Config(**{"steps": 10_000} | settings), make_progress(**fields))
    assert status == f"1,000 steps, 100/s, {expected}"


@pytest.mark.parametrize(
    ("quiet", "is_resumed", "expected"),
    [
        (False, False, "First reward at step 500, after 10 s.\n"),
        (False, True, ""),
        (True, False, ""),
    ],
)
def test_first_reward_is_announced_once(quiet, is_resumed, expected, capsys):
    display, progress = Display(Config(), quiet), make_progress(**REWARDED)
    display.start(progress if is_resumed else Progress())
    display.update(progress)
    display.update(progress)
    display.close()
    assert capsys.readouterr().out == expected


def test_terminal_gets_a_live_line_that_fits_80_columns(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr("sys.stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    display = Display(Config(), quiet=False)
    display.update(make_progress(steps=20_000), force=True)
    display.close()
    status = "20,000 steps, 2,000/s, waiting for the first reward, at most 0:16:30 left"
    assert status in terminal.getvalue() and "\x1b[" in terminal.getvalue()
