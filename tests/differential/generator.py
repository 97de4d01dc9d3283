"""Make a program from a seed: some state, ways to read it, and calls between changes to it.

Each variable has a kind of value, a home (the script, a module, a package, a class, a closure and so
on), a way of being read, and a kind of callable that reads it. The program changes the variables
between submits, in place, by assignment or by reloading, and prints what every call saw. No task changes
any state, since a pool makes no promise about that.
"""

import random
from collections import defaultdict

from tests.differential.corpus import Program

PRELUDE = """\
import array, collections, contextlib, dataclasses, decimal, enum, functools
import importlib, pathlib, sys, threading, types
"""
TYPES = """\
class Mode(enum.Enum):
    A, B, C = 0, 1, 2
@dataclasses.dataclass
class Options:
    size: int
    tags: list = dataclasses.field(default_factory=list)
@dataclasses.dataclass(frozen=True)
class Key:
    size: int
Point = collections.namedtuple("Point", "x y")
class Slotted:
    __slots__ = ("size",)
    def __init__(self, size): self.size = size
class Counter:
    def __init__(self, size): self.size, self.lock = size, threading.Lock()
    def read(self):
        with self.lock: return self.size
"""
# How a value is made from a number, how it is turned into plain data, and how it is changed in place.
VALUES = [
    ("{n}", "{x}", None),
    ("'text{n}'", "{x}", None),
    ("[0, 0.0, False][{n} % 3]", "{x}", None),
    ("({n}, [])", "{x}", "{x}[1].append({n})"),
    ("[{n}]", "{x}", "{x}.append({n})"),
    ("list(range({n}, 20_000))", "sum({x})", "{x}[777] = {n}"),
    ("{{'a': {n}, 'b': 1}}", "list({x}.items())", "{x}['a'] = {x}.pop('a') + {n}"),
    ("{{'a': {{'b': [{n}]}}}}", "{x}", "{x}['a']['b'][0] = {n}"),
    ("{{'s', 't{n}'}}", "sorted({x})", "{x}.add('u{n}')"),
    ("bytearray([{n}])", "bytes({x})", "{x}.append({n})"),
    ("collections.defaultdict(lambda: {n})", "(dict({x}), {x}.default_factory())", "{x}['k'] += {n}"),
    ("collections.deque([{n}], 2)", "list({x})", "{x}.append({n})"),
    ("types.SimpleNamespace(size={n})", "{x}.size", "{x}.size = {n}"),
    ("array.array('i', range({n}, 50_000))", "sum({x})", "{x}[777] = {n}"),
    ("[[{n}]] * 2", "({x}, {x}[0] is {x}[1])", "{x}[0] = list({x}[1])"),
    ("{{'k': {n}}}.get", "{x}('k')", "{x}.__self__['k'] = {n}"),
    ("decimal.Decimal({n}) / 8", "{x}", None),
    ("pathlib.PurePath('d{n}')", "{x}.name", None),
    ("lambda: {n}", "{x}()", None),
    ("functools.partial(max, {n})", "{x}(0)", "{x}.keywords['key'] = lambda v: -v"),
    ("{t}Mode({n} % 3)", "({x}.name, {x} is {T}Mode.B)", None),
    ("{t}Options({n})", "dataclasses.asdict({x})", "{x}.tags.append({n})"),
    ("{{{t}Key({n}): 1}}", "({x}, {T}Key(1) in {x})", "{x}[{T}Key({n})] = 2"),
    ("{t}Point({n}, 1)", "{x}._asdict()", None),
    ("{t}Slotted({n})", "({x}.size, isinstance({x}, {T}Slotted))", "{x}.size = {n}"),
    ("{t}Counter({n})", "{x}.read()", "{x}.size = {n}"),
]
# How a variable is defined, and the expression that names it. `{m}` is the prefix of its module.
HOMES = [
    ("{v} = {value}", "{m}{v}"),
    ("{v} = {value}", "{m}{v}"),
    ("class {v}:\n    held = {value}", "{m}{v}.held"),
    ("class {v}Base:\n    held = {value}\nclass {v}({v}Base): pass", "{m}{v}.held"),
    ("{v} = {{'entry': {value}}}", "{m}{v}['entry']"),
    ("class {v}Type: pass\n{v} = {v}Type()\n{v}.held = {value}", "{m}{v}.held"),
    ("def {v}(): pass\n{v}.held = {value}", "{m}{v}.held"),
    ("def {v}(*, held={value}): pass", "{m}{v}.__kwdefaults__['held']"),
    (
        "def {v}Maker(held):\n    return lambda: held\n{v} = {v}Maker({value})",
        "{m}{v}.__closure__[0].cell_contents",
    ),
]
# How a callable that gives `{e}` is defined, and the words after `submit(`.
CALLABLES = [
    ("def {f}():\n    return {e}", "{m}{f}"),
    ("def {f}Inner():\n    return {e}\ndef {f}():\n    return [{f}Inner() for _ in 'x']", "{m}{f}"),
    ("def {f}():\n    return {e}", "lambda: {m}{f}()"),
    ("def {f}():\n    return {e}", "(lambda g: g()), {m}{f}"),
    ("def {f}(tag):\n    return tag, {e}", "functools.partial({m}{f}, 't')"),
    ("def {f}():\n    yield {e}", "lambda: list({m}{f}())"),
    ("@contextlib.nullcontext\ndef {f}():\n    return {e}", "lambda: {m}{f}.enter_result()"),
    (
        "def {f}Wrap(g):\n    @functools.wraps(g)\n"
        "    def wrapper(): return 'wrapped', g()\n    return wrapper\n"
        "@{f}Wrap\ndef {f}():\n    return {e}",
        "{m}{f}",
    ),
    (
        "@functools.singledispatch\ndef {f}(_): pass\n@{f}.register(int)\ndef _(_):\n    return {e}",
        "{m}{f}, 1",
    ),
    ("class {f}:\n    def __call__(self):\n        return {e}", "{m}{f}()"),
    ("class {f}:\n    def run(self):\n        return {e}", "{m}{f}().run"),
    ("class {f}:\n    @classmethod\n    def run(cls):\n        return {e}", "{m}{f}.run"),
    ("class {f}:\n    @property\n    def seen(self):\n        return {e}", "getattr, {m}{f}(), 'seen'"),
    ("class {f}:\n    def __repr__(self):\n        return repr({e})", "repr, [{m}{f}()]"),
    ("{f} = {{}}\n{f}['job'] = lambda: {e}", "lambda: {m}{f}['job']()"),
    ("def {f}():\n    return {e}", "lambda: getattr(sys.modules['{module}'], '{f}')()"),
]
# What the reader's module runs on import, and the expression by which a task then reads `{x}`.
READS = [
    ("", "{x}"),
    ("", "{x}"),
    ("", "eval({x!r})"),
    ("{a} = {x}", "{a}"),
    ("{a} = [{x}]", "{a}[0]"),
    ("{a} = lambda held={x}: held", "{a}()"),
    ("{a} = {x}", "globals()['{a}']"),
]
# A module may import those before it.
ORDER = ["config", "lab.steps", "__main__"]


def _prefix(module, seen_from):
    return "" if module == seen_from else f"{module}."


class _Draft:
    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.lines = defaultdict(list)
        self.changes = defaultdict(list)
        """Statements of the script, by the module whose variable they change."""
        self.submits = []

    def add_variable(self, number):
        choice, lines = self.choose.choice, self.lines
        home = choice(ORDER)
        reader, types_home = choice(ORDER[ORDER.index(home) :]), choice(ORDER[: ORDER.index(home) + 1])
        (make, read, change), (definition, name) = choice(VALUES), choice(HOMES)
        (on_import, expression), (task, submitted) = choice(READS), choice(CALLABLES)
        variable, alias, function = f"state{number}", f"alias{number}", f"task{number}"

        if "{t}" in make and TYPES not in lines[types_home]:
            lines[types_home].append(TYPES)
        lines[home].append(definition.format(v=variable, value=make.format(n=1, t=_prefix(types_home, home))))
        named = name.format(v=variable, m=_prefix(home, reader))
        seen = read.format(x=expression.format(x=named, a=alias), T=_prefix(types_home, reader))
        reading = [on_import.format(x=named, a=alias), task.format(f=function, e=f"repr(({seen},))")]
        lines[reader] += filter(None, reading)
        self.submits.append(submitted.format(f=function, m=_prefix(reader, "__main__"), module=reader))

        target, kinds = name.format(v=variable, m=_prefix(home, "__main__")), _prefix(types_home, "__main__")
        # The number 1 puts back what the import gave.
        for n in (1, 2, 3):
            self.changes[home].append(f"{target} = {make.format(n=n, t=kinds)}")
            self.changes[home] += [change.format(x=target, n=n, T=kinds)] if change else []
        # As when a notebook's cell is run again.
        again = "\n".join(filter(None, reading)) if reader == "__main__" else f"importlib.reload({reader})"
        self.changes[reader].append(again)

    def some_changes(self, modules):
        possible = [change for module in modules for change in self.changes[module]]
        return self.choose.choices(possible, k=self.choose.randint(0, 2)) if possible else []

    def calls(self):
        yield "futures = []"
        for _ in range(self.choose.randint(3, 8)):
            yield from self.some_changes(ORDER)
            yield f"futures.append(pool.submit({self.choose.choice(self.submits)}))"
            yield from ["futures[-1].result()"] * self.choose.randint(0, 1)
        yield "for future in futures:\n    print(future.result())"


def generate(seed):
    draft = _Draft(seed)
    for number in range(draft.choose.randint(1, 4)):
        draft.add_variable(number)
    texts = {
        "lab/__init__.py": [],
        "config.py": [PRELUDE, *draft.lines["config"]],
        "lab/steps.py": [PRELUDE, "import config", *draft.lines["lab.steps"]],
        "main.py": [
            *(PRELUDE, "import config", *draft.some_changes(["config"]), "import lab.steps"),
            *(*draft.lines["__main__"], *draft.calls()),
        ],
    }
    files = {path: "".join(f"{line.rstrip()}\n" for line in lines) for path, lines in texts.items()}
    return Program(f"seed{seed}", files)
