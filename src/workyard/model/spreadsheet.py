"""Text on its way into a file that a spreadsheet may open."""

import re


def as_text(cell: str) -> str:
    """A spreadsheet would run a formula, unless an apostrophe comes first. Numbers are left as they are."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+\d\s.,eE]*", cell)
    return "'" + cell if is_formula else cell
