"""The shell and the pipelines of a workflow's rules."""

import subprocess
from pathlib import Path

import pytest

from tests.flow.helpers import DROPIN, flow, write


@pytest.mark.parametrize("flags", [(), ("--wrapper", "nice", "-z")])
def test_rules_are_for_bash_and_a_failed_stage_fails(flags):
    write({"command": "nosuch | cat <(echo {1..2}) - > a", "outputs": ["a"]})
    assert "`nosuch`" in flow(*flags, status=1).stderr
    flow(*flags, "--no-pipefail")
    assert Path("a").read_text() == "1 2\n"


def test_choosing_a_shell_runs_the_rule_again():
    write({"command": "echo $0 > a", "outputs": ["a"]})
    flow()
    flow("--shell", "sh")
    assert Path("a").read_text() == "sh\n"


def test_makeflow_keeps_the_shell_and_exit_codes_of_stock():
    write({"command": "false | cat; echo $0 > a", "outputs": ["a"]})
    subprocess.run([*DROPIN, "makeflow", "--json", "w.json"], check=True)
    assert Path("a").read_text() == "sh\n"
