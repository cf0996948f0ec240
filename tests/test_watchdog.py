import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from fault_envs import HANG_MARKER, PID_LOG, call_as_env, find_running_subprocesses, hang
from helpers import wait_until
from process_helpers import start_python

from ar4e.errors import Ar4eError
from ar4e.watchdog import HangTimer, watch_env_calls

PROGRAM = """
    from fault_envs import *
    from ar4e.watchdog import watch_env_calls
    with watch_env_calls({timeout_seconds}):
        {statement}
"""


def watch_call(timeout_seconds, function, *arguments):
    with watch_env_calls(timeout_seconds):
        return call_as_env(function, *arguments)


@pytest.mark.parametrize("mode", ["sleep", "spin"])
def test_hung_call_gets_a_notice_and_then_an_error_with_its_stack(mode, capsys):
    handler = signal.getsignal(signal.SIGVTALRM)
    with pytest.raises(Ar4eError, match=r"(?s)env_timeout_seconds=0.3\n.*fault_envs.py.*in hang"):
        watch_call(0.3, hang, mode)
    assert capsys.readouterr().err.count("has not responded for 0.1 s") == 1
    assert signal.getsignal(signal.SIGVTALRM) == handler


def test_hung_call_is_interrupted_outside_the_main_thread():
    def poll_forever():
        while True:
            time.sleep(0.01)

    with ThreadPoolExecutor() as executor, pytest.raises(Ar4eError, match="in poll_forever"):
        executor.submit(watch_call, 0.3, poll_forever).result(60)


def test_sequence_of_short_calls_and_other_code_may_exceed_the_timeout(capsys):
    with watch_env_calls(1.5):
        for _ in range(40):
            call_as_env(lambda: time.sleep(0.05))
        time.sleep(2)
    assert capsys.readouterr().err == ""


def test_timer_ignores_suspension_and_never_expires_with_timeout_zero(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("ar4e.watchdog.time.monotonic", lambda: clock[0])
    timer, endless_timer = HangTimer(10), HangTimer(0)
    clock[0] += 3600
    expirations = []
    for _ in range(60):
        expirations.append(timer.tick())
        assert not endless_timer.tick()
        clock[0] += 0.2
    assert expirations.index(True) in (49, 50)


def test_uninterruptible_calls_end_the_process():
    """The cases run concurrently, because each waits for several seconds."""
    cases = [("c", 0.3, None), ("retry", 0.3, None), ("c", 0, signal.SIGINT)]
    with ExitStack() as stack:
        processes = []
        for mode, timeout_seconds, number in cases:
            HANG_MARKER.unlink(missing_ok=True)
            statement = f"call_as_env(hang, {mode!r})"
            code = PROGRAM.format(timeout_seconds=timeout_seconds, statement=statement)
            processes.append(stack.enter_context(start_python(code)))
            wait_until(lambda: HANG_MARKER.exists() and not time.sleep(0.5))
            if number:
                processes[-1].send_signal(number)
        for process, (_, _, number) in zip(processes, cases, strict=True):
            _, stderr = process.communicate(timeout=60)
            assert process.returncode == (128 + number if number else 1)
            assert ("Stopped by SIGINT" if number else "in hang") in stderr


def test_sigkill_ends_only_the_processes_started_under_the_watchdog():
    code = """
        import subprocess, time
        from fault_envs import *
        from ar4e.watchdog import Watchdog
        watchdog = Watchdog(0)
        with watchdog.watch():
            child = start_subprocesses()
        print(subprocess.Popen(["sleep", "600"]).pid, flush=True)
        time.sleep(600)
    """
    with start_python(code) as process:
        unrelated_pid = process.stdout.readline()
        assert len(find_running_subprocesses()) == 3
    wait_until(lambda: not find_running_subprocesses(), 30)
    PID_LOG.write_text(unrelated_pid)
    (unrelated_process,) = find_running_subprocesses()
    unrelated_process.kill()
