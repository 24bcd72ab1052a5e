"""A private Ray instance that listens only on loopback, contacts no other host, and ends with the run."""

import logging
import os
import secrets
import signal
import site
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# When a worker is lost, its peers fail too, and Ray would print each of their tracebacks.
REPORTED_ONCE = {"RAY_IGNORE_UNHANDLED_ERRORS": "1"}
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on 127.0.0.1, on any system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would copy the current folder
    **REPORTED_ONCE,
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
}
REAL_HOME = "LMGNN_REAL_HOME"


@contextmanager
def private_ray(cpus: int, log_to_driver: bool = True) -> Iterator[Path]:
    """Start Ray, and yield a private folder that lasts as long as it does."""
    with loopback_only() as home:
        import ray

        with environment(daemon_environment(home)), keeping_sigterm():
            ray.init(
                "local",
                num_cpus=cpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=log_to_driver,
            )
        yield home


@contextmanager
def loopback_only() -> Iterator[Path]:
    """Restrict Ray to loopback, and yield a temporary HOME for its daemons.

    On exit, Ray is shut down and the processes started with that HOME are killed.
    """
    with TemporaryDirectory(prefix="lmgnn-") as folder, environment(QUIET):
        import ray
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        AuthenticationTokenLoader.instance().reset_cache()  # each start has a token of its own
        # Ray reads this setting on import, and our caller may have imported it already.
        constants = ray._private.ray_constants
        was_open, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
        try:
            yield Path(folder)
        finally:
            with _uninterrupted():
                started = _processes_with_home(folder)
                ray.shutdown()
                _kill([*started, *_processes_with_home(folder)])
                constants.ENABLE_RAY_CLUSTER = was_open
                AuthenticationTokenLoader.instance().reset_cache()


def daemon_environment(home: Path) -> dict[str, str]:
    """Prepare `home` as the HOME of Ray's daemons, and return their environment variables.

    Without the YAML file written here, the daemons query cloud metadata addresses.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").mkdir(0o700)
    (token := home / ".ray" / "auth_token").touch(0o600)
    token.write_text(secrets.token_hex(32))
    return {"HOME": str(home), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def restore_home() -> None:
    """Restore the user's HOME in a worker, so that it finds the model cache and credentials."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler after `ray.init`. Ray's handlers print a stack trace, and may abort."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler if handler not in (signal.SIG_DFL, None) else _exit)


def _exit(number: int, frame: object) -> None:
    """Exit by `SystemExit`, so that all clean-up code runs."""
    sys.exit(128 + number)


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _processes_with_home(home: str) -> list[psutil.Process]:
    """Return the child processes that were started with this HOME, and their descendants."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get("HOME") == home:
                found += [child, *child.children(recursive=True)]
    return found


def _kill(processes: list[psutil.Process]) -> None:
    """Kill `processes`, and wait briefly for them to end.

    Ray's agents and workers outlive `ray.shutdown` by seconds, and it does not clean up an interrupted start.
    """
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=3)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C and SIGTERM, so that a second signal cannot cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
