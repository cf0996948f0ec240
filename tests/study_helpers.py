"""Study files and stored results for the tests of studies and their reports."""

import json
from pathlib import Path

import numpy as np

from ar4e.runs.logs import COLUMNS

# Minimal learning: these runs exist to be scheduled and interrupted.
TOY_SETTINGS = """agents = 2
serial = true
rollout = 16
eval_episodes = 4
stop_success = 0
bonus = "none"
task_critic = false
epochs = 1
"""
SLOW_SETTINGS = f'{TOY_SETTINGS}env = "toy_envs:SlowCorridor-v0"\n'


def write_file(text, name="study.toml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def write_result(run, out, success_rate=1.0, mean_return=1.0, solved_at_step=None, **entries):
    """Store a finished run of 1,000 steps, whose curves rise from 0 to its evaluation."""
    path = run.get_run_directory(Path(out)).path
    path.mkdir(parents=True, exist_ok=True)
    columns = COLUMNS["metrics.csv"]
    lines = [",".join(columns)]
    for fraction in np.linspace(0, 1, 5):
        row = {"step": int(200 + 800 * fraction), "mean_return": fraction * mean_return}
        if success_rate is not None:
            row["success_rate"] = fraction * success_rate
        lines.append(",".join(str(row.get(column, "")) for column in columns))
    (path / "metrics.csv").write_text("\n".join([*lines, ""]))
    summary = {
        "steps": 1000,
        "seconds": 60.0,
        "steps_per_second": 1000 / 60,
        "solved_at_step": solved_at_step,
        "solved_at_seconds": solved_at_step and solved_at_step * 0.06,
        "finished": True,
        "evaluation": {"success_rate": success_rate, "mean_return": mean_return, "episodes": 100},
    }
    (path / "summary.json").write_text(json.dumps(summary | entries))


def disable_figures(monkeypatch):
    """Figures take most of the time of a report."""
    for method in ("write_task_figures", "write_comparison_figures"):
        monkeypatch.setattr(f"ar4e.report.study_page._FigureWriter.{method}", lambda *_: None)


def list_run_directories(out="out"):
    return sorted(Path(out, "runs").glob("*"))
