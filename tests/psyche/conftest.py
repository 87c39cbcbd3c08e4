import pytest

from lanewright.psyche import lane_client
from tests.psyche.house import House
from tests.psyche.stage import Stage


@pytest.fixture
def stage():
    with Stage() as made:
        yield made


@pytest.fixture
def house(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(lane_client, "_WAITS", (0,) * len(lane_client._WAITS))
    monkeypatch.chdir(tmp_path)
    return House(stage, tmp_path)
