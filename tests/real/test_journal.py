"""The journal on a real llama.cpp, whose own count of cached tokens is the evidence."""

import asyncio
import re
import subprocess
import sys
from importlib import resources

import pytest

from benchmarks.journal_prefill import against_engine
from lanewright.config.load import load_lane
from lanewright.journal import Journal, JournalWarning
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.journal import golang
from tests.support.servers import booted
from tests.support.workbench import ROOT, SMALL_MODEL

pytestmark = pytest.mark.slow

PROSE = resources.files("lanewright.workloads").joinpath("prose.txt").read_text()


@pytest.fixture
async def target(bench):
    lane = bench.lane(
        engine="llama.cpp", model=SMALL_MODEL, knobs={"max_context": 2048, "max_sequences": 1, "threads": 1}
    )
    launch = prepare_launch(load_lane(bench.folder / lane), Progress())
    async with booted(launch, bench.folder) as running:
        yield running


async def test_a_go_program_continues_a_python_life_on_its_warm_prefix(target, tmp_path):
    def chat(program, lines):
        """The cached tokens of the example's first request."""
        command = [*program, f"{target.client.url}/v1", folder]
        output = subprocess.check_output(command, input="\n".join(lines), text=True)
        return int(re.search(r"(?m)^\[cached: (\d+) of", output)[1])

    folder, words = tmp_path / "life", PROSE.split()
    go = golang.build("examples/chat", tmp_path)
    with Journal("Ego", 2000, path=folder) as journal:
        for start in range(0, 160, 40):
            journal.append([("User", " ".join(words[start : start + 40])), ("Ego", "I see.")])
        journal.pin("rope", "Mend the rope before the café opens.")
        journal.dream(None, force=True)
    chat([sys.executable, ROOT / "examples" / "journal_chat.py"], ["Say hello."])
    # All that Python sent and stored. Its reply was generated, so it may have other tokens in the cache.
    *sent, _ = Journal("Ego", 2000, path=folder, read_only=True).messages()
    templated = await target.client.json("/apply-template", {"messages": sent})
    shared = await target.count(templated["prompt"].rpartition("<|im_end|>")[0])

    cached = chat([go], ["Say goodbye."])

    print(f"{cached} tokens were cached; the shared prefix has {shared}")
    assert shared > 200
    assert cached >= 0.95 * shared
    with pytest.warns(JournalWarning):  # the control: another first line, and the same measure finds it cold
        Journal("Ego", 2000, path=folder, system="Be brief.").close()
    assert chat([go], ["Say goodbye."]) < 0.05 * shared


async def test_the_benchmarks_counting_agrees_with_the_engine_across_a_dream(target):
    rows, dreams = await asyncio.to_thread(against_engine, PROSE, target.client.url, budget=300, epochs=5)

    prompted, cached, engine_prompted, engine_cached = map(sum, zip(*rows, strict=True))
    assert dreams
    assert prompted == engine_prompted
    assert cached == pytest.approx(engine_cached, rel=0.02)
    assert 0.2 < engine_cached / prompted < 0.9  # so both warm and cold tokens were compared
