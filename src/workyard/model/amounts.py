"""Amounts of resources as users type them or pass them."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from workyard.model.errors import BadInput, SayOnce, say
from workyard.model.resources import KINDS, ONE, Amount, from_units, is_size
from workyard.model.units import is_amount, parse_size_mb

Items = dict[str, tuple[str, ...]]

LEAST_CORES = 0.02
"""A worker runs at most 64 tasks for each core."""
_MOST = 10**9
_MOST_DEVICES = 100_000
_MOST_NAMES = 100
_LIKE_AN_ITEM = re.compile(r"[0-9]{4,}")
"""Such a number may be meant as one item, such as a port, rather than as an amount."""
_say_once = SayOnce()
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e-?[0-9]+)?")
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_ITEM = re.compile(r"[^,\0\ud800-\udfff]{1,1000}")


def parse_amount(name: str, value: Any, what: str = "", *, whole: bool = False) -> Amount:
    """`what` is the user's word for it. A fraction is cut to four places, so that three thirds fit in one."""
    what = what or name
    if is_size(name):
        return parse_size_mb(value, what)
    least = 0 if name != "cores" else 1 if whole else LEAST_CORES
    most = _MOST_DEVICES if name in KINDS else _MOST
    number = float(value) if isinstance(value, str) and _NUMBER.fullmatch(value.strip()) else value
    if not (is_amount(number) and least <= float(number) <= most) or (whole and number % 1):
        raise BadInput(f"{what} must be a {'whole ' * whole}number from {least} to {most:,}, not {value!r}")
    # The small term makes up for 0.57 * 10,000 being 5,699.99...
    amount = from_units(math.floor(float(value) * ONE + 1e-3))
    if float(value) and not amount:
        raise BadInput(f"{what} {value!r} is too small: the least amount is {1 / ONE}")
    if name == "gpus" and amount > 1 and amount % 1:
        raise BadInput(
            f"{what} {value!r} cannot be given: a fraction of a GPU lies on one device",
            hint=f"ask for {math.floor(amount)} or {math.ceil(amount)}, or for less than one",
        )
    return amount


def parse_named(given: Any, what: str) -> dict[str, Amount]:
    """From a mapping, or texts such as "fpga=1"."""
    return {name: parse_amount(name, value, f"{what} {name}") for name, value in _pairs(given, what)}


def parse_pool(given: Any, what: str) -> dict[str, Amount]:
    amounts = parse_named(given, what)
    if none := [name for name, amount in amounts.items() if not amount]:
        raise BadInput(f"{what} {none[0]} is 0, so no task that needs it could run")
    return amounts


def warn_of_unused(pool: Iterable[str], asked: Container[str], how: str) -> None:
    """`how` is the way to ask, with {} for the name."""
    for name in pool:
        if name not in asked:
            hint = f"ask with {how.format(name)}"
            say(f"no task asks for {name}, so that pool resource limits nothing\n  next: {hint}")


def parse_offered(given: Any, what: str) -> tuple[dict[str, Amount], Items]:
    """As `parse_named`, but a list, or text with a comma, names the items of a resource."""
    amounts, items = {}, {}
    for name, value in _pairs(given, what):
        is_ambiguous = isinstance(value, str | int) and _LIKE_AN_ITEM.fullmatch(str(value).strip())
        if isinstance(value, str) and "," in value:
            value = value.strip().removesuffix(",").split(",")
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            listed = items[name] = tuple(str(item).strip() for item in value)
            if not listed or len(set(listed)) < len(listed) or not all(map(_ITEM.fullmatch, listed)):
                raise BadInput(f"the items of {what} {name} must all differ, and none may be empty")
            value = len(listed)
        try:
            amounts[name] = parse_amount(name, value, f"{what} {name}")
        except BadInput as error:
            raise BadInput(
                error.args[0], hint=f"for items, write {name}=A,B or, for just one, {name}=A,"
            ) from None
        if is_ambiguous:
            _say_how_read(name, amounts[name], is_text=not isinstance(given, Mapping))
    return amounts, items


def _say_how_read(name: str, number: Amount, is_text: bool) -> None:
    item = f"{name}={number}, with the comma" if is_text else f"[{number}]"
    _say_once(
        f"{name}={number} is read as an amount of {number:,}, not as one item\n"
        f"  next: for the one item, write {item}; for the amount, {number}.0"
    )


def worker_flags(amounts: Mapping[str, Amount], items: Items) -> list[str]:
    """What makes `workyard worker` offer these."""
    texts = {name: ",".join(items[name]) + "," if name in items else n for name, n in amounts.items()}
    # The user has been told how these were read, so the worker need not say it again.
    texts |= {
        name: f"{n}.0" for name, n in texts.items() if name not in KINDS and _LIKE_AN_ITEM.fullmatch(str(n))
    }
    return [
        f"--{name}={text}" if name in KINDS else f"--resource={name}={text}" for name, text in texts.items()
    ]


def _pairs(given: Any, what: str) -> Iterator[tuple[str, Any]]:
    """Names are alike whatever their case, and with - for _, as the variables that they become must be."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if bad := [text for text in texts if not isinstance(text, str) or "=" not in text]:
            raise BadInput(f"{what} {bad[0]!r} needs a name and an amount", hint="such as fpga=1")
        pairs = [text.partition("=")[::2] for text in texts]
    if len(pairs) > _MOST_NAMES:
        raise BadInput(f"{what} has more than {_MOST_NAMES} names")
    seen = set()
    for written, value in pairs:
        name = str(written).strip().lower().replace("-", "_")
        if not _NAME.fullmatch(name):
            raise BadInput(
                f"{written!r} cannot name a resource", hint="use a letter, then letters, digits and _"
            )
        if name in KINDS:
            raise BadInput(f"{name} is not given with {what}", hint=f"use --{name}, or in Python {name}=")
        if name in seen:
            raise BadInput(f"{what} gives {name} twice")
        seen.add(name)
        yield name, value
