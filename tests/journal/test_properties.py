"""What holds at every step of any life."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.journal import Journal, JournalError
from tests.journal import lives

seeds = st.integers(0, 10**6)
sixty = settings(max_examples=60)  # lives, of about 45 steps each


def steps_of(seed):
    """Each step, whether it took effect, and the journal after it."""
    with tempfile.TemporaryDirectory() as folder:
        player = lives.Player(lives.script(seed), Path(folder))
        for step, result in zip(player.life["steps"], player.results(), strict=True):
            failed = isinstance(result, dict) or (step["do"] == "dream" and result is None)
            if step["do"] == "append":  # a blank turn is left out
                step = step | {"turns": [turn for turn in step["turns"] if (turn[1] or "").strip()]}
                failed |= not step["turns"]
            yield step, not failed, player.journal


def flat(messages):
    return "".join(f"\0{message['role']}\0{message['content']}" for message in messages)


@sixty
@given(seeds)
def test_between_dreams_each_prompt_starts_with_the_last_and_only_writing_changes_it(seed):
    before = ("", "")
    for step, done, journal in steps_of(seed):
        now = (journal.render(), flat(journal.messages()))
        if done and step["do"] in ("append", "pin", "unpin"):
            assert all(new.startswith(old) and new != old for new, old in zip(now, before, strict=True))
        elif before[0] and not (done and step["do"] == "dream"):
            assert now == before
        before = now


@sixty
@given(seeds)
def test_every_epoch_is_in_the_journal_or_the_archive(seed):
    lived = []
    for step, done, journal in steps_of(seed):
        if done and step["do"] == "append":
            lived += [tuple(map(tuple, step["turns"]))]
        archived = [(entry.speaker, entry.text) for entry in journal.archive if entry.id.startswith("epoch-")]
        present = [turn for epoch in journal.epochs for turn in epoch.turns]
        assert archived + present == [turn for turns in lived for turn in turns]
        assert bool(journal.epochs) == bool(lived)
    assert [epoch.turns for epoch in journal.life()] == lived


@sixty
@given(seeds)
def test_every_ledger_line_is_in_the_ledger_or_the_archive_word_for_word(seed):
    for _, _, journal in steps_of(seed):
        spilled = [entry.text for entry in journal.archive if entry.id.startswith("ledger-")]
        assert [*spilled, *journal.ledger] == [line for dream in journal.dreams for line in dream.lines]


@sixty
@given(seeds)
def test_a_pin_is_in_every_prompt_until_it_is_closed(seed):
    pins = {}
    for step, done, journal in steps_of(seed):
        if done and step["do"] == "pin":
            pins[step["id"]] = step["text"]
        elif done and step["do"] == "unpin":
            del pins[step["id"]]
        assert list(journal.pins.items()) == list(pins.items())
        shown = "".join(journal.render().split())  # a render differs from the text only by spaces and line breaks
        assert all("".join(f"-{name}:{text}".split()) in shown for name, text in pins.items())


@given(st.text() | st.lists(st.sampled_from([*lives.ODD, *lives.FORMATS, "{", "[", "IDENTITY:", "- "])).map("".join))
def test_any_reply_gives_a_whole_dream_or_none(reply):
    journal = Journal("Ego", 200)
    for _ in range(3):
        journal.append([("World", "The lantern is lit."), ("Ego", "I keep it.")])
    before = journal.render()

    try:
        journal.dream(lambda _: reply, force=True)
    except JournalError:
        assert (journal.render(), len(journal.archive)) == (before, 0)
    else:
        assert journal.identity
        assert journal.ledger
