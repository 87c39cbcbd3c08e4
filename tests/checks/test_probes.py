from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.checks.sizes import affordable_depth, choose_sizes
from lanewright.completion import Completion
from lanewright.engines.evidence import Capacity, Repeat
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.server import Server
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sizes
from tests.support.servers import profile, setup


class LetterRuler(Server):
    async def count(self, text):
        return len(text)


@given(st.lists(st.text("ab", min_size=1, max_size=9), max_size=40), st.integers(-3, 200))
async def test_fit_takes_the_longest_start_that_fits(words, tokens):
    fitted = await LetterRuler().fit(words, tokens)

    assert fitted == words[: len(fitted)]
    assert len("".join(fitted)) <= max(tokens, 0)
    assert fitted == words or len("".join(words[: len(fitted) + 1])) > tokens


def test_documents_are_seeded_long_enough_and_share_no_opening():
    texts = [document(Random(seed), 5000) for seed in range(20)]

    assert texts[0] == document(Random(0), 5000)
    assert {len(text) for text in texts} == {5000}
    assert len({text[0] for text in texts}) == 20


@pytest.mark.parametrize(
    ("sides", "same_model", "shape"),
    [
        ([Capacity(8192), Capacity(8192)], True, Sizes(1024, 512, 64, 64, 1024)),
        ([Capacity(8192), Capacity(512)], True, Sizes(448, 224, 64, 64, 448)),
        ([Capacity(1024), Capacity(1024)], False, Sizes(704, 352, 64, 64, 704)),
        (
            [Capacity(8192), Capacity(8192, block_tokens=2096)],
            True,
            Sizes(4224, 4224, 64, 64, 4224, prefix_spread_tokens=2096),
        ),
    ],
)
def test_probes_fit_both_contexts_and_outgrow_the_cache_block(sides, same_model, shape):
    assert (
        choose_sizes(setup(profile(sides[0]), profile(sides[1], "a" if same_model else "b")), 1024, None, Progress())
        == shape
    )


def test_a_depth_beyond_the_context_is_refused():
    with pytest.raises(LanewrightError, match=r"lower gate\.depth to 960"):
        choose_sizes(
            setup(profile(Capacity(1024)), gate={"depth": 2000}),
            512,
            Lane(name="x", engine="vllm", model="m"),
            Progress(),
        )


@pytest.mark.parametrize(
    ("seen", "seconds", "depth"),
    [(0.1, [1, 1], 512), (0.1, [30, 0.1, 0.2, 9, 0.4, 0.8, 0.8], 4096), (0.3, [1], 512), (30, [0.1, 1, 1], 1024)],
)
async def test_a_prompt_that_was_slow_only_once_does_not_settle_the_depth(seen, seconds, depth):
    times = iter(seconds)

    class Client:
        async def generate(self, *_, **__):
            return Completion(seconds=next(times))

    assert await affordable_depth(LetterRuler(Client(), context=100_000), Repeat(128, 127, seen, 0)) == depth
