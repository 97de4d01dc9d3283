"""Catalog filters: JX expressions whose bare names are a record's fields."""

from collections.abc import Callable

from workyard.catalog.dialect import Record


def compile_filter(where: str) -> Callable[[Record], bool]:
    raise NotImplementedError
