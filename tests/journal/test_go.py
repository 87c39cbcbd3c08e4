"""The Go port: its own checks, and its agreement with Python."""

import json
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewright import journal as library
from lanewright.journal import Journal
from tests.journal import damage, golang, lives

pytestmark = pytest.mark.slow

LOOK = {"owner": "Ego", "budget": 400, "folder": "life", "steps": [{"do": "open"}, {"do": "look"}, {"do": "life"}]}


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    program = golang.build("internal/lives", tmp_path_factory.mktemp("go"))

    def play(scripts, folder):
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile() as taken:  # pipes would wait for Python
            given.write("\n".join(map(lives.for_go, scripts)))
            given.seek(0)
            subprocess.run([program, folder], stdin=given, stdout=taken, check=True)
            taken.seek(0)
            return taken.readlines()

    return play


def without_wording(result):
    return result["error"] if isinstance(result, dict) else result


def agreed(go, scripts, folder):
    """Each step with its result, which is the same in both languages, as are the files that they leave."""
    with ThreadPoolExecutor() as pool:
        lines = pool.submit(go, scripts, folder / "go")
        results = [list(lives.Player(life, folder / "python").results()) for life in scripts]
    played = []
    for number, (life, ours, line) in enumerate(zip(scripts, results, lines.result(), strict=True)):
        for step, mine, theirs in zip(life["steps"], ours, json.loads(line), strict=True):
            assert without_wording(theirs) == without_wording(mine), f"life {number}, at {step}"
            played.append((step["do"], theirs))
    assert damage.contents(folder / "go") == damage.contents(folder / "python")
    return played


def test_it_is_formatted_and_passes_vet_and_its_own_tests():
    assert golang.run("gofmt", "-l", ".") == ""
    golang.run("go", "vet", "./...")
    assert "ok" in golang.run("go", "test", "-count=1", "-vet=off", ".")
    assert golang.run("go", "list", "-m", "all").split() == ["lanewright/go/journal"]


def test_both_export_the_same_names():
    listed = golang.run("go", "doc", "-all", ".")
    exported = set(re.findall(r"(?m)^(?:type |func |const |var |\t(?=Err))([A-Z]\w+)", listed))
    # What Python says with keywords, a dict or a callable; and its errors.
    go_only = "Open OpenArchive Config ArchiveConfig DreamOptions DefaultPolicy Message Pin Model EmbedFunc".split()
    errors = {"ErrInput": "InputError", "ErrStore": "StoreError", "ErrDream": "DreamError"}

    shared = {errors.get(name, name) for name in exported.difference(go_only)}

    assert shared == set(library.__all__) - {"JournalError", "JournalWarning"}
    for name in shared - set(errors.values()):
        kind = getattr(library, name)
        ours = {*getattr(kind, "__dataclass_fields__", ()), *dir(kind)} - {*dir(tuple), "adream"}
        fields = re.search(rf"(?ms)^type {name} struct {{(.*?)^}}", listed)[1]
        theirs = {*re.findall(rf"(?m)^func \(\w \*?{name}\) (\w+)", listed), *re.findall(r"(?m)^\t(\w+) ", fields)}
        theirs |= set(library.Entry.__dataclass_fields__) if name == "Hit" else set()
        theirs -= {"Len", "Entries"}  # len() and iter()
        assert {each.lower() for each in theirs} == {each.replace("_", "") for each in ours if each[0] != "_"}, name


def test_a_dream_leaves_the_longest_identity_as_it_is(go, tmp_path):
    said = {"do": "append", "turns": [["Ego", "I count the waves."]]}
    steps = [{"do": "open"}, said, said, {"do": "dream", "force": True, "fallback": True, "replies": ["", "", ""]}]
    life = {
        "owner": "Ego",
        "budget": 400,
        "folder": "life",
        "identity": "x" * (1 << 20),
        "steps": [*steps, {"do": "open"}],
    }

    assert agreed(go, [life], tmp_path)[-1] == ("open", 0)


def test_both_leave_out_a_reply_without_text_and_keep_the_other_turns(go, tmp_path):
    epochs = [[["User", "Hello?"], ["Ego", blank]] for blank in ("", " \n", None)] + [[["Ego", None]]]
    steps = [{"do": "open"}, *({"do": do, "turns": turns} for turns in epochs for do in ("prompt", "append"))]
    steps += [{"do": "dream", "force": True, "fallback": True, "replies": [""]}, {"do": "open"}, {"do": "life"}]

    played = agreed(go, [LOOK | {"steps": steps}], tmp_path)

    assert [number for do, number in played if do == "append"] == [1, 2, 3, 0]
    assert played[-1][1] == [[number, "", [["User", "Hello?"]]] for number in (1, 2, 3)]
    assert [(tmp_path / each / "life").stat().st_mode & 0o777 for each in ("go", "python")] == [0o700, 0o700]


def test_python_and_go_agree_on_a_thousand_lives(go, tmp_path):
    played = agreed(go, [lives.script(seed) for seed in range(1000)], tmp_path)

    # The lives must reach every path, or their agreement says little.
    dreams = [result for do, result in played if do == "dream" and isinstance(result, list)]
    seen = Counter(attempt[0] for dream in dreams for attempt in dream[0])
    seen.update(part for dream in dreams for part in dream[1])
    seen.update("spilled" for dream in dreams if dream[2])
    seen.update(result["error"] if isinstance(result, dict) else do for do, result in played if result)
    expected = (
        "accepted,too similar,no passage,no ledger,identity,ledger,spilled,search,reminisce,DreamError,InputError"
    )
    assert [name for name in expected.split(",") if seen[name] < 100] == []


def test_they_rank_alike_where_the_archive_is_too_large_to_read_whole(go, tmp_path):
    rng = random.Random(0)
    steps = [{"do": "open"}, *({"do": "add", **lives.entry(rng, 10**9)} for _ in range(15_000))]
    steps += [{"do": "search", "text": lives.query(rng), "number": 20} for _ in range(100)]

    played = agreed(go, [{"owner": "Ego", "budget": 400, "steps": steps}], tmp_path)

    assert sum(len(hits) == 20 for _, hits in played[-100:]) > 90


def test_go_gives_the_same_bytes_on_25_runs(go, tmp_path):
    scripts = [lives.script(seed) for seed in range(6)]

    runs = [(go(scripts, tmp_path / str(run)), damage.contents(tmp_path / str(run))) for run in range(25)]

    assert len(runs[0][0]) == 6
    assert runs == [runs[0]] * 25


def test_each_language_continues_what_the_other_wrote(go, tmp_path):
    life = lives.script(5) | {"budget": 250}
    for _ in range(2):
        [theirs] = go([life], tmp_path)
        with Journal(life["owner"], 250, path=tmp_path / "5") as journal:
            assert journal.render() == json.loads(theirs)[-2][0]
        ours = list(lives.Player(life, tmp_path).results())
        assert json.loads(go([life | {"steps": LOOK["steps"]}], tmp_path)[0])[1:] == ours[-2:]


@pytest.mark.parametrize("name", [*damage.HARMLESS, *damage.TORN, *damage.REFUSED])
def test_a_damaged_file_has_the_same_outcome_in_both(go, tmp_path, name):
    damage.live(tmp_path / "go" / "life")
    damage.spoil(tmp_path / "go" / "life", damage.HARMLESS.get(name) or (damage.TORN | damage.REFUSED)[name][0])
    shutil.copytree(tmp_path / "go", tmp_path / "python")

    opened = agreed(go, [LOOK], tmp_path)[0][1]

    assert damage.REFUSED[name][1] in opened["message"] if name in damage.REFUSED else opened == (name in damage.TORN)


def test_go_is_refused_while_python_writes(go, tmp_path):
    with Journal("Ego", 400, path=tmp_path / "life"):
        assert "another writer" in json.loads(go([LOOK], tmp_path)[0])[0]["message"]


def test_both_restore_an_archive_alike(go, tmp_path):
    damage.live(tmp_path / "go" / "life")
    damage.spoil(tmp_path / "go" / "life", lambda data: b"".join(data.splitlines(keepends=True)[:3]), "archive.jsonl")
    shutil.copytree(tmp_path / "go", tmp_path / "python")

    assert agreed(go, [LOOK], tmp_path)[0] == ("open", 1)


def test_both_take_new_system_text_and_read_a_life_without_knowing_its_owner(go, tmp_path):
    life = lives.script(5)
    life["steps"] += [{"do": "open", "system": "Row."}, {"do": "open", "reader": True}, {"do": "look"}]

    (_, warned), _, (_, look) = agreed(go, [life], tmp_path)[-3:]

    assert (warned, look[0][:5]) == (1, "Row.\n")


def test_both_keep_chat_out_of_the_identity_and_overhead_out_of_an_epoch(go, tmp_path):
    said = {"do": "append", "turns": [["World", "Sorry, help the boat with a request. " * 15]]}
    replies = ["I would like to help with the boat request.", "IDENTITY: Ik ben Ego, is boat.\n- World has a boat."]
    dream = {"do": "dream", "replies": replies, "force": True}
    steps = [{"do": "open"}, {"do": "observe", "number": 1500}, said, said, dream]

    attempts = agreed(go, [{"owner": "Ego", "budget": 400, "steps": steps}], tmp_path)[-1][1][0]

    assert [attempt[0] for attempt in attempts] == ["no passage", "accepted"]
