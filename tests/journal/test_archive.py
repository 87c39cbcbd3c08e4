"""Search and reminiscence."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.journal import Archive, InputError, Journal, Policy, Tail
from lanewright.journal._dates import find_date
from lanewright.journal._language import _ranges
from lanewright.journal._words import terms, words

CHORES = "swept floor,oiled hinge,mended net,baked bread,carried coal,polished lens,painted door,fed goat".split(",")


def filled(*entries, **options):
    archive = Archive(**options)
    for number, (text, fields) in enumerate([*entries, *((f"Someone {chore}.", {}) for chore in CHORES)]):
        archive.add(str(number), text, **fields)
    return archive


def best(archive, query):
    return [hit.id for hit in archive.search(query, k=1)]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("I sold the boat.", "who sells boats?"),
        ("They were hoping for adoption.", "hopes, adopted"),
        ("ÉCOLE an der Straße", "e\u0301cole STRASSE"),
        ("Ёлка και ΟΔΟΣ", "елка οδός"),
        ("灯台守は港で船を売った。", "誰が船を売った"),
        ("我昨天买了一只猫", "猫"),
        ("ฉันขายเรือแล้ว", "เรือ"),
        ("어제 항구에서 배를 팔았다", "항구"),
    ],
    ids=["forms", "stems", "latin", "cases", "japanese", "one ideograph", "thai", "korean"],
)
def test_a_query_finds_other_forms_of_its_words(text, query):
    assert best(filled((text, {})), query) == ["0"]


def test_stems_keep_different_words_apart():
    assert len(set(terms("hope hop care car plane plan universe unit bless bleed"))) == 10


@given(st.text())
def test_folding_is_done_in_one_pass(text):
    assert all(word in words(word) for word in words(text))


@pytest.mark.parametrize("table", ["dropped", "breaks", "unspaced", "ideographs"])
def test_the_ranges_rise_as_the_go_port_expects(table):
    ends = [end for span in _ranges(table) for end in (span.start, span.stop)]
    assert ends == sorted(ends)


def test_an_answer_is_found_by_its_question_but_not_across_episodes():
    asked, answer = ("What did you name the goose?", {"episode": 1}), "Admiral, after its temper."

    assert best(filled(asked, ("Rain.", {"episode": 2}), (answer, {"episode": 1})), "the goose's name") == ["2"]
    assert [hit.id for hit in filled(asked, (answer, {"episode": 2})).search("the goose's name")] == ["0"]


def test_speakers_dates_and_times_choose_between_equal_words():
    archive = filled(
        ("I saw a whale.", {"speaker": "Ada Byron", "when": "8 May 2023"}),
        ("I saw a whale.", {"speaker": "Ben", "when": datetime.date(2023, 9, 2)}),
        ("I saw a whale.", {"speaker": "Ben", "when": "1 January 2024"}),
    )
    timed = filled(("A huge whale came yesterday.", {}), ("A whale, a whale!", {}))

    assert [best(archive, query) for query in ("whale", "Ada's whale", "a whale in September 2023", "Ada")] == [
        ["2"],
        ["0"],
        ["1"],
        ["0"],
    ]
    assert [best(timed, query) for query in ("Which whale?", "When was the whale?")] == [["1"], ["0"]]


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("1:56 pm on 8 May, 2023", (2023, 5, 8)),
        ("Oct 13th, 2023", (2023, 10, 13)),
        ("the 3rd of June", (0, 6, 3)),
        ("2024-02-29T10:00:00Z", (2024, 2, 29)),
        ("in March", (0, 3, 0)),
        ("we may march", None),
        ("01/02/2024", None),
    ],
)
def test_dates(text, date):
    assert find_date(text) == date


def test_a_rare_word_is_found_among_more_entries_than_the_quick_pass_reads():
    archive = Archive()
    for number in range(5000):
        archive.add(
            str(number), "The grey tide turns" + {7: " an amphora.", 9: " an amphora, an urn."}.get(number, ".")
        )

    assert [hit.id for hit in archive.search("grey tide amphora urn", k=2)] == ["9", "7"]
    assert len(archive.search("tide", k=4000)) == 4000


@given(st.text(st.characters()), st.integers(0, 12))
def test_any_query_gives_at_most_k_hits_best_first(query, k):
    hits = filled((query.encode(errors="replace").decode() + " tide", {})).search(query, k)

    assert len(hits) <= k
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert all(0 <= hit.relevance <= 1 for hit in hits)


@pytest.mark.parametrize(
    ("id", "text", "message"),
    [("0", "Other words.", "in the archive already"), ("x", "", "is empty"), ("x", "\udc80", "not valid Unicode")],
    ids=["duplicate", "empty", "broken"],
)
def test_a_bad_entry_is_refused_and_the_first_stays(id, text, message):
    archive = filled(("The tide.", {}))
    before = list(archive)

    with pytest.raises(InputError, match=message):
        archive.add(id, text)

    assert list(archive) == before


def by_topic(texts):
    topics = ("boat vessel", "bread", "coal", "door", "goat")
    return [[0.1, *(any(word in text for word in topic.split()) for topic in topics)] for text in texts]


def test_an_embedding_finds_what_shares_no_word_and_sees_each_text_once():
    seen = []
    archive = filled(("I sold the boat.", {}), embed=lambda texts: seen.extend(texts) or by_topic(texts))

    assert (best(filled(("I sold the boat.", {})), "vessel"), best(archive, "vessel")) == ([], ["0"])
    archive.add("late", "A new door.")
    assert best(archive, "vessel") == ["0"]
    assert seen.count("I sold the boat.") == seen.count("A new door.") == 1


@pytest.mark.parametrize("broken", [[], [[float("nan")]] * 8, [[1.0]] * 7 + [[1.0, 2.0]], [1.0] * 8, None])
def test_a_broken_embedding_is_named_and_loses_nothing(broken):
    answers = [broken]
    archive = filled(embed=lambda texts: answers.pop() if answers else by_topic(texts))

    with pytest.raises(InputError, match="embedding function"):
        archive.search("bread")

    assert best(archive, "bread") == ["3"]


def mind(owner, secret, **options):
    journal = Journal(owner, 400, **options)
    for text in (secret, *(f"I {chore}." for chore in CHORES * 3)):
        journal.append([(owner, text)])
    journal.dream(None, force=True)
    return journal


def test_a_relevant_memory_surfaces_in_the_tail_and_nothing_else_does():
    journal = mind("Ego", "I think I hid the brass key under the third stair.")
    before = journal.render()

    [memory] = journal.reminisce("Where is that brass key?")

    assert journal.render() == before
    assert journal.render(Tail(memories=[memory])).removeprefix(before) == (
        "\n## Memories\n- (my memory) Ego: I think I hid the brass key under the third stair.\n"
    )
    for cue in (
        "The stock market fell sharply.",
        "Ego",
        "",
        "What do you think?",
        "A stair creaks in the distant, crowded opera house.",
    ):
        assert journal.reminisce(cue) == []


def test_a_follow_up_question_finds_the_same_memory():
    journal, told = Journal("Bot", 400), "My cat is called Biscuit and she sleeps in the laundry basket."
    journal.archive.add("cat", told, speaker="User")

    for line in ("What is my cat called?", "Where does Biscuit sleep?"):
        assert [hit.text for hit in journal.reminisce(line)] == [told]
        journal.append([("User", line), ("Bot", "Let me think.")])


def test_a_memory_rests_after_surfacing_even_across_a_restart(tmp_path):
    options, surfaced = {"path": tmp_path, "policy": Policy(rest_epochs=3)}, []
    mind("Ego", "I hid the brass key.", **options).close()
    for _ in range(6):
        with Journal("Ego", 400, **options) as journal:
            surfaced.append(len(memories := journal.reminisce("the brass key")))
            assert journal.reminisce("the brass key") == memories  # so that a request can be tried again
            journal.append([("World", "Rain.")])

    assert surfaced == [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("budget", [0, 25, 60, 200])
def test_memories_keep_to_their_budget(budget):
    journal = Journal("Ego", 400, count_tokens=lambda text: len(text.split()))
    for number in range(3):
        journal.archive.add(str(number), f"Amphora {number} " + "is very old and " * 10)

    memories = journal.reminisce("amphora", budget)

    assert len(memories) == {0: 0, 25: 1, 60: 1, 200: 3}[budget]
    assert len(journal.render(Tail(memories=memories)).removeprefix(journal.render()).split()) <= budget


def test_minds_share_nothing_unless_asked_and_a_shared_memory_says_whose_it_is():
    ada, ben, common = mind("Ada", "I hid the brass key."), mind("Ben", "I drowned the bell."), Archive()
    mind("Ada", "I hid the brass key.", archive=common)

    assert ben.reminisce("the brass key") == []
    assert [hit.owner for hit in ben.reminisce("the brass key", also=[ada.archive])] == ["Ada"]
    assert [hit.owner for hit in mind("Ben", "Rain.", archive=common).reminisce("the brass key")] == ["Ada"]


@pytest.mark.parametrize("newer", [170, 700])
def test_an_old_entry_is_not_crowded_out_by_newer_ones_with_the_same_word(newer):
    archive = filled(
        ("I sold the boat.", {"speaker": "Ada", "when": "8 May 2023"}),
        ("Boats, boats.", {}),
        *[("A boat went by.", {"speaker": "Ben"})] * newer,
    )

    assert [best(archive, query) for query in ("Ada's boat", "the boat in May 2023", "boat")] == [["0"], ["0"], ["1"]]


def test_a_byte_order_mark_parts_words_whether_or_not_the_entry_asks():
    assert len(filled(("the gull\ufeffrock", {}), ("the gull\ufeffrock?", {})).search("rock")) == 2


def test_an_answer_surfaces_with_its_question_and_alone_if_only_one_fits():
    journal, said = Journal("Ego", 400), ["What did you name the goose?", "Admiral."]
    past = filled(*((text, {"episode": 1}) for text in said))

    assert [hit.text for hit in journal.reminisce("the goose's name?", also=[past])] == said
    assert [hit.text for hit in journal.reminisce("the goose's name?", 15, also=[past])] == said[1:]


def test_what_another_mind_added_is_not_my_memory():
    ada, ben = Journal("Ada", 400), Journal("Ben", 400)
    ada.archive.add("k", "I hid the brass key.")

    memories = ben.reminisce("brass key", also=[ada.archive, filled(("A brass key was cast.", {}))])

    assert "- (Ada's memory) I hid the brass key.\n- (a memory) A brass" in ben.render(Tail(memories=memories))


def test_a_dream_does_not_wait_for_an_embedding():
    def embed(texts):
        journal.append([("World", "Rain.")])
        pool.submit(journal.dream, None, force=True).result(timeout=60)
        return by_topic(texts)

    journal = mind("Ego", "I sold the boat.", archive=Archive(embed=embed))
    with ThreadPoolExecutor() as pool:
        assert journal.archive.search("vessel", k=1)[0].text == "I sold the boat."
