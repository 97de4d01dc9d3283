import contextlib

import pytest

from tests.faults.cluster import Cluster


@pytest.fixture
def cluster(processes):
    with contextlib.closing(Cluster(processes)) as made:
        yield made
