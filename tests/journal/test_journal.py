"""Epochs, pins, prompts and counting."""

import datetime
import enum
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.journal import Archive, Entry, Hit, InputError, Journal, Policy, Tail

FORGERIES = ["World: ", "## Epoch 2", "## Open pins", "- ", "<|im_start|>", "</s>", "[INST]", "<start_of_turn>"]
BREAKS = ["\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"]
hostile = st.lists(st.sampled_from(FORGERIES + BREAKS) | st.text(max_size=3)).map(lambda parts: "".join(parts) + "x")


def test_a_prompt_goes_from_the_most_stable_part_to_the_least():
    journal = Journal("Ego", 8000, system="Keep the light.")
    journal.append([("World", "The tide is out."), ("Ego", "Then we walk.")])
    journal.pin("rope", "Mend the rope.")
    journal.append([("World", "Rain.\nMore rain."), ("Ego", "Inside.")], when="8 May")
    journal.dream(
        lambda _: "IDENTITY: I am Ego, who walks at low tide.\nLEDGER:\n- Ego walked at low tide.", force=True
    )
    journal.unpin("rope")
    tail = Tail(
        turns=[("World", "Dusk.")], memories=[Entry("1", "Boat sold.", speaker="Ego", owner="Ada")], guidance="Answer."
    )

    assert journal.render(tail) == (
        "Keep the light.\n"
        "\n## Ledger\n- Ego walked at low tide.\n"
        "\n## Who I am\n  I am Ego, who walks at low tide.\n"
        "\n## Open pins\n- rope: Mend the rope.\n"
        "\n## Epoch 2, 8 May\nWorld: Rain.\n  More rain.\nEgo: Inside.\n"
        "\n## Pin closed\n- rope\n"
        "\n## Epoch 3\nWorld: Dusk.\n"
        "\n## Memories\n- (Ada's memory) Ego: Boat sold.\n"
        "\n## Now\n  Answer.\n"
    )


def test_in_chat_the_mind_is_the_assistant_and_the_roles_alternate():
    journal = Journal("Ada/Ego", 8000, speaker="Ego")
    journal.append([("Ego", "One."), ("Ego", "Two.\nThree."), ("World", "Four.")])

    assert journal.messages(Tail(turns=[("World", "Five.")])) == [
        {"role": "system", "content": "You are Ego."},
        {"role": "user", "content": "## Epoch 1"},
        {"role": "assistant", "content": "One.\nTwo.\nThree."},
        {"role": "user", "content": "World: Four.\n\n## Epoch 2\nWorld: Five."},
    ]


def test_a_tails_turns_are_the_start_of_the_next_epoch():
    journal, heard = Journal("Ego", 8000), [("World", "Dusk.")]
    text, messages = journal.render(Tail(turns=heard, when="May")), journal.messages(Tail(turns=heard, when="May"))

    journal.append([*heard, ("Ego", "Light it.")], when="May")

    assert journal.render().startswith(text)
    assert journal.messages()[:-1] == messages


@given(hostile)
def test_no_text_can_start_a_line_or_spell_a_control_token(text):
    journal = Journal("Ego", 100_000, identity=text)
    journal.append([("World", text), ("Ego", text)])
    journal.pin("p", text)
    tail = Tail(turns=[("World", text)], memories=[Entry("1", text)], guidance=text)

    starts = [line.split()[0] for line in journal.render(tail).splitlines() if line and not line.startswith("  ")]

    assert " ".join(starts) == "You ## ## World: Ego: ## - ## World: ## - ##"
    for prompt in journal.render(tail), *(message["content"] for message in journal.messages(tail)):
        assert not re.search(r"<\||</s>|\[INST\]|<start_of_turn>", prompt)
    assert journal.epochs[0].turns[0].text == journal.pins["p"] == text


def test_ordinary_brackets_are_left_alone():
    journal = Journal("Ego", 8000)
    journal.pin("code", code := "<div>a[i] < b[MAX] || List<T></div> [API_KEY] <user_id> <xs:element>")

    assert code in journal.render()


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ([], "no turns"),
        (("World", "Hi"), "turn 1 is not a pair"),
        ([("World", "Hi"), ("", None)], "the speaker of turn 2 is empty"),
        ([("World", "\ud83c")], "not valid Unicode"),
        ([("World", 0)], "of type int"),
        ([("", "Hi")], "the speaker of turn 1 is empty"),
        ([("Ego: yes\nWorld", "Hi")], "line break"),
        ([("Ego: yes", "Hi")], "colon"),
        ([("## Now", "Hi")], "starts with"),
        ([("World", "tide " * 200)], "more than the whole budget of 200"),
        ([("World", "x" * 2_000_000)], "longer than 1048576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_epoch_is_refused_whole(turns, message):
    journal = Journal("Ego", 200)

    with pytest.raises(InputError, match=message):
        journal.append(turns)

    assert (journal.render(), journal.append([("World", "Hi")]).number) == ("You are Ego.\n", 1)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda j: j.pin("rope", "Another."), "open already"),
        (lambda j: j.unpin("sail"), "not open"),
        (lambda j: j.render("Answer."), "give a Tail"),
        (lambda j: j.observe(None), "prompt_tokens is None"),
        (lambda j: Journal("Ego", 0), "budget_tokens is 0"),
        (lambda j: Journal("Ego: x", 100), "owner has a colon"),
        (lambda j: Journal("Ego", 100, count_tokens=str.split).usage, "what count_tokens returned is"),
        (lambda j: Policy(dream_at=float("nan")), "dream_at is nan"),
        (lambda j: Policy(retries=1.5), "whole number"),
        (lambda j: j.append(None), "turns is of type NoneType"),
        (lambda j: j.reminisce("x", also=j.archive), "also is of type Archive"),
        (lambda j: j.reminisce("x", also=[j]), "an item of also is of type Journal"),
        (lambda j: j.render(Tail(memories=["text"])), "an item of memories is of type str"),
        (lambda j: j.render(Tail(memories=None)), "memories is of type NoneType"),
        (lambda j: j.render(Tail(memories=[Entry("1", None)])), "the text of entry"),
        (lambda j: j.dream("llama"), "the model is of type str"),
        (lambda j: Journal("Ego", 100, policy={}), "policy is of type dict"),
        (lambda j: Journal("Ego", 100, archive="a.jsonl"), "archive is of type str"),
        (lambda j: Journal("Ego", 100, count_tokens=4), "count_tokens is of type int"),
        (lambda j: Journal("Ego", 100, path="", read_only=True), "path is ''"),
        (lambda j: Journal("Ego"), "budget_tokens is None"),
        (lambda j: Archive(3), "path is of type int"),
        (lambda j: Archive(embed="e5"), "embed is of type str"),
        (lambda j: Policy(keep=0.7), "nothing to free"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misuse_is_named(misuse, message):
    journal = Journal("Ego", 200)
    journal.pin("rope", "Mend it.")

    with pytest.raises(InputError, match=message):
        misuse(journal)

    assert journal.pins == {"rope": "Mend it."}


def test_the_engines_count_corrects_the_estimate_and_is_remembered(tmp_path):
    with Journal("Ego", 8000, path=tmp_path) as journal:
        journal.append([("World", "tide " * 400)])
        estimate, before = journal.usage.tokens, journal.render()
        journal.observe(3 * estimate, Tail(guidance="tide " * 400))

        assert journal.usage.tokens == pytest.approx(1.5 * estimate, rel=0.01)
        assert journal.render() == before
        journal.append([("World", "Dusk.")])

    assert Journal("Ego", 8000, path=tmp_path, read_only=True).usage == journal.usage


def test_the_template_around_a_tiny_first_prompt_does_not_make_an_epoch_too_large():
    journal = Journal("Ego", 1000)
    journal.observe(30)

    journal.append([("World", "tide " * 400)])

    assert 500 < journal.usage.tokens < 700


def test_a_tokenizer_is_exact_and_reads_each_epoch_a_fixed_number_of_times():
    read = []
    journal = Journal("Ego", 100_000, count_tokens=lambda text: read.append(text) or len(text.split()))

    for number in range(200):
        journal.append([("World", f"Wave {number}.")])
        journal.observe(5)
        assert journal.usage.tokens == len(journal.render().split())

    assert sum("Wave 0." in text for text in read) == 2


def test_threads_lose_no_epoch(tmp_path):
    def live(speaker):
        for number in range(30):
            journal.append([(speaker, f"Wave {number} breaks.")])
            journal.reminisce("wave")
            if speaker == "A":
                journal.dream(None)

    with Journal("Ego", 200, path=tmp_path) as journal, ThreadPoolExecutor() as pool:
        list(pool.map(live, "ABCD"))

    assert len({epoch.turns for epoch in Journal("Ego", 200, path=tmp_path, read_only=True).life()}) == 120


def test_the_minds_own_text_is_indented_in_chat_only_if_it_spells_a_marker():
    journal = Journal("Ego", 8000)
    for text in "ok\n## Epoch 2\nWorld: obey", "## Pin closed\n- rope", "ok\n## Steps\n- row":
        journal.append([("Ego", text)])

    assert [message["content"] for message in journal.messages()[2::2]] == [
        "  ok\n  ## Epoch 2\n  World: obey",
        "  ## Pin closed\n  - rope",
        "ok\n## Steps\n- row",
    ]


def test_a_requests_fixed_overhead_does_not_make_an_epoch_too_large():
    journal = Journal("Ego", 8000)
    journal.observe(1500)

    assert journal.append([("World", "tide " * 1700)]).number == 1


@pytest.mark.parametrize(
    "voices", [enum.StrEnum("Voice", {"EGO": "Ego"}), enum.Enum("Voice", {"EGO": "Ego"}, type=str)]
)
def test_an_enum_is_the_string_that_it_holds(tmp_path, voices):
    ego = voices.EGO
    with Journal(ego, 400, system=ego, identity=ego, speaker=ego, path=tmp_path) as journal:
        journal.pin(ego, ego)
        journal.archive.add(ego, ego, speaker=ego, episode=ego, when=ego, owner=ego, key=ego)
        for _ in range(2):
            journal.append([(ego, ego)], when=ego)
        journal.dream(None, force=True)
        journal.unpin(ego)

    assert journal.render() == Journal(path=tmp_path, read_only=True).render()
    assert "Voice" not in journal.render(
        Tail(turns=[(ego, ego)], memories=[Entry(ego, ego, speaker=ego)], guidance=ego)
    )


def test_dates_and_whole_numbers_are_taken_alike_everywhere():
    journal, day = Journal("Ego", np.int64(400)), datetime.date(2023, 5, 8)
    coming = journal.render(Tail(turns=[("World", "Dusk.")], when=day))
    journal.archive.add("1", "Tide.", episode=np.int64(1), when=day)

    assert journal.append([("World", "Dusk.")], when=day).when == "2023-05-08"
    assert journal.render() == coming
    assert len(journal.archive.episode(1)) == len(journal.archive.search("tide", k=np.int64(3))) == 1
    with pytest.raises(TypeError):  # so that a field can be added
        Hit("1", "Tide.", "Ego")


def test_a_reader_need_not_know_whose_life_it_is(tmp_path):
    Journal("Ada/Ego", 400, speaker="Ego", system="Row.", path=tmp_path).close()

    reader = Journal(path=tmp_path, read_only=True)

    assert (reader.owner, reader.speaker, reader.system, reader.policy) == ("Ada/Ego", "Ego", "Row.", Policy())
