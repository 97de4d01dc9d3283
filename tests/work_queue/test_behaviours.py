import json
import os
import subprocess
import sys
from pathlib import Path

from tests.harness import WORKYARD

PROGRAM = Path(__file__).with_name("behaviours.py")


def check_table(*command):
    subprocess.run([*command, PROGRAM], check=True, timeout=170)
    seen, expected = json.loads(Path("table.json").read_text())
    assert {name: value for name, value in seen.items() if value != expected[name]} == {}


def test_table_holds_on_stock(cctools, monkeypatch):
    monkeypatch.setenv("PATH", f"{cctools / 'bin'}:{os.environ['PATH']}")
    check_table(cctools / "bin" / "python")


def test_table_holds_on_workyard(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    check_table(*WORKYARD, "dropin", sys.executable)
