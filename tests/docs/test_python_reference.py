"""docs/reference/python.md lists what the code has, and nothing else."""

import ast
import inspect
import re

import pytest

import workyard
from tests.docs.pages import ROOT
from workyard.client.submission.options import _CHECKS
from workyard.factory.settings import _READERS


def table_under(heading):
    """From each name in the first column to what follows it there, and the next cell."""
    section = (ROOT / "docs/reference/python.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return {name: (rest, row[1]) for row in rows for name, rest in re.findall(r"`(\w+)([^`]*)`", row[0])}


def public(names):
    return {name for name in names if not name.startswith("_")}


EXECUTOR_ARGUMENTS = inspect.signature(workyard.Executor).parameters
COMMAND_FIELDS = set(workyard.CommandResult.__struct_fields__)
IN_THE_CODE = {
    "Names in `workyard`": workyard.__all__,
    "Arguments of `Executor`": EXECUTOR_ARGUMENTS,
    "Methods of `Executor`": public(dir(workyard.Executor)),
    "Options": _CHECKS,
    "Fields of `CommandResult`": COMMAND_FIELDS,
    "Fields of `TaskFailed`": public(vars(workyard.TaskFailed)) - COMMAND_FIELDS,
    "Fields of `EarlierResult`": public(
        [
            *vars(workyard.EarlierResult),
            *re.findall(r"self\.(\w+) =", inspect.getsource(workyard.EarlierResult)),
        ]
    ),
    "Arguments of `Factory`": ["on", *_READERS],
}


@pytest.mark.parametrize("heading", IN_THE_CODE)
def test_a_table_has_the_names_that_the_code_has(heading):
    assert set(table_under(heading)) == set(IN_THE_CODE[heading])


def test_the_executors_defaults_are_the_codes():
    rows = table_under("Arguments of `Executor`")
    shown = {name: ast.literal_eval(default.strip("`")) for name, (_, default) in rows.items()}
    assert shown == {name: argument.default for name, argument in EXECUTOR_ARGUMENTS.items()}


def test_each_method_is_shown_with_its_arguments():
    for name, (arguments, _) in table_under("Methods of `Executor`").items():
        method = getattr(workyard.Executor, name)
        expected = [] if isinstance(method, property) else inspect.signature(method).parameters
        assert re.findall(r"\w+", arguments) == [each for each in expected if each != "self"], name
