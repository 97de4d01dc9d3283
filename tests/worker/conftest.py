import pytest

from tests.worker.rig import Rig


@pytest.fixture
def bare_rig(processes, tmp_path_factory):
    rig = Rig(processes, tmp_path_factory.mktemp("rig"))
    yield rig
    rig.close()


@pytest.fixture
def rig(bare_rig):
    bare_rig.start_worker()
    return bare_rig
