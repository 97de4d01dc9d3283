"""A syntax tree to closures, so that a text is read once and evaluated many times."""

from collections.abc import Callable
from typing import Any

from workyard.jx import functions, nodes, operators
from workyard.jx.errors import EvaluationError, JxError
from workyard.jx.grouping import Code, compile_chain, placed
from workyard.jx.limits import Budget
from workyard.jx.values import LARGEST_INTEGER, Located, Names, Scope, describe, first_wins

# Appends an item's entries to a list.
_Emit = Callable[[Names, Budget, list[Any]], None]


class Compiler:
    def __init__(self, text: str, locate: bool) -> None:
        self._text = text
        self._locate = locate

    def compile(self, node: nodes.Node) -> Code:
        match node:
            case nodes.Constant(value=value):
                return lambda names, budget: value
            case nodes.Name():
                return _lookup(node)
            case nodes.Chain():
                return compile_chain(node, [self.compile(part.node) for part in node.operands], self._text)
            case nodes.Array():
                return self._entries(node)
            case nodes.Object():
                return self._object(node)
            case nodes.Call():
                return placed(self._call(node), node.at)
            case nodes.Index():
                return placed(self._index(node), node.at)
            case nodes.Slice():
                return placed(self._slice(node), node.at)

    def _index(self, node: nodes.Index) -> Code:
        target, key = self.compile(node.target), self.compile(node.key)
        return lambda names, budget: operators.index(target(names, budget), key(names, budget))

    def _slice(self, node: nodes.Slice) -> Code:
        target = self.compile(node.target)
        start = self.compile(node.start or nodes.Constant(node.at, 0))
        stop = self.compile(node.stop or nodes.Constant(node.at, LARGEST_INTEGER))
        return lambda names, budget: operators.cut(
            target(names, budget), [start(names, budget), stop(names, budget)], budget
        )

    def _call(self, node: nodes.Call) -> Code:
        arguments = [self.compile(argument) for argument in node.arguments]
        if node.function in ("select", "where", "project"):
            return _query(node, arguments)
        function = functions.FUNCTIONS.get(node.function)

        def run(names: Names, budget: Budget) -> Any:
            if function is None:
                raise EvaluationError(f"there is no function {node.function}()")
            return functions.call(function, names, budget, [code(names, budget) for code in arguments])

        return run

    def _object(self, node: nodes.Object) -> Code:
        entries = self._entries(node)
        if not self._locate:
            return lambda names, budget: first_wins(entries(names, budget))
        keys = [item.key for item in reversed(node.items) if isinstance(item.key, nodes.Constant)]
        key_at = {key.value: key.at for key in keys if type(key.value) is str}

        def run(names: Names, budget: Budget) -> Located:
            located = Located(first_wins(entries(names, budget)))
            located.at, located.key_at = node.at, key_at
            return located

        return run

    def _entry(self, item: nodes.Item) -> Code:
        value = self.compile(item.value)
        if item.key is None:
            return value
        if isinstance(item.key, nodes.Constant) and type(fixed := item.key.value) is str:
            return lambda names, budget: (fixed, value(names, budget))
        key, at = self.compile(item.key), item.key.at

        def run(names: Names, budget: Budget) -> tuple[str, Any]:
            if type(text := key(names, budget)) is not str:
                raise EvaluationError(f"a key must be a string, not {describe(text)}", at)
            return text, value(names, budget)

        return run

    def _entries(self, node: nodes.Array | nodes.Object) -> Code:
        """An array's values, or an object's pairs."""
        if not any(item.clauses for item in node.items):
            codes = [self._entry(item) for item in node.items]
            return lambda names, budget: [code(names, budget) for code in codes]
        emitters = [self._emitter(item) for item in node.items]

        def run(names: Names, budget: Budget) -> list[Any]:
            entries: list[Any] = []
            for emit in emitters:
                emit(names, budget, entries)
            return entries

        return placed(run, node.at)

    def _emitter(self, item: nodes.Item) -> _Emit:
        entry = self._entry(item)

        def append(names: Names, budget: Budget, entries: list[Any]) -> None:
            entries.append(entry(names, budget))

        emit: _Emit = append
        sources = [self._source(clause) for clause in item.clauses]
        for clause, source in zip(item.clauses[::-1], sources[::-1], strict=True):
            condition = self.compile(clause.condition) if clause.condition else None
            emit = _loop(clause.variable, source, condition, emit, item.cost)
        return _measured_first(item, sources, emit) if len(sources) > 1 else emit

    def _source(self, clause: nodes.Clause) -> Code:
        code = self.compile(clause.source)

        def run(names: Names, budget: Budget) -> list[Any]:
            if type(values := code(names, budget)) is not list:
                raise EvaluationError(f"'for' needs an array, not {describe(values)}", clause.source.at)
            return values

        return run


def _lookup(node: nodes.Name) -> Code:
    name = node.name

    def run(names: Names, _: Budget) -> Any:
        try:
            return names[name]
        except KeyError:
            raise EvaluationError(f"the name {name} is not defined", node.at) from None
        except JxError as error:
            raise error.at(node.at) from None

    return run


def _loop(variable: str, source: Code, condition: Code | None, emit: _Emit, cost: int) -> _Emit:
    def run(names: Names, budget: Budget, entries: list[Any]) -> None:
        values = source(names, budget)
        budget.spend(len(values) * cost)
        scope = Scope(names)
        for scope[variable] in values:
            if condition is None or operators.truth(condition(scope, budget), "if"):
                emit(scope, budget, entries)
        budget.hold(len(entries))

    return run


def _measured_first(item: nodes.Item, sources: list[Code], emit: _Emit) -> _Emit:
    """Refuse a product of ranges that is too large before any of it is built."""

    def run(names: Names, budget: Budget, entries: list[Any]) -> None:
        turns = 1
        for clause, source in zip(item.clauses, sources, strict=True):
            if not turns or not clause.independent:
                break
            turns *= len(source(names, budget))
            budget.afford(turns * item.cost)
            if clause.condition:
                break
        else:
            budget.hold(turns)
        emit(names, budget, entries)

    return run


def _query(node: nodes.Call, arguments: list[Code]) -> Code:
    """The functions whose second argument is evaluated once for each object, with its keys as names."""

    def run(names: Names, budget: Budget) -> list[Any]:
        if len(arguments) != 2:
            raise EvaluationError(f"the wrong number of arguments for {node.function}(objects, expression)")
        results = []
        for record in functions.objects(arguments[0](names, budget), node.function, budget):
            budget.spend(node.cost + len(record) // 8)
            scope = Scope(names)
            scope.update(record)
            value = arguments[1](scope, budget)
            if node.function == "project":
                results.append(value)
            elif operators.truth(value, node.function):
                results.append(record)
        return results

    return run
