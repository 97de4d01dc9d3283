"""The syntax tree. `at` is a node's offset in the text."""

from typing import Any, Union

from msgspec import Struct


class Constant(Struct, gc=False):
    at: int
    value: Any


class Name(Struct, gc=False):
    at: int
    name: str


class Clause(Struct):
    """`for variable in source if condition`."""

    variable: str
    source: "Node"
    condition: Union["Node", None]
    independent: bool  # the source uses no earlier clause's variable


class Item(Struct):
    """One entry of an array (no key) or an object, repeated by its clauses. `cost` is steps for each turn."""

    key: Union["Node", None]
    value: "Node"
    clauses: list[Clause]
    cost: int


class Array(Struct):
    at: int
    items: list[Item]


class Object(Struct):
    at: int
    items: list[Item]


class Call(Struct):
    at: int
    function: str
    arguments: list["Node"]
    cost: int


class Index(Struct):
    at: int
    target: "Node"
    key: "Node"


class Slice(Struct):
    at: int
    target: "Node"
    start: Union["Node", None]
    stop: Union["Node", None]


class Operand(Struct):
    prefixes: list[str]
    node: "Node"
    start: int
    end: int


class Chain(Struct):
    """Operands and operators as they were written, not yet grouped: there are two ways to do that."""

    at: int
    operands: list[Operand]
    operators: list[str]


Node = Constant | Name | Array | Object | Call | Index | Slice | Chain
