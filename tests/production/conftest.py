import pytest

from tests.production.rig import Rig


@pytest.fixture
def rig(bench):
    made = Rig(bench)
    yield made
    made.close()
