import itertools
import os
import subprocess

import pytest
from helpers import wait_until

from ar4e.distributed import cpu
from ar4e.distributed.cpu import get_usable_cores, pin_to_core, reserve_cores


@pytest.fixture
def fake_cores(monkeypatch):
    cores = [os.getpid() * 1000 + index for index in range(3)]
    monkeypatch.setattr(cpu, "get_usable_cores", lambda: cores)
    monkeypatch.setattr(cpu, "_has_private_reservations", lambda: False)
    return cores


def test_concurrent_runs_reserve_different_cores(fake_cores):
    a, b, c = fake_cores
    with reserve_cores(2) as first, reserve_cores(2) as second:
        assert (first, second) == ([a, b], [c, a])
    with reserve_cores(1) as later:
        assert later == [a]


@pytest.mark.parametrize("is_container", [False, True])
def test_cores_that_other_containers_use_are_avoided(is_container, fake_cores, monkeypatch):
    monkeypatch.setattr(cpu, "_has_private_reservations", lambda: is_container)
    monkeypatch.setattr(cpu, "_find_busy_cores", lambda _: {fake_cores[0]})
    with reserve_cores(2) as cores:
        assert set(cores) == set(fake_cores[1:])


def test_containers_that_start_together_spread_over_the_cores(fake_cores, monkeypatch):
    monkeypatch.setattr(cpu, "_has_private_reservations", lambda: True)
    monkeypatch.setattr(cpu, "_find_busy_cores", lambda _: set())
    selected_cores = set()
    for _ in range(100):
        with reserve_cores(1) as cores:
            selected_cores.update(cores)
    assert selected_cores == set(fake_cores)


def test_pinning_is_undone_and_none_does_not_pin():
    cores, policy = get_usable_cores(), os.sched_getscheduler(0)
    with pin_to_core(None):
        assert get_usable_cores() == cores
    with pin_to_core(cores[-1]):
        assert get_usable_cores() == cores[-1:]
    assert (get_usable_cores(), os.sched_getscheduler(0)) == (cores, policy)


@pytest.mark.skipif(len(get_usable_cores()) < 2, reason="needs two cores")
def test_contended_worker_moves_to_an_idle_core_with_its_engine(monkeypatch):
    cores, wait_seconds = get_usable_cores(), itertools.count()
    monkeypatch.setattr(cpu, "REBALANCE_SECONDS", 0.01)
    monkeypatch.setattr(cpu, "_has_private_reservations", lambda: True)
    monkeypatch.setattr(cpu, "_read_wait_seconds", lambda _: next(wait_seconds))
    monkeypatch.setattr(cpu, "_find_busy_cores", lambda _: set(cores))
    with pin_to_core(cores[0]), subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine:
        wait_until(lambda: next(wait_seconds) > 10)
        assert get_usable_cores() == cores[:1]
        monkeypatch.setattr(cpu, "_find_busy_cores", lambda _: set(cores[:-1]))
        wait_until(lambda: os.sched_getaffinity(engine.pid) == {cores[-1]})
        assert get_usable_cores() == cores[-1:]
    assert get_usable_cores() == cores
