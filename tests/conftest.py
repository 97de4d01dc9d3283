import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.harness import Processes, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each collection would otherwise walk every test module, and the libraries that those import.
    gc.freeze()
    # A shell makes what it runs in the background ignore Ctrl-C, and the tests' processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_world(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own key, list of managers and working directory, and no catalog."""
    monkeypatch.setenv("WORKYARD_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("CATALOG_HOST", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("logs"))
    yield started
    started.end_all()


@pytest.fixture
def cctools(monkeypatch):
    """The prefix of stock CCTools, whose default catalog is a public one unless told otherwise."""
    monkeypatch.setenv("CATALOG_HOST", "127.0.0.1:9")
    return Path(need(os.environ.get("WORKYARD_TEST_CCTOOLS"), "stock CCTools in $WORKYARD_TEST_CCTOOLS"))
