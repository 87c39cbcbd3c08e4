import itertools
import shutil

import pytest

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.kubernetes import cluster as control_plane
from tests.kubernetes.space import REAL, SCRIPTED, Space
from tests.support.workbench import SMALL_MODEL

numbers = itertools.count()


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    lane = tmp_path_factory.mktemp("lane") / "lane.yaml"
    lane.write_text(f"name: x\nengine: llama.cpp\nmodel: {SMALL_MODEL}\ntwin: {{device: cpu}}")
    return prepare_launch(load_lane(lane), Progress())


@pytest.fixture(scope="session")
def models(tmp_path_factory, engine):
    """Any user in a container can read it, and a link would lead nowhere there."""
    folder = tmp_path_factory.mktemp("models")
    folder.chmod(0o755)
    shutil.copyfile(engine.model.argument, folder / "small.gguf").chmod(0o644)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, engine):
    with control_plane.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.push(REAL, engine.build.command)
        running.push(SCRIPTED, control_plane.SCRIPTED)
        yield running
        assert "Traceback" not in running.log("operator")


@pytest.fixture
def space(cluster, models, tmp_path):
    own = Space(cluster, f"test-{next(numbers)}", models, tmp_path)
    yield own
    cluster.start_operator()
    cluster.clear(own.name)
    own.until(lambda: not own.pods())
