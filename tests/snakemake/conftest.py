import importlib.util
import signal
import sys

import pytest

from tests.factory.clusters import slurm  # noqa: F401

# Snakemake needs Python 3.11.
collect_ignore_glob = (
    ["*"] if sys.version_info < (3, 11) and not importlib.util.find_spec("snakemake") else []
)


@pytest.fixture(autouse=True)
def _own_snakemake(tmp_path_factory, monkeypatch):
    """Snakemake writes to the user's cache, and takes SIGTERM in a process that runs it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("WORKYARD_NODE_CACHE", str(tmp_path_factory.mktemp("node")))
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)
