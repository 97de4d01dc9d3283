"""Every example in the manual runs as printed. tests/docs/pages.py says how to write one."""

import sys
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, Step, steps_of
from tests.docs.reader import Reader, matches
from tests.factory.clusters import slurm  # noqa: F401
from tests.harness import need
from tests.remote.conftest import _cluster, cluster  # noqa: F401


@pytest.fixture
def follow(request, processes, tmp_path_factory, monkeypatch):
    def follow_page(name, markdown):
        steps = steps_of(markdown)
        if not steps:
            return
        text = repr(steps)
        if "snakemake" in text:
            need(Path(sys.executable).with_name("snakemake").exists(), "Snakemake, and so Python 3.11")
        if "slurm" in text:
            request.getfixturevalue("slurm")
        if "ssh://" in text:
            request.getfixturevalue("cluster")
        if "CCTOOLS" in text:
            monkeypatch.setenv("CCTOOLS", str(request.getfixturevalue("cctools")))
        reader = Reader(processes, tmp_path_factory.mktemp("reader"))
        request.addfinalizer(reader.leave)
        for step in steps:
            print(f"--- {name}:{step.line}")
            reader.take(step)
        reader.check_terminals()

    return follow_page


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(page, follow):
    follow(page.name, page.read_text())


@pytest.mark.parametrize(
    "markdown",
    [
        "```sh\nfalse\ntrue\n```",
        "```console\n$ echo 1\n2\n```",
        "```console\n$ false\n```",
        "```sh\necho 1\n```\n\n```output\n2\n```",
        "```sh\nworkyard worker scan --no-such-flag\n```",
        "<!-- test: test -e missing -->",
    ],
)
def test_a_wrong_example_is_caught(markdown, follow):
    with pytest.raises(AssertionError):
        follow("page", markdown)


@pytest.mark.parametrize(
    "markdown",
    [
        "```\nx\n```",
        "    x",
        "<!-- not run: -->\n```yaml\nx\n```",
        "<!-- not run: why -->\ntext\n\n```c\nx\n```",
    ],
)
def test_a_block_must_be_run_or_say_why_not(markdown):
    with pytest.raises(ValueError, match="neither run nor marked"):
        steps_of(markdown)
    assert steps_of("<!-- not run: why -->\n```c\nx\n```\n```sh\nx\n```") == [Step(5, "x\n")]


def test_shown_output_may_differ_only_in_what_varies():
    assert matches("2 tasks in 1.5 s:\n...\nend", "2 tasks in 300 ms: fine\nend")
    assert matches("7\nworkyard: done\n", "workyard: 0 of 1 ended, no worker\nworkyard: done\n7\n")
    assert not matches("2 tasks in 1.5 s", "3 tasks in 1.5 s")
