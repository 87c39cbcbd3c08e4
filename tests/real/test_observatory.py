"""The pages as `serve` gives them, with a pair living on its real llama.cpp lane."""

import pytest
from playwright.sync_api import expect

from tests.production.rig import Rig, everything_stored
from tests.support.workbench import SMALL_MODEL, wait_until
from tests.web.watching import browser, button

pytestmark = pytest.mark.slow

KEY = "a-key-for-the-gateway"


def test_start_watch_inject_reload_and_stop(bench):
    rig, knobs = Rig(bench), {"max_context": 4096, "max_sequences": 2, "threads": 1}
    (bench.folder / "keys").write_text(KEY)
    rig.serve(bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs=knobs), "--api-key-file", "keys")
    try:
        with browser() as page:
            page.goto(f"http://127.0.0.1:{rig.port}/observatory/#/psyches")
            page.get_by_label("Observatory key").fill(bench.run("observatory", "--show-key").stdout.strip())
            button(page, "Open").click()
            page.get_by_label("A pair").check()
            button(page, "Start").click()
            expect(page.locator(".streaming p").first).not_to_be_empty()
            page.get_by_label("An event").fill("A whale surfaces.")
            button(page, "Inject").click()

            expect(page.locator(".crossing").first).to_be_visible(timeout=400_000)
            page.reload()
            expect(page.locator("[data-source=stimulus]")).to_have_text(["injected A whale surfaces."] * 2)
            expect(page.locator(".streaming p").first).not_to_be_empty()
            button(page, "Stop").click()

            expect(page.locator("#state")).to_have_text("stopped")
            expect(page.locator(".coming")).to_have_count(0)
            assert page.complaints == []
        [run] = rig.json("psyche", "list")["runs"]
        assert (run["lane"], run["cause"]) == ("chat", None)
        assert rig.json("psyche", "show")["unknown_requests"] == 0
        assert KEY.encode() not in everything_stored()
        wait_until(lambda: rig.status()["requests_in_flight"] == 0, 5)
    finally:
        rig.end()
