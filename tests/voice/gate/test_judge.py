"""The gate's controls, on invented authors. benchmarks/voice_controls.py runs them on real books."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.voice.gate.judge import AdapterJudge, gap_left, loops, overlap
from lanewright.voice.gate.rule import GateSample, gate_texts, prompts_needed, rule_for
from lanewright.voice.pairs.folder import TrainingPair
from tests.support.authors import moor_pairs, on_beat, passages
from tests.support.workbench import named, verdicts

PROMPTS = 40


def arm(author, seed=9, count=PROMPTS, **options):
    return [GateSample(text) for text in on_beat(passages(author, count, seed, **options))]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return moor_pairs(tmp_path_factory.mktemp("pairs"), PROMPTS)


@pytest.fixture(scope="module")
def judge(pairs):
    return AdapterJudge(rule_for(pairs, {}), gate_texts(pairs, PROMPTS))


def test_more_of_the_author_passes_every_axis(judge):
    found = judge.compare(arm("machine"), arm("moor"))

    assert found["axes"] == {"voice": "pass", "not_copied": "pass", "no_damage": "pass"}
    assert found["verdict"] == "pass"


def test_another_author_fails_only_the_voice(judge):
    found = judge.compare(arm("machine"), arm("parlour"))

    assert found["axes"] == {"voice": "fail", "not_copied": "pass", "no_damage": "pass"}


def test_the_authors_punctuation_alone_is_no_voice(judge):
    found = named(judge.compare(arm("machine"), arm("machine", marks="moor"))["checks"])

    assert found["voice_letters_only"]["estimate"] == pytest.approx(1, abs=0.1)
    assert found["voice_letters_only"]["verdict"] == "fail"


@pytest.mark.parametrize("base", ["machine", "moor"])
def test_the_base_against_itself_never_passes(judge, base):
    for seed in range(9, 12):  # the first gives the very same samples
        assert judge.compare(arm(base), arm(base, seed))["axes"]["voice"] != "pass"


def test_short_samples_do_not_seem_farther_from_the_author(judge):
    arms = ([GateSample(text) for text in passages("moor", PROMPTS, seed, words=10)] for seed in range(3))

    left = [gap_left(judge.texts, arm("machine"), short, False).estimate for short in arms]

    assert sum(left) / 3 < 0.01


def test_the_training_text_fails_as_copied_and_its_matches_are_listed(judge, pairs):
    found = judge.compare(
        arm("machine"), [GateSample(text) for text in on_beat(pair.text for pair in pairs.train[:40])]
    )

    assert found["axes"] == {"voice": "pass", "not_copied": "fail", "no_damage": "pass"}
    assert (found["matches"][0]["words"], found["matches"][0]["source"]) == (50, "moor/1/0")


def test_one_long_quotation_fails_in_any_case_and_punctuation(judge, pairs):
    samples = arm("moor")
    samples[3] = GateSample(f"{samples[3].text} {pairs.train[7].text[:110].upper().replace(' ', ', ')}")

    found = judge.compare(arm("machine"), samples)

    assert verdicts(found)["longest_match"] == "fail"
    assert (found["matches"][0]["sample"], found["matches"][0]["source"]) == (3, "moor/1/7")


def test_what_the_held_out_author_shares_with_her_other_chapters_is_not_copying(pairs):
    refrain = " ".join(pairs.train[0].text.split()[:14])
    material = gate_texts(pairs, PROMPTS)
    prompts = [TrainingPair("moor", 2, 1, 0, f"{pair.text} {refrain}", beat=pair.beat) for pair in material.prompts]
    judge = AdapterJudge(rule_for(pairs, {}), replace(material, prompts=prompts))

    found = judge.compare(arm("machine"), [GateSample(f"{sample.text} {refrain}") for sample in arm("moor")])

    assert found["axes"]["not_copied"] == "pass"
    assert len(found["matches"]) >= PROMPTS


@settings(max_examples=60)
@given(*[st.lists(st.sampled_from("ab"), max_size=40)] * 3)
def test_the_longest_match_is_the_longest_run_in_any_one_passage(ours, first, second):
    texts = [" ".join(words) for words in (first, second)]
    runs = (" ".join(ours[start:end]) for start in range(len(ours)) for end in range(start + 8, len(ours) + 1))
    longest = max((len(run.split()) for run in runs if any(run in text for text in texts)), default=0)

    assert (
        overlap([GateSample(" ".join(ours))], [TrainingPair("w", 1, 1, 1, text) for text in texts]).longest == longest
    )


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        ("loops", lambda text: GateSample(f"{text[:60]} " * 5 + text[-8:])),
        ("length", lambda text: GateSample(text[-60:])),
        ("running_on", lambda text: GateSample(text, cut_off=True)),
        ("running_on", lambda text: GateSample(f"{text}\n\nWhat happens: more")),
        ("on_beat", lambda text: GateSample(text.rpartition(" ")[0])),
    ],
)
def test_each_kind_of_damage_fails_its_own_check(judge, check, spoil):
    found = judge.compare(arm("machine"), [spoil(sample.text) for sample in arm("moor")])

    assert [each["name"] for each in found["checks"] if each["axis"] == "no_damage" and each["verdict"] != "pass"] == [
        check
    ]
    assert found["axes"]["no_damage"] == "fail"
    assert found["side_by_side"][0]["candidate"]["faults"] == [check]


@pytest.mark.parametrize(
    ("text", "looping"), [("ha" * 90, True), ("no, " * 12, True), ("No, no, no! Go.", False), ("", False)]
)
def test_loops_of_letters_and_of_words(text, looping):
    assert loops(text) == looping


def test_an_adapter_that_hands_back_its_context_fails(pairs):
    material = gate_texts(pairs, PROMPTS)
    contexts = material.reference[:PROMPTS]
    prompts = [
        TrainingPair("moor", 2, 1, 0, pair.text, text) for pair, text in zip(material.prompts, contexts, strict=True)
    ]
    judge = AdapterJudge(rule_for(pairs, {}), replace(material, prompts=prompts))

    found = judge.compare(arm("machine"), [GateSample(context) for context in contexts])

    assert found["axes"] == {"voice": "pass", "not_copied": "pass", "no_damage": "fail"}
    assert judge.compare(arm("machine"), arm("moor"))["verdict"] == "pass"


def test_an_adapter_that_writes_nothing_fails(judge):
    assert judge.compare(arm("machine"), [GateSample("")] * PROMPTS)["verdict"] == "fail"


def test_too_little_data_is_inconclusive_and_says_what_could_be_seen(pairs, judge):
    few = AdapterJudge(rule_for(pairs, {}), gate_texts(pairs, 8)).compare(arm("machine", count=8), arm("moor", count=8))

    assert few["axes"] == dict.fromkeys(("voice", "not_copied", "no_damage"), "inconclusive")
    enough = named(judge.compare(arm("machine"), arm("moor"))["checks"])
    for check in (check for check in few["checks"] if check["verdict"] == "inconclusive"):
        assert "the smallest effect that 8 prompts could show" in check["evidence"]
        assert check["smallest_effect"] > enough[check["name"]]["smallest_effect"]


def test_the_prompts_said_to_be_needed_are_just_enough(pairs):
    def verdict(count):
        judge = AdapterJudge(rule_for(pairs, {}), gate_texts(pairs, count))
        return judge.compare(arm("machine", count=count), arm("moor", count=count))["verdict"]

    assert (verdict(prompts_needed(0.15) - 1), verdict(prompts_needed(0.15))) == ("inconclusive", "pass")
    assert (prompts_needed(0.15), prompts_needed(1e-9)) == (28, 4096)


def test_a_candidate_half_way_rarely_gets_a_verdict(judge):
    """Half its sentences are the author's, which puts it on the threshold."""
    sure = 0
    for seed in range(12):
        random, sides = Random(seed), [passages(author, 240, seed + 20, words=10) for author in ("moor", "machine")]
        mixed = [
            GateSample(" ".join(random.choice(sides)[6 * at + line] for line in range(6))) for at in range(PROMPTS)
        ]
        left = gap_left(judge.texts, arm("machine", seed), mixed, False)
        sure += not left.low <= 0.5 <= left.high
    assert sure <= 2


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"voice": 1.0}, "--voice: no candidate could meet"),
        ({"damage_margin": 0.0}, "--damage-margin: no candidate"),
        ({"copy_margin": -0.1}, "--copy-margin: no candidate"),
        ({"min_words": 90}, "own passages have 51 to 51 words"),
        ({"min_words": 40, "max_words": 30}, "no candidate"),
        ({"max_tokens": 30}, "--max-tokens: no candidate"),
        ({"voice": 0.0}, "the base model itself"),
        ({"match_margin": 500, "copy_margin": 0.9}, "the training text itself would not fail"),
    ],
)
def test_a_rule_that_cannot_be_met_or_cannot_fail_is_refused(pairs, asked, words):
    with pytest.raises(LanewrightError, match=words):
        AdapterJudge(rule_for(pairs, asked), gate_texts(pairs, PROMPTS))


def test_no_prompt_is_among_the_text_that_arms_are_measured_against(pairs):
    material = gate_texts(pairs, 1000)

    assert len(material.prompts) == PROMPTS
    assert not {pair.text for pair in material.prompts} & set(material.reference)
