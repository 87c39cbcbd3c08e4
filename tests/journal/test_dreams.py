import asyncio
import json

import pytest

from lanewright.journal import DreamError, InputError, Journal, Policy

OLD = "I am Ego, and I keep the lantern by the harbour."
NEW = "I have sold my boat, and I walk the salt flats alone."
EVENT = "Ego parted with the vessel at the market."
SOUND = f"IDENTITY: {NEW}\nLEDGER:\n- Epoch 1: {EVENT}"


def tired(**options):
    journal = Journal("Ego", 400, identity=OLD, **options)
    journal.append([("World", "A buyer comes to the market."), ("Ego", "I sold the boat.")])
    while not journal.usage.dream_due:
        journal.append([("World", f"Wave {len(journal.epochs)} breaks."), ("Ego", "I count it, and walk on.")])
    return journal


def answering(*replies):
    def model(request):
        model.requests.append(request)
        return replies[min(len(model.requests), len(replies)) - 1]

    model.requests = []
    return model


def state(journal):
    return journal.render(), journal.dreams, len(journal.archive)


def test_a_dream_is_asked_on_the_warm_prefix_and_moves_the_oldest_epochs():
    journal, model = tired(), answering(SOUND)
    before, messages, life = journal.render(), journal.messages(), journal.life()

    dream = journal.dream(model)

    [request] = model.requests
    assert request.text.startswith(before)
    assert request.messages[:-1] == messages
    assert f"Epochs 1 to {dream.dropped} " in request.text
    assert (journal.identity, journal.ledger, dream.extractive, len(dream.attempts)) == (NEW, (EVENT,), (), 1)
    assert 1 < len(journal.epochs) == len(life) - dream.dropped
    assert dream.tokens_before > 340 > 150 > dream.tokens_after == journal.usage.tokens
    assert journal.life() == life
    assert journal.dream(model) is None


def test_a_dropped_epoch_is_found_by_its_ledger_line():
    journal = tired()
    journal.dream(answering(SOUND))

    hits = journal.archive.search("parting with a vessel", k=2)

    assert {(hit.text, hit.key, hit.owner) for hit in hits} == {
        ("A buyer comes to the market.", EVENT, "Ego"),
        ("I sold the boat.", EVENT, "Ego"),
    }


def test_a_passage_too_like_the_last_is_asked_for_again_hotter():
    journal, model = tired(), answering(SOUND.replace(NEW, OLD), SOUND)

    dream = journal.dream(model)

    assert [request.temperature for request in model.requests] == [0.7, 0.9]
    assert [(each.outcome, each.similarity) for each in dream.attempts] == [("too similar", 1), ("accepted", 0)]
    assert journal.identity == NEW


def test_retries_are_bounded_and_the_least_similar_passage_stands():
    nearly = OLD.replace("the harbour", "the old harbour")
    journal = tired(policy=Policy(retries=3))

    dream = journal.dream(answering(*(SOUND.replace(NEW, passage) for passage in (OLD, nearly, OLD))))

    assert (len(dream.attempts), dream.identity, dream.similarity) == (4, nearly, 0.888)


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure! Here it is:\r\n\r\n## **Identity**\r\n{NEW}\r\n\r\n### Ledger:\r\n1. {EVENT}\r\n",
        f"**LEDGER:** {EVENT}\n**Who I am:** {NEW}",
        f"{NEW}\n* {EVENT}",
        f"<think>I am Ego and this is the plan.</think>\n1. Identity: {NEW}\n2. Events:\n  • (Epoch 1) {EVENT}",
        "```json\n" + json.dumps({"identity": NEW, "ledger": [EVENT]}, indent=2) + "\n```",
        json.dumps({"Identity": NEW, "Events": [{"epoch": 1, "event": EVENT}, "Ego was cut sh"]})[:-4],
        f"{SOUND}\n- I sold the boat myself.\n- Napoleon crossed the Alps.\n- {EVENT}",
        SOUND.replace(NEW, f"{NEW} " * 40),
        SOUND.replace("\n", " "),
        f"Identity: {NEW} Ledger: - {EVENT}",
        f"Part 1: Identity\n{NEW}\nPart 2: Ledger\n{EVENT}",
        f"{SOUND}\n- Epoch 2: Ego decided that the boat would not",
        SOUND.replace("Epoch 1", "Epochs 1-3"),
    ],
    ids=[
        "markdown",
        "reversed",
        "bare",
        "thinking",
        "json",
        "cut json",
        "unfit lines",
        "looping",
        "one line",
        "run in",
        "parts",
        "cut line",
        "range",
    ],
)
def test_loose_formats_are_understood(reply):
    dream = tired().dream(answering(reply))

    assert (dream.identity, dream.lines) == (NEW, (EVENT,))


def test_a_quoting_dream_keeps_what_it_was_told_before_its_own_talk_or_a_question():
    journal = Journal("Bot", 400)
    trivia = "The largest recorded tidal range lies between Nova Scotia and New Brunswick."
    journal.append([("User", "My cat is Biscuit. Which famous bay has enormous spring tides?"), ("Bot", trivia)])
    journal.append([("User", "And which comes second in Britain?"), ("Bot", "The Severn.")])
    journal.append([("User", "Thanks.")])

    dream = journal.dream(answering(*["As to tides,\nI like them."] * 3), fallback=True, force=True)

    assert dream.lines[0] == 'User said: "My cat is Biscuit."'
    assert (dream.attempts[0].outcome, dream.attempts[0].passage) == ("no passage", "As to tides, I like them.")


def test_the_two_parts_may_come_from_different_attempts():
    dream = tired().dream(answering(f"LEDGER: {EVENT}", f"IDENTITY: {NEW}"))

    assert (dream.identity, dream.lines, len(dream.attempts)) == (NEW, (EVENT,), 2)


def test_a_dream_in_a_language_without_spaces():
    journal = Journal("美咲", 400)
    for _ in range(2):
        journal.append([("美咲", "港で船を売った。")])

    dream = journal.dream(answering("IDENTITY: 私は船を売った灯台守だ。\nLEDGER:\n- 美咲は船を売った。"), force=True)

    assert (dream.identity, dream.lines) == ("私は船を売った灯台守だ。", ("美咲は船を売った。",))


NONSENSE = {
    "empty": lambda _: "",
    "none": lambda _: None,
    "refusal": lambda _: "I'm sorry, but I can't count on doing that.",
    "babble": lambda _: "IDENTITY: " + "I the boat and " * 50,
    "echo": lambda request: request.text.rpartition("## Now")[2],
    "third person": lambda _: "IDENTITY: Ego is the one who sold the boat at the market.",
    "broken": lambda _: SOUND + "\ud83c",
    "endless": lambda _: SOUND + " " * 100_000,
}


@pytest.mark.parametrize("name", NONSENSE)
def test_nonsense_changes_nothing_unless_the_fallback_is_allowed(name):
    journal = tired()
    before = state(journal)

    with pytest.raises(DreamError, match="no usable identity or ledger in 3 attempts"):
        journal.dream(NONSENSE[name])
    assert state(journal) == before

    dream = journal.dream(NONSENSE[name], fallback=True)
    assert dream.extractive == ("identity", "ledger")
    assert dream.identity == f'{OLD} Lately I said: "I sold the boat."'
    assert dream.lines[0] == 'World said: "A buyer comes to the market."'


def test_a_failing_model_is_reported_even_with_the_fallback():
    def model(_):
        raise ConnectionError("refused")

    journal = tired()
    before = state(journal)

    with pytest.raises(DreamError, match="ConnectionError: refused") as caught:
        journal.dream(model, fallback=True)

    assert isinstance(caught.value.__cause__, ConnectionError)
    assert state(journal) == before


async def test_an_asynchronous_dream_can_be_cancelled_and_life_goes_on_meanwhile():
    asked, answer = asyncio.Event(), asyncio.Event()

    async def model(_):
        asked.set()
        await answer.wait()
        return SOUND

    journal = tired()
    before = state(journal)
    cancelled = asyncio.create_task(journal.adream(model))
    await asked.wait()
    cancelled.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cancelled
    with pytest.raises(InputError, match="adream"):
        journal.dream(model)
    assert state(journal) == before

    both = asyncio.gather(journal.adream(model), journal.adream(model), return_exceptions=True)
    await asyncio.sleep(0)
    late = journal.append([("World", "A late wave.")])
    journal.pin("rope", "Mend it.")
    answer.set()
    first, second = await both

    assert (journal.dreams, journal.epochs[-1]) == ((first,), late)
    assert "- rope: Mend it." in journal.render()
    assert "another dream ended first" in str(second)


def test_a_long_life_stays_within_its_budget_and_the_ledger_halves_at_once():
    journal, halvings = Journal("Ego", 1600), []
    for number in range(1500):
        journal.append([("World", f"Wave {number} breaks on the long grey shore."), ("Ego", f"I count {number}.")])
        held = len(journal.ledger)
        if (dream := journal.dream(None)) and dream.spilled:
            halvings.append((dream.spilled, (held + len(dream.lines) + 1) // 2))
        assert not journal.usage.over_budget

    assert 1 < len(halvings) < len(journal.dreams) / 4
    assert all(spilled == half for spilled, half in halvings)


def test_pins_outweigh_the_budget_which_is_reported_without_a_dream_at_every_epoch():
    journal = Journal("Ego", 400)
    journal.pin("oath", oath := "I will mend the rope. " * 100)
    for number in range(40):
        journal.append([("World", f"Wave {number}.")])
        journal.dream(None)

    assert journal.usage.over_budget
    assert oath in journal.render()
    assert 0 < len(journal.dreams) < 10
    journal.unpin("oath")
    journal.dream(None)
    assert not journal.usage.over_budget


def test_closed_pins_are_cleared_away_without_the_model():
    journal, model = Journal("Ego", 400), answering(SOUND)
    while not journal.usage.dream_due:
        journal.pin("rope", "Mend it.")
        journal.unpin("rope")

    assert not journal.dream(model).dropped
    assert (journal.render(), model.requests) == ("You are Ego.\n", [])


@pytest.mark.parametrize(
    "chat",
    [
        "I'm sorry, but I can't help with that request. Is there anything else you would like to talk about?",
        "IDENTITY: I'm sorry, but I can't help with that request. Would you like to talk?",
        "Okay, the user wants me to talk about the request, and I would like to help.",
    ],
    ids=["refusal", "headed refusal", "reasoning"],
)
def test_chat_does_not_become_the_identity_though_the_life_has_its_words(chat):
    def talkative():
        journal = Journal("Ego", 8000, identity=OLD)
        for _ in range(2):
            journal.append(
                [("World", "Sorry, I have a request: help me talk about a boat."), ("Ego", "I would like to.")]
            )
        return journal

    assert talkative().dream(answering(chat), force=True, fallback=True).extractive == ("identity", "ledger")
    assert talkative().dream(answering(chat, SOUND), force=True).identity == NEW


def test_the_accepted_attempts_passage_stands_over_a_less_similar_one():
    closer = "I keep the lantern no more, and I have sold my boat."

    assert tired().dream(answering(f"IDENTITY: {NEW}", SOUND.replace(NEW, closer))).identity == closer


def test_one_english_word_does_not_make_a_passage_english():
    dutch = "Ik ben Ego, en mijn boot is verkocht."

    assert tired().dream(answering(SOUND.replace(NEW, dutch))).identity == dutch


async def test_a_model_of_the_wrong_shape_is_named_and_none_is_needed():
    journal = tired()

    with pytest.raises(InputError, match="reply is of type tuple"):
        journal.dream(answering((SOUND, 30)), fallback=True)
    with pytest.raises(InputError, match="not asynchronous"):
        await journal.adream(answering(SOUND))

    assert (await journal.adream(None)).extractive == ("identity", "ledger")
