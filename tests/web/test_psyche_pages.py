"""The psyche pages and signing in, at a phone's width. The tests share one Observatory, one browser and a few runs."""

import re
import threading
import time

import pytest
from playwright.sync_api import expect

from lanewright.progress import Progress
from lanewright.psyche import runs
from lanewright.psyche.cast import read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.place import Place
from lanewright.psyche.record import open_record
from lanewright.web.access import observatory_key
from tests.psyche.stage import Refuse, Stage
from tests.support.workbench import Workbench, wait_until
from tests.web.watching import Observatory, browser, button

pytestmark = pytest.mark.slow

PHONE = {"width": 390, "height": 700}
_TWO_FRAMES = "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"


class Script:
    """Wren speaks only when a test lets it. Yew's server breaks. The others live freely."""

    def __init__(self):
        self.turns = threading.Semaphore(0)

    def __call__(self, asked):
        if asked.life == "Wren":
            self.turns.acquire()
        if asked.life == "Yew":
            return Refuse(400, "the model has no chat template")
        if asked.epoch == 2 and asked.purpose == "turn" and asked.voice in ("Ego", "Anima"):
            return {"Ego": "I buy marmalade.", "Anima": "Marmalade is like a sunset."}[asked.voice]
        return None


@pytest.fixture(scope="module")
def stage():
    with Stage() as running:
        running.script = Script()
        yield running
        running.script.turns.release(1000)


@pytest.fixture(scope="module")
def site(stage, tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("pages"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANEWRIGHT_HOME", str(bench.folder / "home"))
        patch.setenv("XDG_CACHE_HOME", str(bench.folder / "cache"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        started = Observatory(bench, "--url", stage.url)
        started.home = bench.folder / "home"
        yield started
        assert (started.end(), bench.survivors()) == ("", [])


@pytest.fixture(scope="module")
def tab():
    with browser() as opened:
        yield opened


@pytest.fixture
def page(tab, site, isolated, monkeypatch):
    monkeypatch.setenv("LANEWRIGHT_HOME", str(site.home))
    tab.complaints.clear()
    tab.set_viewport_size(PHONE)
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    tab.set_extra_http_headers({})
    tab.goto("about:blank")
    assert [each for each in tab.complaints if "Failed to load resource" not in each] == []


@pytest.fixture(scope="module")
def lived(site):
    """A pair in which every voice has dreamt twice."""
    run = site.api("psyches", {"pair": True, "names": ["Elm", "Oak"], "epochs": 14, "short_memory": True})["id"]
    wait_until(lambda: site.state(run) == "stopped", 600)
    return run


@pytest.fixture
def held_back(site, stage, page):
    """A run on the page, whose first voice waits for its turn."""
    stage.script.turns, before = threading.Semaphore(0), len(stage.asked(life="Wren"))
    run = site.api("psyches", {"names": ["Wren"]})["id"]
    wait_until(lambda: len(stage.asked(life="Wren")) > before, 300)
    visit(page, site, run)
    yield run
    site.api(f"psyches/{run}/stop", {})
    wait_until(lambda: site.state(run) == "stopped", 300)
    stage.script.turns.release(10)


def visit(page, site, run=None):
    page.goto(f"{site.url}#/psyches{f'/{run}' if run else ''}")
    expect(button(page, "Stop" if run else "Start")).to_be_visible()


def stored_run(epochs=0):
    """A stopped run that no process has lived."""
    cast, _ = read_cast(None, order=["Persona"])
    folder = create_run(cast, ["Fir"], Place(url="unused"), Progress(), shared=False, pasts={})
    turns = [{"speaker": "Persona", "text": "I wait.", "silent": False, "memories": []}]
    situation = {"text": "Time passes.", "source": "narrator", "rejected": []}
    event = {"kind": "epoch", "life": "Fir", "situation": situation, "turns": turns, "heard": None, "requests": []}
    with open_record(folder) as run:
        run.commit([event | {"epoch": number} for number in range(1, epochs + 1)])
    return folder.name


def middle(locator):
    box = locator.bounding_box()
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def click_at(page, point, when):
    """Click at a stated time, so that a double click is one however slow the machine is."""
    session = page.context.new_cdp_session(page)
    for kind in ("mousePressed", "mouseReleased"):
        press = {"type": kind, "button": "left", "clickCount": 1, "timestamp": when}
        session.send("Input.dispatchMouseEvent", press | point)
    session.detach()


def posts(page):
    """Keep the last word of each request by which the page changes something, from the moment that it is made."""
    page.evaluate("""() => {
      const send = fetch;
      window.posts = [];
      window.fetch = (path, options) => (options.body && posts.push(path.split("/").at(-1)), send(path, options));
    }""")
    return lambda: page.evaluate("posts")


def test_a_second_press_on_stop_leaves_the_run_stopped(page, held_back):
    sent, point = posts(page), middle(button(page, "Stop"))

    page.mouse.click(**point)
    expect(page.locator("#state")).to_have_text("stopped")
    page.mouse.click(**point)

    assert sent() == ["stop"]
    expect(button(page, "Stop")).to_be_focused()
    expect(page.locator(".course")).to_have_text("Resume goes on until you stop it.")


def test_a_double_click_does_not_press_what_has_come_under_the_pointer(page, site):
    page.set_viewport_size(PHONE | {"height": 3000})  # so that nothing scrolls
    visit(page, site, run := stored_run())
    for preset in ("storm", "gift", "loss"):
        site.api(f"psyches/{run}/inject", {"preset": preset})
    expect(page.locator(".waiting")).to_have_count(3)
    page.add_style_tag(content=".outcome { display: none } .waiting { height: 4rem }")
    sent, point, now = posts(page), middle(button(page, "Withdraw").first), time.time()

    click_at(page, point, now)
    expect(page.locator(".waiting")).to_have_count(2)
    assert middle(button(page, "Withdraw").first) == point
    click_at(page, point, now + 0.5)
    assert sent() == ["withdraw"]

    click_at(page, point, now + 1)
    expect(page.locator(".waiting")).to_have_count(1)


def test_the_page_stays_put_while_the_dialogue_follows_the_words(page, stage, held_back):
    stage.script.turns.release(17)  # three epochs, of which the first needs no Narrator
    expect(page.locator(".epoch:not(.coming)")).to_have_count(3)
    dialogue = page.locator(".dialogue")
    dialogue.evaluate("box => scrollBy(0, box.getBoundingClientRect().top + 150)")
    page.evaluate(_TWO_FRAMES)
    before = page.evaluate("scrollY"), dialogue.evaluate("box => box.scrollTop")

    stage.script.turns.release(12)
    expect(page.locator(".epoch:not(.coming)")).to_have_count(5)
    page.evaluate(_TWO_FRAMES)

    assert page.evaluate("scrollY") == before[0]
    assert dialogue.evaluate("box => box.scrollTop") > before[1]


def test_an_event_is_confirmed_on_screen_queued_once_and_withdrawn_until_it_begins(page, site, stage, held_back):
    def press_at_the_screens_foot(name):
        button(page, name).evaluate("chip => chip.scrollIntoView(false)")
        button(page, name).click()

    outcome, waiting = page.locator(".outcome"), page.locator(".waiting")
    press_at_the_screens_foot("storm")
    expect(outcome).to_contain_text("Sent: A storm breaks.")
    expect(outcome).to_be_in_viewport(ratio=1)
    button(page, "storm").click()
    expect(outcome).to_contain_text("already on its way")
    page.get_by_label("An event").fill("   ")
    press_at_the_screens_foot("Inject")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.get_by_label("An event").fill("A coin drops.")
    button(page, "Inject").click()
    expect(waiting).to_contain_text(["A storm breaks.", "A coin drops."])
    assert waiting.count() == 2

    button(page, "Withdraw").first.press("Enter")
    expect(outcome).to_contain_text("Withdrawn: A storm breaks.")
    expect(outcome).to_be_focused()
    [coin] = site.api(f"psyches/{held_back}")["run"]["waiting"]
    stage.script.turns.release(5)

    expect(page.locator(".coming .situation")).to_have_text("injected A coin drops.")
    assert waiting.count() == 0
    assert "no longer waits" in site.api(f"psyches/{held_back}/withdraw", {"id": coin["id"]}, 400)
    assert "Press Stop" in site.api(f"psyches/{held_back}/delete", {}, 400)
    expect(button(page, "Delete")).to_be_disabled()


def test_a_first_run_shows_progress_dreams_and_is_resumed_for_a_stated_length(page, site):
    visit(page, site)
    page.get_by_label("A pair").check()
    page.get_by_label("Second name").clear()
    page.get_by_label("A pair").uncheck()
    starts = []
    page.route("**/api/psyches", lambda route: starts.append(route) if route.request.post_data else route.continue_())

    button(page, "Start").click()
    expect(page.get_by_text("setting up the run")).to_be_in_viewport()
    wait_until(lambda: page.evaluate(_TWO_FRAMES) and starts)
    starts[0].continue_()

    expect(page.locator(".course")).to_contain_text("It has lived its 10 epochs. Resume adds")
    assert page.locator(".dreams").count() > 0
    expect(page.locator(".identity")).to_contain_text("I am Shadow")
    expect(page.locator(".halves li").first).to_contain_text("was noted")
    expect(page.locator(".hits li").first).to_contain_text("epoch 1 Ash, Narrator: You wake in a lighthouse.")

    page.get_by_label("More epochs").fill("2")
    button(page, "Resume").click()
    expect(page.locator(".course")).to_contain_text("It has lived its 12 epochs.")


def test_the_archive_is_browsed_and_searched_for_one_voice_and_gives_epochs(page, site, lived):
    visit(page, site, lived)
    hits = page.locator(".hits li")
    expect(page.get_by_text(re.compile(r"^1 to 12 of \d+, oldest first"))).to_be_visible()
    button(page, "Later").click()
    expect(page.get_by_text(re.compile(r"^13 to 24 of"))).to_be_visible()
    expect(hits.last).to_contain_text("epoch 4")

    page.get_by_label("Look for").fill("marmalade")
    button(page, "Search").click()
    expect(hits.filter(has_text="marmalade")).to_have_count(2)
    page.get_by_label("Said by").select_option("Ego")
    expect(hits).to_have_text(["epoch 2 Elm, Ego: I buy marmalade."])
    page.get_by_label("In the archive of").select_option("Narrator")  # which never hears the inner voices
    expect(page.get_by_text("Nothing found.")).to_be_visible()


def test_no_two_voices_of_a_pair_share_a_colour(page, site, lived):
    visit(page, site, lived)
    keys = page.locator(".chart", has=page.get_by_role("img", name="Change of identity")).locator(".key")
    expect(keys.filter(has_text="Shadow")).to_have_text(["Elm's Shadow", "Oak's Shadow"])

    in_charts = keys.evaluate_all("all => all.map(key => getComputedStyle(key, '::before').color)")
    names = page.locator(".round").first.locator(".turn > b")
    in_dialogue = names.evaluate_all("all => all.map(name => getComputedStyle(name).color)")

    assert len(set(in_charts)) == len(in_charts) >= 10
    assert len(set(in_dialogue) & set(in_charts)) == 10


def test_a_typed_opening_is_lived_after_a_past(page, site, lived):
    visit(page, site)
    page.get_by_label("Opening").fill("The ice gives way.")
    page.get_by_role("combobox", name="Past").select_option(lived)
    page.get_by_label("Epochs").fill("1")
    button(page, "Start").click()

    expect(page.get_by_role("article", name="Ash, epoch 1")).to_contain_text("The ice gives way.")
    expect(page.locator(".hits li").first).to_contain_text("its past")
    expect(page.locator("#state")).to_have_text("stopped")


def test_a_lane_that_cannot_work_is_not_chosen_and_leaves_no_run(page, site, stage, monkeypatch):
    visit(page, site)
    expect(page.get_by_label("Lane")).to_have_value(stage.url)
    before = runs.folders()
    monkeypatch.setitem(stage.models[0], "max_model_len", 512)

    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("the lane has 512. Use a lane with more context.")
    page.reload()

    expect(page.get_by_label("Lane")).to_have_value("a small local lane")
    expect(page.locator(".warning")).to_contain_text(f"{stage.url} cannot be used.")
    assert runs.folders() == before


def test_errors_name_the_pages_fields_and_hold_no_json(page, site):
    visit(page, site)
    page.get_by_label("Name", exact=True).fill("3PO")
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^Name: '3PO' is not a name\. Use up to 32 letters"))
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)

    page.get_by_label("Name", exact=True).fill("Yew")
    button(page, "Start").click()
    cause = page.locator(".problem", has_text="It stopped early.")
    expect(cause).to_contain_text("the server answered 400: “the model has no chat template”")
    assert "{" not in cause.inner_text()


def test_a_run_is_deleted_from_its_page_or_the_list_after_a_question(page, site):
    kept, damaged, opened = (stored_run() for _ in range(3))
    (runs.find(damaged) / "life.sqlite").write_text("not a database, though long enough to be read as one" * 9)
    visit(page, site, opened)

    button(page, "Delete").click()
    button(page, "Go back").click()
    assert runs.find(opened)
    for asker in (page, page.get_by_role("row", name=damaged)):
        button(asker, "Delete").press("Enter")
        button(page.get_by_role("dialog"), "Delete").press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(button(page, "Start")).to_be_visible()

    left = {folder.name.lstrip(".") for folder in runs.root().iterdir()}
    assert left & {kept, damaged, opened} == {kept}
    page.goto(f"{site.url}#/psyches/{opened}")
    expect(page.get_by_role("alert")).to_have_text("There is no such run. It may have been deleted.")


def test_earlier_epochs_come_in_above_the_readers_place_and_take_the_focus(page, site):
    visit(page, site, stored_run(epochs=410))
    for first, shown in ((211, 400), (11, 410)):
        page.locator(".dialogue").evaluate("box => box.scrollTo(0, 0)")
        more, read = button(page, "Show earlier epochs"), page.get_by_label(f"Fir, epoch {first}", exact=True)
        more.focus()
        place = read.bounding_box()["y"]

        page.keyboard.press("Enter")
        expect(page.locator(".epoch")).to_have_count(shown)

        assert read.bounding_box()["y"] == pytest.approx(place, abs=2)
        expect(page.locator(":focus .epoch")).to_have_attribute("aria-label", f"Fir, epoch {first - 1}")
    expect(more).to_be_hidden()


def test_a_pasted_key_signs_in_and_signing_out_forgets_it(page, site):
    page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.1"})  # behind a proxy, even its owner needs the key
    page.goto(f"{site.url}#/psyches")
    key, leave = page.get_by_label("Observatory key"), button(page, "Sign out")
    key.fill("ключ")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That is not the Observatory's key.")
    expect(leave).to_be_hidden()

    key.fill(f"\u00a0{observatory_key()}\u200b ")
    key.press("Enter")
    expect(button(page, "Start")).to_be_visible()
    leave.click()

    expect(key).to_be_visible()
    expect(leave).to_be_hidden()
    assert page.evaluate("sessionStorage.length") == 0
