"""A run's progress: a live bar on a terminal, and plain lines in a log."""

import sys
import time
from contextlib import ExitStack
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar

from ar4e.config import Config
from ar4e.console import print_line, protect_output
from ar4e.runs.progress import Progress

PRINT_INTERVAL_SECONDS = 10
REFRESH_INTERVAL_SECONDS = 0.25


def format_status(config: Config, progress: Progress) -> str:
    """Return a line with the run's speed, what it is waiting for, and the remaining time."""
    speed, metrics = progress.steps / progress.seconds, progress.compute_recent_metrics()
    parts = [f"{progress.steps:,} steps", f"{speed:,.0f}/s"]
    can_stop_early = _can_stop_early(config, progress)
    if _awaits_first_reward(config, progress):
        parts.append("waiting for the first reward")
    elif can_stop_early and progress.has_success:
        rate = f"{_compute_stop_rate(progress):.0%}" if progress.stop_successes else "not yet known"
        parts.append(f"success {rate}, stops at {100 * config.stop_success:g}%")
    elif "success_rate" in metrics:
        parts.append(f"success {metrics['success_rate']:.0%}")
    elif "mean_return" in metrics:
        parts.append(f"return {metrics['mean_return']:.4g}")
    is_stopped = can_stop_early and progress.has_reached(config.stop_success, config.stop_window)
    if progress.steps < config.steps and not is_stopped:
        remaining = timedelta(seconds=round(min((config.steps - progress.steps) / speed, 1e13)))
        parts.append(f"{'at most ' * can_stop_early}{remaining} left")
    return ", ".join(parts)


class Display:
    """Shows a run's progress on standard output, unless `quiet` is set."""

    def __init__(self, config: Config, quiet: bool) -> None:
        self._config, self._quiet = config, quiet
        self._resources = ExitStack()
        self._resources.enter_context(protect_output())
        self._bar: ProgressBar | None = None
        self._last_time = time.monotonic()
        self._first_reward_step: int | None = None
        if not quiet and sys.stdout.isatty():
            self._bar = ProgressBar(
                BarColumn(bar_width=6),
                TextColumn("{task.description}", markup=False),
                console=Console(),
                auto_refresh=False,
                redirect_stderr=sys.stderr.isatty(),
            )
            self._task_id = self._bar.add_task("starting", total=1)
            self._resources.enter_context(self._bar)

    def start(self, progress: Progress) -> None:
        """Take note of a resumed run's first reward, which is not announced again."""
        self._first_reward_step = progress.first_reward_step

    def update(self, progress: Progress, force: bool = False) -> None:
        """Announce the first reward, and show the status if it is due or `force` is set."""
        config = self._config
        if progress.first_reward_step != self._first_reward_step:
            self._first_reward_step = progress.first_reward_step
            self.print_line(
                f"First reward at step {progress.first_reward_step:,}, "
                f"after {progress.seconds:,.0f} s."
            )
        interval = REFRESH_INTERVAL_SECONDS if self._bar else PRINT_INTERVAL_SECONDS
        if not progress.seconds or (time.monotonic() - self._last_time < interval and not force):
            return
        self._last_time = time.monotonic()
        status, fraction = format_status(config, progress), progress.steps / config.steps
        if not self._bar:
            self.print_line(status)
            return
        if _can_stop_early(config, progress):  # the bar follows whichever end is nearer
            fraction = max(fraction, _compute_stop_rate(progress) / config.stop_success)
        self._bar.update(self._task_id, completed=fraction, description=status, refresh=True)

    def print_line(self, text: str) -> None:
        """Print a line above the bar."""
        if not self._quiet:
            print_line(text)

    def close(self) -> None:
        """Restore the terminal."""
        self._resources.close()


def _awaits_first_reward(config: Config, progress: Progress) -> bool:
    """An environment with costs and no success flag may never pay a positive reward."""
    is_expected = progress.has_success or not any(progress.returns)
    return progress.first_reward_step is None and is_expected and not config.no_task_reward


def _can_stop_early(config: Config, progress: Progress) -> bool:
    """Only episodes show whether there is a success flag, and some set it only at the goal."""
    lacks_flag = bool(progress.returns) and not progress.has_success
    may_succeed = not lacks_flag or progress.first_reward_step is None
    return config.stop_success > 0 and not config.no_task_reward and may_succeed


def _compute_stop_rate(progress: Progress) -> float:
    return sum(progress.stop_successes) / max(1, len(progress.stop_successes))
