"""A model's reply may be empty, blank or null. The loop goes on, and the user's turn is kept."""

import re
from itertools import pairwise

import pytest

from lanewright.journal import Journal, StoreError, Tail
from tests.journal import damage
from tests.support.workbench import ROOT

NO_TEXT = ["", " \n", "\u3000\ufeff", None]


@pytest.mark.parametrize("reply", NO_TEXT)
def test_the_readmes_loop_keeps_every_turn_of_the_user(reply, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [loop] = [block for block in blocks if "Journal(" in block]
    lines = [f"Look up the tide at harbour {number}. " + "It matters for the boats. " * 40 for number in range(10)]

    for line in lines:
        exec(loop, {"line": line, "chat": lambda _: reply})

    with Journal(path="memory", read_only=True) as journal:
        assert [epoch.turns for epoch in journal.life()] == [(("User", line),) for line in lines]
        assert journal.dreams


def test_the_prompt_still_only_grows_and_its_roles_alternate():
    journal, renders = Journal("Ego", 1000), []
    for reply in ("Yes.", None, "", "No."):
        journal.append(iter([("User", "Is it?"), ("Ego", reply)]))
        renders.append(journal.render())

    assert all(later.startswith(earlier) for earlier, later in pairwise(renders))
    assert [message["role"] for message in journal.messages()] == ["system", "user", "assistant", "user", "assistant"]


@pytest.mark.parametrize("text", NO_TEXT)
def test_an_epoch_or_a_tail_with_no_text_at_all_adds_nothing(text):
    journal = Journal("Ego", 1000)
    before = journal.render()

    assert journal.append([("Ego", text)]).number == 0
    assert journal.render(Tail(turns=[("User", text)])) == before
    assert journal.append([("User", "Hello?")]).number == 1


def test_a_stored_turn_with_no_text_is_still_damage(tmp_path):
    damage.live(tmp_path)
    record = b'"type":"epoch","number":5,"when":"","turns":[["World","Hi"],["Ego",""]],"scale":1000,"surfaced":[]}'
    damage.spoil(tmp_path, lambda data: damage.signed(data, record))

    with pytest.raises(StoreError, match="turn 2 is empty"):
        Journal(path=tmp_path, read_only=True)


def test_a_new_journal_is_its_owners_alone(tmp_path):
    Journal("Ego", 1000, path=(folder := tmp_path / "memory")).close()

    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
