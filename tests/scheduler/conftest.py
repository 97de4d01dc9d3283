import pytest

from tests.scheduler.simulation import Simulation


@pytest.fixture
def sim():
    return Simulation()
