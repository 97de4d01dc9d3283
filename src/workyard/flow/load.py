"""Read a workflow file in any format."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from workyard import jx
from workyard.flow.classic import read_classic
from workyard.flow.commands import complete
from workyard.flow.graph import Graph
from workyard.flow.options import FlowOptions
from workyard.flow.rules import Format, Workflow
from workyard.model.errors import BadInput
from workyard.system.collector import collector_paused


@contextmanager
def jx_errors_as_bad_input() -> Iterator[None]:
    try:
        yield
    except jx.JxError as error:
        raise BadInput(str(error)) from None


def format_of(path: str) -> Format:
    extension = os.path.splitext(path)[1].lower()
    return "json" if extension == ".json" else "jx" if extension == ".jx" else "classic"


def evaluate_arguments(
    given: Iterable[tuple[str, str]], known: dict[str, Any] | None = None
) -> dict[str, Any]:
    """`("file", PATH)` and `("define", "NAME=EXPRESSION")`, in order. Each sees the earlier ones."""
    arguments = known or {}
    for kind, text in given:
        name, equals, expression = text.partition("=")
        if kind == "define" and not (equals and name.strip().isidentifier()):
            raise BadInput(f"{text!r} is not NAME=EXPRESSION")
        try:
            source = jx.SourceText.read(text) if kind == "file" else jx.SourceText(expression, name)
            value = jx.parse(source).evaluate(arguments)
        except jx.JxError as error:
            hint = f"""text needs quotes: {name}='"{expression}"'""" if kind == "define" else ""
            raise BadInput(str(error), hint) from None
        if kind == "file" and not isinstance(value, dict):
            raise BadInput(f"{text} must hold one object, of names and their values")
        arguments = arguments | (value if kind == "file" else {name.strip(): value})
    return arguments


def refuse_unused(path: str, given: list[tuple[str, str]]) -> None:
    """A misspelt `--jx-define` would run the workflow with the file's own value."""
    defines = [text.partition("=") for kind, text in given if kind == "define"]
    if not defines:
        return
    with jx_errors_as_bad_input():
        files = [path, *(text for kind, text in given if kind == "file")]
        texts = [*(jx.SourceText.read(file).text for file in files), *(value for _, _, value in defines)]
    for name in (name.strip() for name, _, _ in defines):
        if not any(re.search(rf"\b{re.escape(name)}\b", text) for text in texts):
            raise BadInput(f"--jx-define sets {name}, which {path} never uses", hint="check its spelling")


def load(
    path: str, form: Format, arguments: dict[str, Any] | None = None, as_stock: bool = False
) -> Workflow:
    with jx_errors_as_bad_input():
        source = jx.SourceText.read(path)
        if form != "classic":
            from workyard.flow.document import read_document

            return read_document(source, form, arguments or {}, as_stock)
        if source.text.lstrip().startswith("{"):
            raise BadInput(f"{path}:1:1: this looks like JSON or JX", hint="add --json or --jx")
        return read_classic(source, os.environ)


def prepare(options: FlowOptions) -> Graph:
    """The workflow's graph, with every command as it will run."""
    with collector_paused():
        workflow = load(options.path, options.format, options.arguments, options.as_stock)
        with jx_errors_as_bad_input():
            complete(workflow, options)
        return Graph(workflow, options.targets)
