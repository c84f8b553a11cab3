import pytest

from tests.workload.support import Phased


@pytest.fixture
def phased(tmp_path):
    return Phased(tmp_path / "models")
