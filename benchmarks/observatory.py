"""How long Stop takes in mid-completion, from a reloaded page, for a pair on the small real lane.

python -m benchmarks.observatory [--rounds N]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.support.workbench import Workbench, wait_until
from tests.web.watching import Observatory, browser, button

# Timed inside the page, from the click to the word on the screen.
_STOP = """async () => {
  const state = document.getElementById("state"), started = performance.now();
  const stopped = new Promise((done) => new MutationObserver(() => state.textContent === "stopped" && done())
    .observe(state, { childList: true }));
  document.querySelector("button.danger").click();
  await stopped;
  return (performance.now() - started) / 1000;
}"""


def measure(bench, rounds):
    site = Observatory(bench)
    try:
        with browser() as page:
            page.goto(f"{site.url}#/psyches")
            page.get_by_label("A pair").check()
            button(page, "Start").click()
            for number in range(rounds):
                expect(page.locator("#state")).to_have_text("running")
                page.reload()
                expect(page.locator(".streaming p").first).not_to_be_empty()
                clicked, shown = time.monotonic(), page.evaluate(_STOP)
                wait_until(lambda: not bench.engines())
                yield shown, time.monotonic() - clicked
                if number + 1 < rounds:
                    button(page, "Resume").click()
            assert page.complaints == []
    finally:
        site.end()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds, times = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LANEWRIGHT_HOME"] = folder
        for shown, gone in measure(Workbench(Path(folder)), rounds):
            print(f"stopped on the page after {shown:.2f} s; the engine was gone after {gone:.2f} s", flush=True)
            times.append((shown, gone))
    for name, each in zip(("stopped", "engine gone"), zip(*times, strict=True), strict=True):
        print(f"{name}: median {statistics.median(each):.2f} s, most {max(each):.2f} s; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
