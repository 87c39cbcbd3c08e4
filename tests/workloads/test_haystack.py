import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads import needles
from lanewright.workloads.haystack import Haystacks
from lanewright.workloads.material import Material
from lanewright.workloads.needles import THINGS, Needle, credit
from tests.support.lives import diary
from tests.support.rulers import WordRuler

LIFE = Material(" " + " ".join(diary(6000).split()), ({"file": "diary.txt"},))


def all_needles(haystack):
    return [each for round_ in haystack.rounds for each in round_]


@settings(max_examples=25)
@given(st.integers(200, 9000), st.sampled_from(["completion", "question"]), st.sampled_from([None, LIFE]))
async def test_a_haystack_fits_and_each_needle_is_in_it_once_at_its_stated_depth(tokens, style, life):
    haystack = await Haystacks(tokens, style, life).build(WordRuler(), 0)

    assert tokens * 0.99 - 25 <= haystack.tokens == 1 + len(haystack.text.split()) <= tokens
    assert all(haystack.rounds)
    for needle, depth in all_needles(haystack):
        if needle.kind == "found":
            assert len(re.findall(rf"(?i)\b{needle.answers[0].split()[0]}\b", haystack.text)) == 1
            mark = needle.ask.split('"')[1] if style == "question" else needle.ask
            slack = 20  # its depth is that of its sentence
        else:
            mark, slack = min(needle.statements, key=haystack.text.index), 0
        assert haystack.text.count(mark) == 1
        assert 0 <= depth - len(haystack.text[haystack.text.index(mark) :].split()) <= slack


async def test_every_round_spans_the_depth_and_has_every_kind():
    haystack = await Haystacks(12_000, "question", LIFE).build(WordRuler(), 0)

    assert len(haystack.rounds) == 6
    for round_ in haystack.rounds:
        assert {needle.kind for needle, _ in round_} == {"planted", "found", "multi_key", "multi_hop"}
        assert min(depth for _, depth in round_) < 1000 < 11_000 < max(depth for _, depth in round_)


async def test_no_found_needle_is_asked_in_two_haystacks():
    stacks = Haystacks(1500, "completion", LIFE)
    built = [await stacks.build(WordRuler(), number) for number in range(5)]

    asks = [needle.ask for haystack in built for needle, _ in all_needles(haystack) if needle.kind == "found"]
    assert len(asks) == len(set(asks)) > 12


async def test_the_text_sent_to_the_tokenizer_grows_no_faster_than_the_depth():
    letters = []
    for tokens in (10_000, 100_000):
        ruler = WordRuler()
        await Haystacks(tokens, "completion", LIFE).build(ruler, 0)
        letters.append(sum(ruler.counted))

    assert letters[1] < 12 * letters[0]


async def test_material_that_is_too_short_is_refused_with_its_length():
    with pytest.raises(LanewrightError, match="has 101 tokens, too few for a depth of 5,000"):
        await Haystacks(5000, material=Material(" word" * 100, LIFE.files)).build(WordRuler(), 0)


def test_a_word_that_occurs_twice_or_whose_cue_does_is_no_needle():
    sentences = [
        " In the end they all went to Zanzibar.",
        " Nobody there had ever heard of ZANZIBAR.",
        " She said that the boat was named Petrel.",
        " He said that the boat was named Fulmar.",
        " At last a small dog found the Amulet, under ice.",
    ]

    [(index, needle)] = needles.found(sentences, "", "completion")

    assert (index, needle.ask, needle.answers) == (4, " a small dog found the", ("amulet under ice",))
    assert needles.found(sentences, "an amulet", "completion") == []


def test_needles_are_found_in_text_without_spaces():
    [(_, needle)] = needles.found(["我们今天早上去了港口。", "我们今天早上去了。"], "海港", "completion")[:1]

    assert needle.answers == ("口",)
    assert credit(needle, "口。", "completion") == 1


def test_no_planted_answer_is_taken_for_another():
    for answer in THINGS:
        needle, others = Needle("planted", "", (answer,)), [thing for thing in THINGS if thing != answer]
        assert credit(needle, f" **{answer.title()}", "completion") == 1
        assert not any(credit(needle, f" {reply}", "completion") for reply in ["", answer[:2], *others])


@pytest.mark.parametrize(
    ("needle", "reply", "score"),
    [
        (Needle("multi_key", "", ("lamp", "egg", "map")), "A lamp, two eggs and a drum.", 2 / 3),
        (Needle("planted", "", ("egg",)), " ".join(THINGS), 0),
        (Needle("planted", "", ("egg",)), "<think>A lamp?</think> The egg.", 1),
        (Needle("multi_hop", "", ("egg",), halfway="4172"), "Locker 4172.", 0.5),
        (Needle("multi_hop", "", ("egg",), halfway="4172"), "Locker 4173 has a drum.", 0),
        (Needle("found", "", ("amulet under ice",)), 'They are "Amulet, under ice".', 1),
        (Needle("found", "", ("amulet under ice",)), "Amulet of gold", 7 / 16),
        (Needle("found", "", ("amulet under ice",)), "Amused under ice", 0),
    ],
)
def test_a_reply_gets_partial_credit(needle, reply, score):
    assert credit(needle, reply, "question") == pytest.approx(score)
