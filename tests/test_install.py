"""What a stranger does first: install it somewhere else, and follow the README."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT
from tests.harness import need, until

ASYNC = """
import asyncio, workyard
async def main():
    with workyard.Executor() as yard:
        print(await asyncio.wrap_future(yard.submit(abs, -3)))
asyncio.run(main())
"""

TYPED = """
import concurrent.futures
import workyard

def square(number: int) -> int:
    return number * number

with workyard.Executor(factory=workyard.Factory("local")) as yard:
    reveal_type(list(yard.map(square, range(3))))
    reveal_type(yard.options(cores=2).command("true").result().stdout)
    for future in concurrent.futures.as_completed([yard.submit(square, 2)]):
        reveal_type(future.result())
"""


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lowest_releases():
    wanted = importlib.metadata.requires("workyard")
    return [each.replace(">=", "==") for each in wanted if "extra ==" not in each]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_a_wheel_and_a_git_url_each_install_and_run_the_readme_and_the_dashboard(age, processes):
    """The oldest Python also gets the oldest release that is allowed of each dependency."""
    pythons = need(os.environ.get("WORKYARD_TEST_PYTHONS"), "other Pythons in $WORKYARD_TEST_PYTHONS").split()
    output(pythons[0 if age == "oldest" else -1], "-m", "venv", "env")
    programs = Path("env/bin").absolute()
    shutil.copytree(ROOT / "docs", "docs")

    output(programs / "pip", "wheel", "-q", "--no-deps", ROOT)
    pinned = lowest_releases() if age == "oldest" else []
    output(programs / "pip", "install", "-q", "--no-compile", *Path().glob("workyard-*.whl"), *pinned)
    follow_the_readme(programs, processes)
    assert output(programs / "python", "-c", ASYNC) == "3\n"
    assert "complete " in output(programs / "workyard", "completion", "bash")
    if age == "oldest":
        assert revealed_types(programs / "python") == ["list[int]", "str", "int"]

    output(programs / "pip", "uninstall", "-q", "-y", "workyard")
    output(programs / "pip", "install", "-q", "--no-compile", f"git+{ROOT.as_uri()}")
    follow_the_readme(programs, processes)


def follow_the_readme(programs, processes):
    readme = PAGES[0].read_text()
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    counts = output("sh", "-c", re.search(r"&& (workyard run .*)", readme)[1], env=environment)
    assert len(counts.splitlines()) == len(list(ROOT.glob("docs/*.md")))
    Path("first.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    assert output(programs / "python", "first.py").split() == ["9999800001", "7", "hello"]

    run = min(Path(".workyard").iterdir())
    dashboard = processes.start(programs / "workyard", "dashboard", run.name)
    address = until(lambda: re.search(r"http://\S+", dashboard.output()))[0]
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    assert b"<html" in opener.open(address, timeout=60).read()
    dashboard.terminate()


def revealed_types(python):
    need(importlib.util.find_spec("mypy"), "mypy")
    Path("typed.py").write_text(TYPED)
    notes = output(sys.executable, "-m", "mypy", "--strict", f"--python-executable={python}", "typed.py")
    return re.findall(r'Revealed type is "(.*)"', notes.replace("builtins.", ""))
