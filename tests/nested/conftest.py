from tests.faults.conftest import cluster
from tests.placement.conftest import hidden, project

__all__ = ["cluster", "hidden", "project"]
