import pytest

from tests.psyche.stage import Stage


@pytest.fixture
def stage():
    with Stage() as running:
        yield running
