"""What `tune` varies on each engine and device, and what it rules out without a boot."""

import pytest

from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import GIB
from lanewright.engines.tuning import Situation
from lanewright.errors import LanewrightError
from lanewright.models.geometry import Geometry, Layer
from lanewright.models.outline import Outline
from lanewright.progress import Progress
from lanewright.search.tune import candidates
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.space import OWN, space_for
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import expected_launch
from tests.support.workbench import write_script

DENSE = Geometry((Layer(8, 128, 128),) * 32, 32, 131_072)
EXPERTS = Geometry(DENSE.layers, 32, 131_072, experts=True)


def space(engine, goal=None, gpu=None, model=DENSE, weights=8, args=(), **knobs):
    goal, gpus = goal or Goal(), [gpu * GIB] if gpu else []
    knobs = {"max_context": 4096} | knobs
    return space_for(
        goal, ENGINES[engine], Situation(goal.name, goal.users, knobs, args, model, weights * GIB, gpus, False, 8, 16)
    )


def names(found):
    return [setting.name for setting in found.settings]


@pytest.mark.parametrize("gpu", [None, 24])
@pytest.mark.parametrize("goal", [Goal(), Goal("throughput", 16), Goal("context")], ids=lambda goal: goal.name)
@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "ollama", "sglang"])
def test_every_option_makes_a_lane_that_its_engine_takes(bench, engine, goal, gpu):
    bench.scripted_lane()
    model = "model.gguf" if ENGINES[engine].model_format == "gguf" else "some/model"
    path = bench.folder / bench.lane(engine=engine, model=model, knobs={"max_context": 4096})
    found = space(engine, goal, gpu)

    assert len(found.settings) >= 2
    for setting in found.settings:
        assert setting.options.count(OWN) == 1
        changes = found.listed(found.moved(frozenset(), setting, max(setting.options)))
        launch, _ = expected_launch(load_lane(path, changes))
        assert launch.lane.knobs != {"max_context": 4096}
        assert not candidates._issues(launch)


def test_layers_and_experts_go_by_what_the_gpu_holds():
    fits, dense, experts = (
        space("llama.cpp", gpu=24, model=a, weights=b) for a, b in ((DENSE, 8), (DENSE, 44), (EXPERTS, 44))
    )

    assert (fits.usual() & {"gpu_layers=999"}, "threads" in names(fits)) == ({"gpu_layers=999"}, False)
    assert {"gpu_layers=16", "threads=8"} <= dense.usual()  # 22 GiB of the 44 fit
    assert {"gpu_layers=14", "gpu_layers=18"} < set(dense["gpu_layers"].options)
    assert {"gpu_layers=999", "cpu_expert_layers=18"} <= experts.usual()
    assert "gpu_layers" not in names(space("llama.cpp"))


def test_graphs_and_memory_share_are_varied_only_on_a_gpu():
    goal, eager = Goal("throughput", 16), ["--enforce-eager"]

    assert "--without=--enforce-eager" in space("vllm", goal, 24, args=eager).usual()
    assert "graph_capture_sizes=[1, 2, 4, 8, 16]" in space("vllm", goal, 24, graph_capture_sizes=[1, 2]).usual()
    assert space("vllm", goal, 24, memory_utilization=0.85)["memory_utilization"].options[1:] == (
        *("memory_utilization=0.9", "memory_utilization=0.95"),
    )
    assert "--without=--cuda-graph-max-bs" in space("sglang", goal, 24, args=["--cuda-graph-max-bs", "4"]).usual()
    assert not {"--enforce-eager", "memory_utilization"} & set(names(space("vllm", goal, args=eager)))


def test_slots_are_added_for_throughput_and_never_taken_away():
    assert space("ollama", Goal("throughput", 6), max_sequences=2)["max_sequences"].options == (
        *(OWN, "max_sequences=4", "max_sequences=6"),
    )
    assert "max_sequences" not in names(space("ollama", Goal("throughput", 6), max_sequences=8))
    assert "max_sequences" not in names(space("ollama", max_sequences=8))


def test_pins_offers_and_lossless():
    pinned = space("llama.cpp", Goal(pins=("Flash_Attention", "threads")), flash_attention=False)
    offered = space("llama.cpp", Goal(tries=("model=a.gguf,b.gguf", "threads=3,8", "--no-mmap")), threads=8)

    assert not {"flash_attention", "threads", "kv_cache_dtype"} & set(names(pinned))  # the cache needs the first
    assert (offered["threads"].options, offered["model"].trades) == ((OWN, "threads=3"), True)
    assert offered["--no-mmap"].options == (OWN, "--no-mmap")
    assert "kv_cache_dtype" not in names(space("llama.cpp", Goal(lossless=True)))


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        (Goal(pins=("thread",)), "did you mean 'threads'"),
        (Goal(pins=("threads=2",)), "set it in the lane file"),
        (Goal(tries=("threads",)), "--try KNOB=A,B"),
        (Goal(tries=("model=a.gguf",), lossless=True), "trades quality"),
        (Goal(tries=("threads=2",), pins=("threads",)), "pinned too"),
        (Goal(tries=("threads=" + "1," * 100,)), "more than 64"),
    ],
)
def test_bad_options_are_refused(goal, words):
    with pytest.raises(LanewrightError, match=words):
        space("llama.cpp", goal)


def test_the_memory_plan_and_known_issues_rule_out_without_a_boot(bench, monkeypatch):
    card = "0, Card, 0, 12288, GPU-1"
    write_script(bench.folder / "bin" / "nvidia-smi", f'case "$*" in *query-gpu*) echo "{card}";; esac')
    monkeypatch.setattr(candidates, "outline_of", lambda *_: Outline(8 * GIB, DENSE))
    lane = load_lane(bench.folder / bench.scripted_lane(knobs={"max_context": 4096}, args=["-t", "4"]))
    write_script(bench.folder / "server", "exit 1")  # with no --help, it is taken to have every flag
    found, device = candidates.Candidates(lane, Goal(), Progress()), Device(None, ("0",))

    too_long = found.ready(["max_context=65536"], device)
    assert (too_long.outcome, too_long.out_of_memory, too_long.boots) == ("ruled_out", True, 0)
    assert "12.00 GiB are free" in too_long.reason
    assert isinstance(found.ready(["max_context=65536", "kv_cache_dtype=q4_0", "flash_attention=true"], device), Launch)
    assert "needs flash attention" in found.ready(["kv_cache_dtype=q8_0", "flash_attention=false"], device).reason
    changed = found.lane_with(["threads=2"])  # which the lane gives as a flag
    assert (found.situation(device, {}).knobs["threads"], changed.knobs["threads"], changed.args) == (4, 2, ())
