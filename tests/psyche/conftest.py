import pytest

from lanewright.psyche import link
from tests.psyche.house import House
from tests.psyche.stage import Stage


@pytest.fixture
def stage():
    with Stage() as made:
        yield made


@pytest.fixture
def house(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_WAITS", (0,) * len(link._WAITS))
    monkeypatch.chdir(tmp_path)
    return House(stage, tmp_path)
