"""The settings of libraries that change answers: how to read them, set them, and see cheaply that they stand.

Private names are used only where a library has no public way, or none quick enough for every `submit`.
"""

import contextlib
import contextvars
import copy
import ctypes
import functools
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

Values = dict[str, Any]
Check = Callable[[], bool]


class Library(ABC):
    def __init__(self, module: Any) -> None:
        self.module = module

    @abstractmethod
    def defaults(self) -> Values: ...

    @abstractmethod
    def read(self) -> Values: ...

    @abstractmethod
    def write(self, values: Values) -> None:
        """Set these, and leave the rest."""

    def watch(self) -> Check:
        """A test of whether they are still as they are now."""
        read, now = self.read, self.read()
        return lambda: read() == now

    def changed(self) -> Values:
        now = self.read()
        return {name: now[name] for name, value in self.defaults().items() if now.get(name, value) != value}

    def adopt(self, changed: Values) -> None:
        """Take another process's `changed`."""
        now, defaults = self.changed(), self.defaults()
        wanted = {name: defaults[name] for name in now} | changed
        if different := {
            name: value for name, value in wanted.items() if name not in now or now[name] != value
        }:
            self.write(different)


class _Decimal(Library):
    _FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

    def defaults(self) -> Values:
        fields = zip(self._FIELDS, (28, "ROUND_HALF_EVEN", -999_999, 999_999, 1, 0), strict=True)
        return {**dict(fields), "traps": ["DivisionByZero", "InvalidOperation", "Overflow"]}

    def read(self) -> Values:
        # In a copy, so as not to give a context to a program that has none.
        context = contextvars.copy_context().run(self.module.getcontext)
        traps = sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set)
        return {**{name: getattr(context, name) for name in self._FIELDS}, "traps": traps}

    def write(self, values: Values) -> None:
        context = self.module.getcontext()
        for name, value in values.items():
            traps = (
                {signal: signal.__name__ in value for signal in context.traps} if name == "traps" else None
            )
            setattr(context, name, traps or value)

    def watch(self) -> Check:
        (blank := contextvars.Context()).run(self.module.getcontext)
        for variable in blank:
            if variable.get(None) is None:
                # Most programs never use the module, and this takes a tenth of the time.
                return lambda: variable.get(None) is None
        fields, current = operator.attrgetter(*self._FIELDS, "traps"), self.module.getcontext
        # The traps belong to their context, so the copy is kept.
        kept = current().copy()
        now = fields(kept)
        return lambda: fields(current()) == now and kept is not None


class _Csv(Library):
    def defaults(self) -> Values:
        return {"field_size_limit": 131_072}

    def read(self) -> Values:
        return {"field_size_limit": self.module.field_size_limit()}

    def write(self, values: Values) -> None:
        self.module.field_size_limit(values["field_size_limit"])

    def watch(self) -> Check:
        limit = self.module.field_size_limit
        now = limit()
        return lambda: limit() == now


class _Locale(Library):
    def defaults(self) -> Values:
        # Python itself sets LC_CTYPE, from the environment.
        return dict.fromkeys(("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"), "C")

    def read(self) -> Values:
        return {name: self.module.setlocale(getattr(self.module, name)) for name in self.defaults()}

    def write(self, values: Values) -> None:
        for name, value in values.items():
            self.module.setlocale(getattr(self.module, name), value)

    def watch(self) -> Check:
        # Asking for LC_ALL takes three times as long.
        get, (a, b, c, d) = self.module._setlocale, (getattr(self.module, name) for name in self.defaults())
        try:
            # glibc counts the changes of locale. Reading that takes 0.05 µs, and the four calls take 0.4.
            changes = ctypes.c_int.in_dll(ctypes.pythonapi, "_nl_msg_cat_cntr")
            seen = changes.value
        except ValueError:
            changes, seen = ctypes.c_int(), -1
        now = get(a), get(b), get(c), get(d)
        return lambda: changes.value == seen or (get(a), get(b), get(c), get(d)) == now


class _NumPy(Library):
    _ERRORS: ClassVar[Values] = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
    _PRINTING: ClassVar[Values] = {
        "edgeitems": 3,
        "threshold": 1000,
        "floatmode": "maxprec",
        "precision": 8,
        "suppress": False,
        "linewidth": 75,
        "nanstr": "nan",
        "infstr": "inf",
        "sign": "-",
        "legacy": False,
        "formatter": None,
        "override_repr": None,
    }

    def defaults(self) -> Values:
        return self._ERRORS | self._PRINTING | {"call": None}

    def read(self) -> Values:
        numpy = self.module
        return {**numpy.geterr(), **numpy.get_printoptions(), "call": numpy.geterrcall()}

    def write(self, values: Values) -> None:
        numpy, values = self.module, self.read() | values
        numpy.seterr(**{name: values[name] for name in self._ERRORS})
        numpy.seterrcall(values["call"])
        numpy.set_printoptions(**{name: values[name] for name in self._PRINTING if name in values})

    def watch(self) -> Check:
        if (printing := sys.modules.get("numpy._core.printoptions")) is None:
            return super().watch()
        # Since NumPy 2.1 both are context variables, which take a tenth of the time to read.
        errors, options = sys.modules["numpy._core.umath"]._extobj_contextvar.get, printing.format_options.get
        errors_now, options_now = errors(), dict(options())
        return lambda: errors() is errors_now and options() == options_now


class _Pandas(Library):
    def defaults(self) -> Values:
        return {
            name: option.defval for name, option in self.module._config.config._registered_options.items()
        }

    def read(self) -> Values:
        # `get_option` would warn about each deprecated one.
        tree = self.module._config.config._global_config
        return {name: functools.reduce(operator.getitem, name.split("."), tree) for name in self.defaults()}

    def write(self, values: Values) -> None:
        for name, value in values.items():
            self.module.set_option(name, value)

    def watch(self) -> Check:
        tree = self.module._config.config._global_config
        return functools.partial(operator.eq, tree, _copy_of_tree(tree))


def _copy_of_tree(tree: Any) -> Any:
    return {name: _copy_of_tree(value) for name, value in tree.items()} if type(tree) is dict else tree


class _ScikitLearn(Library):
    def defaults(self) -> Values:
        return copy.copy(self.module._config._global_config)  # type: ignore[no-any-return]

    def read(self) -> Values:
        return self.module.get_config()  # type: ignore[no-any-return]

    def write(self, values: Values) -> None:
        self.module.set_config(**values)

    def watch(self) -> Check:
        # `get_config` would copy it, which doubles the time.
        current, now = self.module._config._get_threadlocal_config, self.read()
        return lambda: current() == now


class _Torch(Library):
    _SIGNS = (
        *("get_default_dtype", "is_grad_enabled", "is_inference_mode_enabled", "_is_any_autocast_enabled"),
        *("_len_torch_function_stack", "_get_deterministic_algorithms", "_get_float32_matmul_precision"),
        *("_get_cudnn_deterministic", "_get_cudnn_benchmark", "_get_cudnn_allow_tf32"),
    )
    """Quick functions, of which one changes its answer or raises when any setting leaves its default."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._inference: Any = None
        self._settings: dict[str, tuple[Any, Callable[[], Any], Callable[[Any], object]]] = {}
        """The default, getter and setter of each."""
        torch, core, bind = module, module._C, functools.partial
        self._add("dtype", torch.float32, torch, "get_default_dtype", "set_default_dtype")
        self._settings["device"] = (None, self._device, torch.set_default_device)
        self._settings["inference"] = (False, torch.is_inference_mode_enabled, self._set_inference)
        self._add("grad", True, core, "is_grad_enabled", "_set_grad_enabled")
        self._add("deterministic", 0, torch, "get_deterministic_debug_mode", "set_deterministic_debug_mode")
        self._add("matmul", "highest", core, "_get_float32_matmul_precision", "_set_float32_matmul_precision")
        for name, default in {"deterministic": False, "benchmark": False, "allow_tf32": True}.items():
            self._add(f"cudnn {name}", default, core, f"_get_cudnn_{name}", f"_set_cudnn_{name}")
        for backend, operation in (("generic", "all"), ("cuda", "matmul")):
            name = f"precision {backend}"
            self._add(
                name,
                "none",
                core,
                "_get_fp32_precision_getter",
                "_set_fp32_precision_setter",
                backend,
                operation,
            )
        for device in ("cpu", "cuda") if hasattr(torch, "get_autocast_dtype") else ():
            self._settings[f"autocast {device}"] = (
                False,
                bind(self._autocast, device),
                bind(self._set_autocast, device),
            )

    def defaults(self) -> Values:
        return {name: default for name, (default, _, _) in self._settings.items()}

    def read(self) -> Values:
        values = {}
        for name, (_, get, _) in self._settings.items():
            # PyTorch refuses to give a precision by its older name once it has been set by the newer.
            with contextlib.suppress(RuntimeError):
                values[name] = get()
        return values

    def write(self, values: Values) -> None:
        for name, value in values.items():
            self._settings[name][2](value)

    def watch(self) -> Check:
        core, getters = self.module._C, [self._settings[name][1] for name in self.read()]
        values = [get() for get in getters]
        if not self.changed():
            with contextlib.suppress(AttributeError, RuntimeError):
                signs = [getattr(core, name) for name in self._SIGNS]
                getters, values = signs, [get() for get in signs]

        def check() -> bool:
            try:
                return [get() for get in getters] == values
            except RuntimeError:
                return False

        return check

    def _add(self, name: str, default: Any, owner: Any, getter: str, setter: str, *arguments: str) -> None:
        """If this version has it."""
        if hasattr(owner, getter):
            get, put = (functools.partial(getattr(owner, word), *arguments) for word in (getter, setter))
            self._settings[name] = (default, get, put)

    def _device(self) -> Any:
        # A default device is a function mode, and with none of those there is no need to look.
        return self.module.get_default_device() if self.module._C._len_torch_function_stack() else None

    def _set_inference(self, enabled: bool) -> None:
        if self._inference:
            self._inference.__exit__(None, None, None)
        self._inference = self.module.inference_mode() if enabled else None
        if self._inference:
            self._inference.__enter__()

    def _autocast(self, device: str) -> Any:
        return self.module.is_autocast_enabled(device) and self.module.get_autocast_dtype(device)

    def _set_autocast(self, device: str, dtype: Any) -> None:
        self.module.set_autocast_enabled(device, bool(dtype))
        if dtype:
            self.module.set_autocast_dtype(device, dtype)
        # A cached copy of a weight would outlive the call, since no `autocast` block ends to clear it.
        self.module.set_autocast_cache_enabled(not dtype)


_KINDS: dict[str, type[Library]] = {
    "csv": _Csv,
    "decimal": _Decimal,
    "locale": _Locale,
    "numpy": _NumPy,
    "pandas": _Pandas,
    "sklearn": _ScikitLearn,
    "torch": _Torch,
}


@functools.cache
def of(name: str, module: Any) -> Library:
    return _KINDS[name](module)


def loaded() -> dict[str, Library]:
    """Those that this process has finished importing. A user's own module of the same name is not one."""
    found = {}
    for name in _KINDS:
        if (module := sys.modules.get(name)) and not getattr(module.__spec__, "_initializing", False):
            with contextlib.suppress(AttributeError):
                of(name, module).changed()
                found[name] = of(name, module)
    return found
