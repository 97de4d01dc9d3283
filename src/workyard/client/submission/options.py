"""Check a user's options for a task, and split them into what tasks share and what each carries."""

import difflib
import functools
import math
import operator
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, AnyStr

import msgspec

from workyard.model.amounts import parse_amount, parse_named
from workyard.model.data import INLINE_LIMIT, EntryKind, TreeEntry
from workyard.model.errors import BadInput
from workyard.model.resources import KINDS, Request
from workyard.model.task import Extra, Input, Output, Place, Spec
from workyard.model.units import parse_duration_s
from workyard.pickling.loading import Keep
from workyard.system.trees import is_confined

_URL = re.compile(r"(https?|ftp|file)://", re.IGNORECASE)


def check_whole(value: Any, what: str, least: int = 0) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value < 2**31:
        raise BadInput(f"{what} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def _nodes(value: Any, what: str) -> int:
    is_typed = isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value)
    return check_whole(int(value) if is_typed else value, what, 1)


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise BadInput(f"{what} must be text, not {value!r}")
    return value.encode(errors="backslashreplace").decode()


def key_text(value: Any, what: str) -> str:
    return _text(value if isinstance(value, str) else repr(value), what)


def _flag(value: Any, what: str) -> bool:
    if value not in (True, False):
        raise BadInput(f"{what} must be True or False, not {value!r}")
    return bool(value)


def _several(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _function(value: Any, what: str) -> Any:
    if not callable(value):
        raise BadInput(f"{what} must be a function, not {value!r:.80}", hint="give its arguments as initargs")
    return value


def _arguments(value: Any, what: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list):
        raise BadInput(f"{what} must be a tuple, not {value!r:.80}", hint="write (x,) for one argument")
    return tuple(value)


def _priority(value: Any, what: str) -> float:
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise BadInput(f"{what} must be a number, not {value!r}")
    return float(value)


def _timeout(value: Any, what: str) -> float:
    if not (seconds := parse_duration_s(value, what)):
        raise BadInput(f"{what} must be more than zero", hint="give None for no limit")
    return seconds


def os_text(value: Any, what: str) -> bytes:
    """Text or a path as the system takes it."""
    if not isinstance(value, str | bytes | os.PathLike) or b"\0" in (encoded := os.fsencode(value)):
        raise BadInput(f"{what} must be text without a NUL character, not {value!r}")
    return encoded


def command_line(command: str | bytes | Sequence[Any]) -> bytes:
    if isinstance(command, list | tuple):
        words = [str(word) if isinstance(word, int | float) else word for word in command]
        command = shlex.join(os.fsdecode(os_text(word, "a command's word")) for word in words)
    elif isinstance(command, os.PathLike):
        command = shlex.quote(os.fsdecode(command))
    if not (line := os_text(command, "a command")).strip():
        raise BadInput("the command is empty")
    return line


def _environment(value: Any, what: str) -> dict[bytes, bytes | None]:
    if not isinstance(value, Mapping):
        raise BadInput(f"{what} must map names to values, not {value!r}")
    variables = {}
    for name, setting in value.items():
        if not (encoded := os_text(name, f"a name in {what}")) or b"=" in encoded:
            raise BadInput(f"{name!r} cannot name an environment variable")
        setting = str(setting) if isinstance(setting, int | float) else setting
        variables[encoded] = None if setting is None else os_text(setting, f"{what}[{name!r}]")
    return dict(sorted(variables.items()))


def url_name(text: str) -> str | None:
    """The name that a URL's file goes by. None if it is no URL."""
    if not _URL.match(text):
        return None
    from urllib.parse import unquote

    return os.path.basename(unquote(re.split("[?#]", text)[0]).rstrip("/"))


def from_home(path: AnyStr) -> AnyStr:
    """No shell has seen this path, and its writer does not mean a directory called `~`."""
    return os.path.expanduser(path) if path[:2] in ("~/", b"~/") else path


def _files(value: Any, what: str) -> dict[bytes, Any]:
    """From each name in the sandbox to what the user gave for it. A bare path keeps its name."""
    pairs = value.items() if isinstance(value, Mapping) else [(None, each) for each in _several(value)]
    files: dict[bytes, Any] = {}
    for given, source in pairs:
        if given is None and what == "inputs" and isinstance(source, str):
            given = url_name(source)
        name = os.path.normpath(from_home(os_text(source if given is None else given, f"a name in {what}")))
        if given is None and not is_confined(name):
            name = os.path.basename(name)
        if not is_confined(name):
            raise BadInput(
                f"{what} name {os.fsdecode(name)!r} must be relative, and stay in the task's directory"
            )
        if files.setdefault(name, source) != source:
            raise BadInput(f"two {what} are both named {os.fsdecode(name)!r}", hint="give a dict of names")
    return dict(sorted(files.items()))


def _absolute(path: Any, what: str) -> bytes:
    if not (encoded := from_home(os_text(path, what))):
        raise BadInput(f"{what} has an empty path")
    # `abspath` would take `link/..` for the directory that holds the link.
    return os.path.join(os.getcwdb(), encoded) if b".." in encoded else os.path.abspath(encoded)


def _input(name: bytes, source: Any, keep: Keep) -> Input:
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        data = content if len(content) <= INLINE_LIMIT else keep([content])
        return Input(name, entries=[TreeEntry(b"", EntryKind.FILE, 0o644, data)])
    if isinstance(source, str) and _URL.match(source):
        return Input(name, url=source)
    return Input(name, _absolute(source, "an input"))


def _outputs(value: Any, what: str) -> list[Output]:
    outputs = [Output(name, _absolute(path, "an output")) for name, path in _files(value, what).items()]
    if len({output.path for output in outputs}) < len(outputs):
        raise BadInput("two outputs have the same destination")
    return outputs


_CHECKS: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
    **{name: (name, functools.partial(parse_amount, name)) for name in KINDS},
    "resources": ("resources", parse_named),
    "pin": ("pin", _flag),
    "nodes": ("nodes", _nodes),
    "features": ("features", lambda value, what: tuple(sorted({_text(x, what) for x in _several(value)}))),
    "category": ("category", _text),
    "priority": ("priority", _priority),
    "timeout": ("timeout_s", _timeout),
    "expected": ("expected_s", parse_duration_s),
    "grace": ("grace_s", parse_duration_s),
    "checkpoint": ("checkpoint", _flag),
    "env": ("env", _environment),
    "inputs": ("inputs", _files),
    "outputs": ("outputs", _outputs),
    "retries": ("retries", check_whole),
    "retry_delay": ("retry_delay_s", parse_duration_s),
    "retry_on_loss": ("retry_on_loss", _flag),
    "ok_exit": ("ok_exit", lambda value, what: tuple(check_whole(x, what, -64) for x in _several(value))),
    "shell": ("shell", os_text),
    "pipefail": ("pipefail", _flag),
    "after": ("after", lambda value, _: list(_several(value))),
    "key": ("key", key_text),
    "temporary": ("temporary", _flag),
    "check_versions": ("check_versions", _flag),
    "initializer": ("initializer", _function),
    "initargs": ("initargs", _arguments),
    "stream_output": ("streams_output", _flag),
}
_OWN = {"initializer", "initargs", "priority", "inputs", "outputs", "after", "key", "resources", *KINDS}


class TaskOptions:
    """`TaskOptions().with_(keep, cores=2, memory="8GB")`. None puts an option back to its default."""

    def __init__(self, values: dict[str, Any] | None = None) -> None:
        self._values = values = values or {}
        request = Request.of({name: values.get(name) for name in KINDS} | values.get("resources", {}))
        shared = {"category": "", **{name: value for name, value in values.items() if name not in _OWN}}
        shared["states_nodes"] = "nodes" in values
        self.template = Spec(
            id=0, keeps_failed=True, request=request, category_is_chosen="category" in values, **shared
        )
        """For `Session.spec`. The category is empty unless the user gave one."""
        self.shape = msgspec.msgpack.encode(self.template)
        self.priority: float = values.get("priority", 0.0)
        self.states_priority = "priority" in values
        self.after: list[Any] = values.get("after", [])
        self.initializer: Callable[..., Any] | None = values.get("initializer")
        self.initargs: tuple[Any, ...] = values.get("initargs", ())
        self.command_place = Place.AUTO if values.keys() & {"inputs", "outputs"} else Place.ORIGIN
        self.has_extra = bool(self.after or values.keys() & {"inputs", "outputs", "key"})

    def with_(self, keep: Keep, **given: Any) -> "TaskOptions":
        values = dict(self._values)
        for option, value in given.items():
            if option not in _CHECKS:
                close = difflib.get_close_matches(option, _CHECKS, 1)
                raise TypeError(f"no option is called {option!r}; try {', '.join(close or _CHECKS)}")
            field, check = _CHECKS[option]
            if value is None:
                values.pop(field, None)
            elif option == "inputs":
                values[field] = [_input(name, source, keep) for name, source in check(value, option).items()]
            else:
                values[field] = check(value, option)
            if option in ("inputs", "outputs") and value is not None:
                # The order in which they are listed must not count on resume.
                values[field] = sorted(values[field], key=lambda file: file.name)
        if values.get("retries") and values.get("retry_on_loss") is False:
            raise BadInput("retries cannot go with retry_on_loss=False, which means never started twice")
        return TaskOptions(values)

    def extra(self) -> Extra:
        values = self._values
        return Extra(inputs=values.get("inputs"), outputs=values.get("outputs"), key=values.get("key"))
