"""Fail a call that looks for something of the program's which this worker does not have.

`glob("*.csv")` in an empty directory finds nothing, and `os.environ.get("SCALE", 1)` gives 1: both are wrong
answers that look right. So on such a worker the process watches for the look itself. The look raises, and
the call fails even if it catches that. Workers that have the directory and the environment pay nothing.

Python reports opening and listing to audit hooks, but not `stat` and `access`, so those are wrapped.
"""

import functools
import os
import posix
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.model.errors import WorkyardError
from workyard.model.reports import fail
from workyard.model.result import Outcome, Result
from workyard.model.task import Place, Spec, Task
from workyard.system.libraries import is_standard, is_users
from workyard.worker.task.sandbox import Sandbox

_Execute = Callable[[Task], Result]
_WORKER = os.path.dirname(os.path.dirname(__file__)) + "/"
_LISTINGS = frozenset({"os.listdir", "os.scandir"})
_SPAWNING = ("/subprocess.py", "/os.py", "<frozen os>")
_lstat = os.lstat


class _Watch:
    def __init__(self) -> None:
        self.directory = ""
        """The program's, while a call runs in an empty one instead."""
        self.sandbox = ""
        self.variables: frozenset[bytes] = frozenset()
        self.errors: list[WorkyardError] = []

    def refuse(self, message: str, hint: str) -> None:
        self.errors.append(WorkyardError(message, hint=hint))
        raise self.errors[-1]


_watch = _Watch()


def guarded(
    execute: _Execute, spec: Spec, sees_origin: bool, sandbox: Sandbox, retire: Callable[[], None]
) -> _Execute:
    """`execute` itself, unless the spec's calls lack the program's directory or environment here."""
    is_blind = bool(spec.function and spec.place is Place.AUTO and not sees_origin)
    directory = os.fsdecode(spec.origin.path) if spec.origin and is_blind else ""
    if not (directory or spec.withheld_env):
        return execute
    _install()
    variables = frozenset(spec.withheld_env).difference(spec.env)

    def watched(task: Task) -> Result:
        _watch.errors, _watch.variables = [], variables
        if directory and not needs_sandbox(spec, task, sees_origin=True):
            _watch.directory, _watch.sandbox = directory, _real_path(sandbox.path)
        try:
            result = execute(task)
        finally:
            _watch.directory, _watch.variables = "", frozenset()
        if _watch.errors and result.outcome is Outcome.SUCCESS:
            fail(result, Outcome.EXCEPTION, _watch.errors[0].args[0], f"  next: {_watch.errors[0].hint}")
        if _watch.errors:
            retire()  # A module or a cache that caught the error would not look again for the next call.
        return result

    return watched


@functools.lru_cache(1)
def _real_path(sandbox: bytes) -> str:
    """Finding it anew took half of the time of a call that does nothing."""
    return os.path.realpath(os.fsdecode(sandbox))


def _callers() -> Iterator[str]:
    """The files of the running functions, innermost first, down to the worker's own."""
    frame: FrameType | None = sys._getframe()
    while frame and ((file := frame.f_code.co_filename) == __file__ or not file.startswith(_WORKER)):
        if file != __file__:
            yield file
        frame = frame.f_back


class _Variables(dict[bytes, bytes]):
    """Stands behind `os.environ`."""

    def __missing__(self, name: bytes) -> bytes:
        if name in _watch.variables:
            reader = next((f for f in _callers() if not is_standard(f)), "")
            # Libraries ask for TERM, proxies and the like, which are rightly the worker's.
            if is_users(reader):
                text = os.fsdecode(name)
                _watch.refuse(
                    f"{os.path.basename(reader)} reads the variable {text}, which the program has and this "
                    "worker lacks. Only your own workers that see its directory get its environment",
                    f'give the option env={{"{text}": os.environ["{text}"]}}, or None to leave it unset',
                )
        raise KeyError(name)


def _look(path: Any, *, lists: bool = False) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return
    whole = os.path.abspath(os.fsdecode(path))
    if not f"{whole}/".startswith(f"{_watch.sandbox}/") and not os.fsdecode(path).startswith("../"):
        return
    if (whole != _watch.sandbox or not lists) and _exists(whole):
        return
    if not _is_incidental():
        _refuse_for_directory(f"looked for {os.path.relpath(whole, _watch.sandbox)!r}")


def _refuse_for_directory(deed: str) -> None:
    _watch.refuse(
        f"the call {deed}, but this worker does not see the program's directory, {_watch.directory}",
        "declare its files with inputs=, or say that it needs none with inputs=[]",
    )


def _exists(path: str) -> bool:
    try:
        return bool(_lstat(path))
    except (OSError, ValueError):
        return False


def _is_incidental() -> bool:
    """Whether it is a library that looks as it is imported, or Python for a traceback or its debugger."""
    for file in _callers():
        if file.startswith("<frozen importlib") or file.endswith(("/linecache.py", "/pdb.py")):
            return True
        if is_users(file):
            return False
    return False


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if not _watch.directory:
        return
    if event in _LISTINGS:
        _look("." if args[0] is None else args[0], lists=True)
    elif (event == "open" and not args[2] & os.O_CREAT and args[1] is not None) or event == "os.chdir":
        _look(args[0])
    elif event == "os.system" or (event == "subprocess.Popen" and not os.path.isabs(args[2] or "")):
        # What another program looks at cannot be seen from here, so it counts as a command with no files.
        starter = next((file for file in _callers() if not file.endswith(_SPAWNING)), "")
        if is_users(starter):
            _refuse_for_directory("started a program in its working directory")


class _Looking:
    """Like the built-in that it wraps, it does not become a method when a class holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        if _watch.directory and options.get("dir_fd") is None:
            _look(path)
        return self._function(path, *args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (os, self._function.__name__)


@functools.cache
def _install() -> None:
    variables = _Variables(os.environb)
    vars(os.environ)["_data"] = vars(os.environb)["_data"] = variables
    sys.addaudithook(_on_event)
    # Some versions of these modules keep the functions in classes of their own.
    modules = [sys.modules[name] for name in ("glob", "pathlib") if name in sys.modules]
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
    holders = [os, posix, *kinds]  # A pickle of `os.stat` names `posix`.
    for function in (os.stat, os.lstat, os.access):
        wrapped = _Looking(function)
        for holder in holders:
            if getattr(holder, function.__name__, None) is function:
                setattr(holder, function.__name__, wrapped)
        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if function in able:
                able.add(wrapped)
