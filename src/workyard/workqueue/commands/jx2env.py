"""`jx2env`: print shell commands that set variables to values from a JSON file."""

import re
from typing import Any

from workyard import jx
from workyard.model.errors import say
from workyard.workqueue.options import StockParser

_UNREADABLE, _NOT_SCALAR = 2, 4


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:f}"
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def _line(name: str, text: str, csh: bool) -> str:
    """Unlike stock, the shell is kept from expanding the value."""
    if not csh:
        return 'export {}="{}"'.format(name, re.sub(r'([$`"\\])', r"\\\1", text))
    # In csh's double quotes a backslash protects only a new line and `!`.
    text = re.sub(r'([$`"\\])', r'"\\\1"', text)
    return 'setenv {} "{}"'.format(name, re.sub(r"([!\n])", r"\\\1", text))


def main(argv: list[str]) -> int:
    parser = StockParser("jx2env", "Set shell variables from a JSON file.", debugging=False)
    parser.add_argument("file")
    parser.add_argument("wanted", nargs="*", metavar="NAME=key.key...", help="a missing key gives empty text")
    parser.add_argument("--csh", action="store_true", help="print setenv, not export")
    args = parser.parse_intermixed_args(argv)
    for word in args.wanted:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*=.+", word):
            parser.error(f"{word!r} is not NAME=key.key...")
    try:
        document = jx.parse(jx.SourceText.read(args.file)).evaluate({})
    except (jx.JxError, OSError) as error:
        say(str(error))
        return _UNREADABLE
    for name, _, path in (word.partition("=") for word in args.wanted):
        value = document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, dict | list):
            say(f"{path} is an array or an object, which no variable can hold")
            return _NOT_SCALAR
        print(_line(name, _text(value), args.csh))
    return 0
