import signal

import pytest
from process_helpers import run_python

from ar4e.signals import STOP_SIGNALS, capture_stop_signals


@pytest.fixture
def set_handler():
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    yield signal.signal
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_first_signal_is_recorded_and_handler_restored(number, set_handler):
    set_handler(number, signal.SIG_DFL)
    with capture_stop_signals() as stop:
        signal.raise_signal(number)
        deadline = stop.deadline
        signal.raise_signal(signal.SIGTERM)
    assert (stop.signal_number, stop.deadline) == (number, deadline)
    assert signal.getsignal(number) == signal.SIG_DFL


def test_ignored_sighup_stays_ignored(set_handler):
    set_handler(signal.SIGHUP, signal.SIG_IGN)
    with capture_stop_signals() as stop:
        signal.raise_signal(signal.SIGHUP)
    assert not stop.signal_number


def test_forked_child_can_be_terminated():
    result = run_python("""
        import os, signal
        from ar4e.signals import capture_stop_signals
        with capture_stop_signals():
            if not os.fork():
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert int(result.stdout) == -signal.SIGTERM
