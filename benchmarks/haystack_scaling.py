"""The cost of building a haystack and its probes at 25,000 and at 250,000 tokens, with a real engine's tokenizer.

    python -m benchmarks.haystack_scaling BOOK.txt [BOOK.txt]...

The peer is one call to that tokenizer on the finished text, which is the least that any builder could do.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.single_server import single_server
from lanewright.workloads.haystack import Haystacks
from lanewright.workloads.material import read_material
from tests.support.workbench import SMALL_MODEL, Workbench

SIZES, ROUNDS = (25_000, 250_000), 5


async def timed(work):
    started = time.perf_counter()
    return await work, time.perf_counter() - started


async def measure(held, life):
    print("material   style        tokens  needles  build s  one count s")
    async with held.booted() as ruler:
        for material, style in ((life, "completion"), (life, "question"), (None, "completion")):
            builds, counts, built = {size: [] for size in SIZES}, {size: [] for size in SIZES}, {}
            for size in SIZES * ROUNDS:
                built[size], seconds = await timed(Haystacks(size, style, material).build(ruler, 0))
                builds[size].append(seconds)
                counts[size].append((await timed(ruler.count(built[size].text)))[1])
            for size, haystack in built.items():
                print(
                    f"{'given' if material else 'generated':10} {style:11} {haystack.tokens:7} "
                    f"{sum(map(len, haystack.rounds)):8} {median(builds[size]):8.2f} {median(counts[size]):12.3f}"
                )
            ratios = [median(each[SIZES[1]]) / median(each[SIZES[0]]) for each in (builds, counts)]
            print(f"{'ratio':>39} {ratios[0]:8.1f} {ratios[1]:12.1f}")


def main(*books):
    if not books:
        sys.exit(__doc__)
    life = read_material([Path(book) for book in books])
    with tempfile.TemporaryDirectory() as folder:
        lane = Workbench(Path(folder)).lane(engine="llama.cpp", model=SMALL_MODEL, knobs={"max_context": 512})
        with single_server(load_lane(Path(folder) / lane), Progress()) as held:
            asyncio.run(measure(held, life))


if __name__ == "__main__":
    main(*sys.argv[1:])
