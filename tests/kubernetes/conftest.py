import itertools

import pytest

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.kubernetes import cluster as control_plane
from tests.kubernetes.space import REAL, SCRIPTED, Space
from tests.support.workbench import SMALL_MODEL

numbers = itertools.count()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, models):
    (models / "lane.yaml").write_text(f"name: x\nengine: llama.cpp\nmodel: {SMALL_MODEL}\ntwin: {{device: cpu}}")
    launch = prepare_launch(load_lane(models / "lane.yaml"), Progress())
    (models / "small.gguf").symlink_to(launch.model.argument)
    with control_plane.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.push(REAL, launch.build.command)
        running.push(SCRIPTED, control_plane.SCRIPTED)
        yield running
        assert "Traceback" not in running.log("operator")


@pytest.fixture
def space(cluster, models, tmp_path):
    own = Space(cluster, f"test-{next(numbers)}", models, tmp_path)
    yield own
    if "operator" not in cluster.processes:
        cluster.start_operator()
    cluster.clear(own.name)
    own.until(lambda: not own.pods())
