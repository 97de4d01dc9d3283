"""JSON and JX workflows.

Keeping the place of every object would slow every load. So a fault names its path through the document, and
only then is the text read again, with places, to turn that path into a line and column.
"""

import difflib
import functools
import math
from collections.abc import Callable
from typing import Any

from workyard import jx
from workyard.flow.rules import Format, RuleList, RuleSettings, SubWorkflow, Workflow, checked_environment
from workyard.jx.values import describe, scalar_text
from workyard.model.amounts import parse_named
from workyard.model.errors import BadInput, SayOnce
from workyard.model.resources import KINDS, Request, is_size
from workyard.model.units import parse_duration_s, parse_size_mb

_Path = tuple[str | int, ...]

_RESOURCES = (*KINDS, "wall-time", "mpi-processes")
_LAYERED = frozenset({"resources", "environment", "grace", "checkpoint"})
_SETTINGS = _LAYERED | {"category", "local_job"}
_KEYS = _SETTINGS | {"command", "workflow", "args", "inputs", "outputs", "allocation"}
_WANTED = {str: "a string", list: "an array", dict: "an object", bool: "true or false"}


class _Fault(ValueError):
    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def _within(error: ValueError, *path: str | int) -> _Fault:
    return _Fault(str(error), *path, *getattr(error, "path", ()))


def _field(holder: dict[str, Any], key: str, kind: type, default: Any) -> Any:
    value = holder.get(key, default)
    if not isinstance(value, kind):
        raise _Fault(f'"{key}" must be {_WANTED[kind]}, not {describe(value)}', key)
    return value


def _amount(key: str, value: Any) -> dict[str, Any]:
    if key not in _RESOURCES:
        if close := difflib.get_close_matches(key.lower(), _RESOURCES, 1, 0.8):
            raise ValueError(f'"{key}" is not a resource; write "{close[0]}", or a name that is less like it')
        return parse_named({key: value}, "the resource")
    if type(value) is str and (key == "wall-time" or is_size(key)):
        value = (parse_duration_s if key == "wall-time" else parse_size_mb)(value, key)
    if type(value) not in (int, float) or not 0 <= value < 2**40:
        raise ValueError(f'"{key}" must be a number, 0 or more, not {describe(value)}')
    return {key: value if key in KINDS and not is_size(key) else math.ceil(value)}


class _Layer:
    """The settings of the top level, a category or a rule, over those of the layer below."""

    def __init__(self, holder: dict[str, Any], below: "_Layer | None") -> None:
        self.amounts: dict[str, Any] = dict(below.amounts) if below else {}
        self.environment: dict[str, str] = dict(below.environment) if below else {}
        self.grace_s: float | None = below.grace_s if below else None
        self.checkpoint: bool | None = below.checkpoint if below else None
        if "grace" in holder:
            try:
                self.grace_s = parse_duration_s(holder["grace"], '"grace"')
            except ValueError as error:
                raise _within(error, "grace") from None
        if "checkpoint" in holder:
            self.checkpoint = _field(holder, "checkpoint", bool, False)
        for key, value in _field(holder, "resources", dict, {}).items():
            try:
                self.amounts |= _amount(key, value)
            except ValueError as error:
                raise _within(error, "resources", key) from None
        for name, value in _field(holder, "environment", dict, {}).items():
            if isinstance(value, list | dict) or value is None:
                raise _Fault(f"{name} must be a string, not {describe(value)}", "environment", name)
            self.environment[name] = value if isinstance(value, str) else scalar_text(value)


class _Reader:
    def __init__(self, top: dict[str, Any], as_stock: bool) -> None:
        self.found = RuleList()
        self._warn = SayOnce() if as_stock else None
        self._default_name: str = _field(top, "default_category", str, "default")
        categories = _field(top, "categories", dict, {})
        self._default = _Layer({"environment": top.get("environment", {})}, None)
        self._default = self._category(categories, self._default_name)
        self._layers = {name: self._category(categories, name) for name in categories}
        self._interned: dict[RuleSettings, RuleSettings] = {}
        self._shared: dict[tuple[str, bool], RuleSettings] = {}
        self._plain = self._settings({})

    def _category(self, categories: dict[str, Any], name: str) -> _Layer:
        try:
            holder = _field(categories, name, dict, {})
        except ValueError as error:
            raise _within(error, "categories") from None
        try:
            return _Layer(holder, self._default)
        except ValueError as error:
            raise _within(error, "categories", name) from None

    def _settings(self, rule: dict[str, Any]) -> RuleSettings:
        key = _field(rule, "category", str, self._default_name), _field(rule, "local_job", bool, False)
        has_own = not _LAYERED.isdisjoint(rule)
        if not has_own and key in self._shared:
            return self._shared[key]
        layer = _Layer(rule, self._layers.get(key[0], self._default))
        request = Request.of(
            {name: n for name, n in layer.amounts.items() if name in KINDS or name not in _RESOURCES}
        )
        environment = checked_environment(layer.environment)
        nodes = math.ceil(layer.amounts.get("mpi-processes") or 0)
        wall_time_s = layer.amounts.get("wall-time")
        settings = RuleSettings(
            *key, request, wall_time_s, environment, nodes, layer.grace_s, layer.checkpoint
        )
        settings = self._interned.setdefault(settings, settings)
        return settings if has_own else self._shared.setdefault(key, settings)

    def _check_keys(self, rule: dict[str, Any]) -> None:
        """Other keys are the author's notes, but "input" for "inputs" would silently drop a dependency."""
        for key in rule.keys() - _KEYS:
            meant = key.lower().rstrip("s")
            if known := [name for name in _KEYS if name.rstrip("s") == meant and name not in rule]:
                if not self._warn:
                    raise _Fault(f'"{key}" would be ignored; write "{known[0]}"', key)
                where = f"rule {len(self.found.rules)}"
                self._warn(f'"{key}" is ignored, in {where} and any other; write "{known[0]}"', key)

    def add(self, rule: Any) -> None:
        if not isinstance(rule, dict):
            raise ValueError(f"a rule must be an object, not {describe(rule)}")
        if not _KEYS.issuperset(rule):
            self._check_keys(rule)
        if ("command" in rule) == ("workflow" in rule):
            raise ValueError('a rule has either a "command" or a "workflow"')
        child = None
        if "workflow" in rule:
            child = SubWorkflow(_field(rule, "workflow", str, ""), "jx", _field(rule, "args", dict, {}))
        settings = self._plain if _SETTINGS.isdisjoint(rule) else self._settings(rule)
        command = _field(rule, "command", str, "")
        self.found.add(command, _files(rule, "inputs"), _files(rule, "outputs"), settings, child)


def _files(rule: dict[str, Any], key: str) -> list[Any]:
    return [file if type(file) is str else _renamed(file, key) for file in _field(rule, key, list, [])]


def _renamed(file: Any, key: str) -> tuple[str, str]:
    if isinstance(file, dict):
        here = file.get("dag_name")
        if isinstance(here, str) and isinstance(there := file.get("task_name", here), str):
            return here, there
    raise _Fault(f'a file is a string or {{"dag_name": ..., "task_name": ...}}, not {describe(file)}', key)


def _read(top: Any, as_stock: bool) -> RuleList:
    if not isinstance(top, dict) or "rules" not in top:
        raise _Fault('a workflow is an object with "rules"')
    reader = _Reader(top, as_stock)
    for number, rule in enumerate(_field(top, "rules", list, [])):
        try:
            reader.add(rule)
        except ValueError as error:
            raise _within(error, "rules", number) from None
    return reader.found


def _offset(value: Any, path: _Path) -> int:
    offset = getattr(value, "at", 0)
    for step in path:
        if isinstance(value, jx.Located):
            offset = value.key_at.get(str(step), offset)
        value = value[step]
        if isinstance(step, int):
            offset = getattr(value, "at", offset)
    return offset


def read_document(
    source: jx.SourceText, form: Format, arguments: dict[str, Any], as_stock: bool = False
) -> Workflow:
    """With `as_stock`, a misspelt key is only warned of."""
    located: Callable[[], Any] = functools.cache(lambda: jx.parse(source, locate=True).evaluate(arguments))

    def place(path: _Path) -> str:
        return source.place(_offset(located(), path))

    top = jx.parse_data(source) if form == "json" else jx.parse(source).evaluate(arguments)
    try:
        rules = _read(top, as_stock).rules
    except ValueError as error:
        raise BadInput(f"{place(getattr(error, 'path', ()))}: {error}") from None
    return Workflow(source.name, rules, lambda number: place(("rules", number)))
