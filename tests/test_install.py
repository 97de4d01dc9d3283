"""What a stranger does first: install it somewhere else, and follow the README."""

import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT
from tests.harness import need, until, workyard


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("which", "source"), [(0, "wheel"), (-1, "git")])
def test_an_install_outside_the_checkout_runs_the_readme_and_the_dashboard(which, source, processes):
    pythons = need(os.environ.get("WORKYARD_TEST_PYTHONS"), "other Pythons in $WORKYARD_TEST_PYTHONS").split()
    output(pythons[which], "-m", "venv", "env")
    programs = Path("env/bin").absolute()
    if source == "wheel":
        output(programs / "pip", "wheel", "-q", "--no-deps", ROOT)
        output(programs / "pip", "install", "-q", *Path().glob("workyard-*.whl"))
    else:
        output(programs / "pip", "install", "-q", f"git+{ROOT.as_uri()}")
    readme = PAGES[0].read_text()
    shutil.copytree(ROOT / "docs", "docs")
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}

    counts = output("sh", "-c", re.search(r"&& (workyard run .*)", readme)[1], env=environment)
    assert len(counts.splitlines()) == len(PAGES) - 1
    Path("first.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert output(programs / "python", "first.py").split() == ["9999800001", "7", "hello"]
    assert output(programs / "python", "-c", ASYNC).split() == ["3", "True"]

    (run,) = Path(".workyard").iterdir()
    dashboard = processes.start(programs / "workyard", "dashboard", run.name)
    address = until(lambda: re.search(r"http://\S+", dashboard.output()))[0]
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    assert b"<html" in opener.open(address, timeout=60).read()


ASYNC = """
import asyncio, importlib.resources, workyard
async def main():
    with workyard.Executor() as yard:
        print(await asyncio.wrap_future(yard.submit(abs, -3)))
asyncio.run(main())
print(importlib.resources.files("workyard").joinpath("py.typed").is_file())
"""


def test_shell_completion_offers_commands_and_their_flags():
    Path("completion").write_text(workyard("completion", "bash").stdout)
    script = """. ./completion; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        $(complete -p workyard | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${COMPREPLY[@]}" """
    assert output("bash", "-c", script, "bash", "workyard", "doc").split() == ["doctor"]
    assert output("bash", "-c", script, "bash", "workyard", "worker", "--gp").split() == ["--gpus"]
