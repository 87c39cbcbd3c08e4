"""Whatever is in a cast file, a past or a reply, it is used or refused in plain words."""

import json
import os
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.progress import Progress
from lanewright.psyche import export, narrator, runs
from lanewright.psyche.budget import fitting_budget, refuse_if_too_small
from lanewright.psyche.cast import CastFile, VoiceSettings, read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.life import open_lives
from lanewright.psyche.place import Place
from lanewright.psyche.record import open_record
from lanewright.psyche.seed import read_seeds

ODD = ["", " ", "\ud800", "\0", "\x1c", "\ufeff", "\x1b[0m", "{0}", "a:b", "# x", "ß", "İ", "nan", "x" * 3000]
NAMES = st.sampled_from(["Ego", "ego", "Persona", "Narrator", "World", "Ash", "Birch", "Sage", "[key]"])
TEXT = st.sampled_from(["I wait by the door.", *ODD]) | NAMES | st.text(max_size=8)
SCALARS = TEXT | st.sampled_from([None, True, -1, 0, 1, 8, 200, 600, 0.5, 10**30])
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(TEXT, SCALARS, max_size=2)


def fuzzed(examples):
    """FUZZ=25 tries that many times more."""
    examples *= int(os.environ.get("FUZZ", "1"))
    return settings(max_examples=examples, suppress_health_check=list(HealthCheck))


def section(fields, values=VALUES):
    return st.dictionaries(st.sampled_from([*fields, "Role", "other"]), values, max_size=2)


PARTS = section(VoiceSettings.model_fields)


@fuzzed(60)
@given(section(CastFile.model_fields, VALUES | PARTS | st.dictionaries(NAMES | TEXT, PARTS | VALUES, max_size=2)))
def test_a_cast_file(tmp_path, data):
    (tmp_path / "cast.yaml").write_text(json.dumps(data))

    with suppress(LanewrightError):
        cast, names = read_cast(tmp_path / "cast.yaml")
        refuse_if_too_small(cast)
        assert len({name.casefold() for name in names}) >= 2
        assert (fitting_budget(cast, 2048) or 0) < 2048
        for mind in cast.minds:
            Journal(f"{names[0]}/{mind.name}", mind.budget_tokens, speaker=mind.name, system=mind.system(names[0]))


TURNS = st.lists(st.fixed_dictionaries({"speaker": NAMES | TEXT, "text": TEXT}), min_size=1, max_size=3)
RECORDS = st.one_of(
    st.fixed_dictionaries({"turns": TURNS}, optional={"source": VALUES}),
    st.fixed_dictionaries({"voice": NAMES, "identity": TEXT, "lines": st.lists(TEXT, max_size=2)}),
    st.fixed_dictionaries({"format": st.just(export.FORMAT), "version": st.just(1) | VALUES, "life": VALUES}),
    section(["turns", "voice", "identity", "lines"]),
)


@fuzzed(25)
@given(st.lists(RECORDS, min_size=1, max_size=3))
def test_a_past(tmp_path, records):
    lines = [*records, {"turns": [{"speaker": "Ego", "text": "I wait."}]}]
    (tmp_path / "past.jsonl").write_text("\n".join(map(json.dumps, lines)))
    cast, _ = read_cast(None, order=["Persona"], budget_tokens=400)
    try:
        pasts = read_seeds([str(tmp_path / "past.jsonl")], ["Ash"])
    except LanewrightError as error:
        assert "past.jsonl" in str(error)
        return

    folder = create_run(cast, ["Ash"], Place(url="unused"), Progress(), shared=False, pasts=pasts)

    with open_record(folder) as run, open_lives(run) as (life,):
        epochs = sum("turns" in record for record in pasts["Ash"].records)
        assert runs.summary(run)["past_epochs"] == len(life.journals["Persona"].life()) == epochs
        assert "".join([*export.markdown(run, ["Ash"]), *export.jsonl(run, ["Ash"])]).encode()


@fuzzed(100)
@given(st.lists(TEXT | st.sampled_from(["\n", "Narrator:", "<think>", "</think>", '"', "A gull lands. "])))
def test_a_draft_that_passes_is_one_that_a_journal_takes(pieces):
    draft = narrator.draft_of("".join(pieces))

    if not narrator.fault(draft, False, narrator.DraftContext(["Ego"], ["Ash"], [], [], "", 60)):
        assert Journal("Ego", 1000).append([("Narrator", " ".join(draft.split()))]).number == 1
