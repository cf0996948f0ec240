"""Connecting to a Ray cluster, or starting a private one on this machine."""

import logging
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from ar4e.distributed.cpu import count_usable_cores
from ar4e.errors import Ar4eError, require_extra

OBJECT_STORE_BYTES = 100 << 20  # only settings and error messages pass through it


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Connect this process to the cluster at `address`, or to a private one if it is "local"."""
    with ExitStack() as resources:
        options: dict[str, Any] = {}
        if address == "local":
            resources.enter_context(isolate_ray())
            directory = tempfile.TemporaryDirectory(prefix="ar4e-", ignore_cleanup_errors=True)
            options = {
                "num_cpus": count_usable_cores(),
                "object_store_memory": OBJECT_STORE_BYTES,
                "include_dashboard": False,
                "_temp_dir": resources.enter_context(directory),
            }
        elif address.startswith(("127.", "localhost:")):
            resources.enter_context(_restrict_to_loopback())
        with require_extra("ray"):
            import ray
        if ray.is_initialized():
            raise Ar4eError(f"ray={address}: this process is connected already; call ray.shutdown")
        if threading.current_thread() is threading.main_thread():  # `ray.init` replaces the handler
            handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
            resources.callback(signal.signal, signal.SIGTERM, handler)
        resources.callback(ray.shutdown)
        # Ray's processes inherit the mask, so they outlast a closed terminal while the runs save.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray raises this class itself if a node is slow to start
            raise Ar4eError(f"ray: cannot connect to {address}: {error}") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        yield


@contextmanager
def isolate_ray() -> Iterator[None]:
    """Make a Ray that starts in this context use loopback only and require a token."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        # By default an exiting worker sends SIGKILL to its run, which could otherwise save.
        "RAY_kill_child_processes_on_worker_exit": "0",
    }
    with _override_environment(variables), _restrict_to_loopback():
        from ray._private.node import Node
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        reset_token = AuthenticationTokenLoader.instance().reset_cache  # Ray caches it per process
        reset_token()
        # The API server queries the metadata addresses of cloud providers even with the dashboard
        # and usage statistics off, and has no option against that. Tasks do not need it.
        try:
            with _override_attribute(Node, "start_api_server", lambda *_, **__: None):
                yield
        finally:
            reset_token()


@contextmanager
def _restrict_to_loopback() -> Iterator[None]:
    """Prevent Ray from replacing 127.0.0.1 by the machine's external address."""
    # Ray's processes read the variable on import. This process may have imported Ray already.
    with _override_environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}):
        with require_extra("ray"):
            from ray._private import ray_constants
        with _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    originals = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(originals)


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)  # raises if Ray renames it, so no protection lapses silently
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
