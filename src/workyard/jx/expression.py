"""A parsed JX text."""

from typing import Any

from workyard.jx import nodes
from workyard.jx.compiler import Compiler
from workyard.jx.errors import EvaluationError, JxError, LimitExceeded
from workyard.jx.grouping import Code
from workyard.jx.limits import DOCUMENT, Budget, Limits
from workyard.jx.parser import parse_tree
from workyard.jx.source import SourceText
from workyard.jx.values import Names


class _Definitions(dict[str, Any]):
    """A document's `define` names, each evaluated when first used. The caller's names beat them."""

    def __init__(self, given: Names, codes: dict[str, Code], budget: Budget) -> None:
        super().__init__(given)
        self._codes, self._budget = codes, budget
        self._started: set[str] = set()

    def __missing__(self, name: str) -> Any:
        code = self._codes[name]
        if name in self._started:
            raise EvaluationError(f"{name} is defined in terms of itself")
        self._started.add(name)
        try:
            self[name] = code(self, self._budget)
        finally:
            self._started.remove(name)
        return self[name]


def _is_key(node: nodes.Node | None) -> bool:
    return isinstance(node, nodes.Constant) and type(node.value) is str


def _take_definitions(tree: nodes.Node) -> dict[str, nodes.Node]:
    """The entries of a top-level `define`. Each is left as a use of its name, to be evaluated once."""
    for item in tree.items if isinstance(tree, nodes.Object) else ():
        if not isinstance(item.key, nodes.Constant) or item.key.value != "define":
            continue
        block = item.value
        if isinstance(block, nodes.Constant) and isinstance(block.value, dict):
            return {name: nodes.Constant(block.at, value) for name, value in block.value.items()}
        found: dict[str, nodes.Node] = {}
        for entry in block.items if isinstance(block, nodes.Object) else ():
            key = entry.key
            if isinstance(key, nodes.Constant) and _is_key(key) and not entry.clauses:
                found.setdefault(key.value, entry.value)
                entry.value = nodes.Name(key.at, key.value)
        return found
    return {}


class Expression:
    def __init__(self, source: SourceText, limits: Limits, locate: bool) -> None:
        self.source = source
        self._limits = limits
        tree = parse_tree(source, limits, locate=locate)
        compiler = Compiler(source.text, locate)
        with source.placing_errors():
            self._defined = {name: compiler.compile(node) for name, node in _take_definitions(tree).items()}
            self._code = compiler.compile(tree)

    def _run(self, names: Names) -> Any:
        budget = Budget(self._limits)
        try:
            return self._code(_Definitions(names, self._defined, budget) if self._defined else names, budget)
        except RecursionError:
            raise LimitExceeded("values or definitions are nested too deeply") from None

    def evaluate(self, names: Names | None = None) -> Any:
        with self.source.placing_errors():
            return self._run(names or {})

    def matches(self, record: Names) -> bool:
        """Whether it is `true` with the record's fields as names. A missing or mistyped field is no match.

        Raises Ambiguous and LimitExceeded, which are faults of the expression and not of the record.
        """
        try:
            return self._run(record) is True
        except EvaluationError:
            return False
        except JxError as error:
            self.source.place_error(error)
            raise


def parse(source: SourceText | str, *, limits: Limits = DOCUMENT, locate: bool = False) -> Expression:
    """With `locate`, which is slower, every object in a result is a `Located`."""
    return Expression(SourceText(source) if isinstance(source, str) else source, limits, locate)
