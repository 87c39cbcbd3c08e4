"""What a fault of either side does to a measured check."""

import pytest

from lanewright.checks.health import HealthCheck
from lanewright.checks.recall import RecallCheck
from lanewright.checks.turn import TurnCheck
from tests.support.servers import judged, profile

FAULT, QUICK, SLOW = {"fault": "answers with no text"}, {"seconds": 1}, {"seconds": 3}


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        ([(FAULT, FAULT)] + [(QUICK, SLOW)] * 13, "fail"),
        ([(FAULT, QUICK), (QUICK, FAULT)] + [(QUICK, QUICK)] * 12, "pass"),
        ([(QUICK, FAULT)] + [(QUICK, QUICK)] * 13, "fail"),
        ([(FAULT, FAULT)] + [(QUICK, FAULT)] * 7, "fail"),
        ([(FAULT, FAULT)] * 7 + [(QUICK, QUICK)], "skipped"),
    ],
    ids=["slower", "both slip", "only the candidate slips", "the candidate always does", "the baseline cannot"],
)
def test_a_baseline_that_slips_once_does_not_switch_the_check_off(pairs, verdict):
    assert judged(TurnCheck(), pairs).verdict == verdict


def test_a_check_that_was_undecided_is_not_skipped_later():
    pairs = [(QUICK, {"seconds": 1.15})] * 8 + [(FAULT, FAULT)] * 16

    check = judged(TurnCheck(), pairs)

    assert check.verdict == "inconclusive"
    assert check.summary.endswith("16 left out, since at times the baseline answers with no text")


def test_a_baseline_that_recalls_little_does_not_excuse_a_candidate_that_truncates():
    pairs = [({"scores": [0] * 24}, {"fault": "truncates"})] * 2

    assert judged(RecallCheck(), pairs).verdict == "fail"


def test_two_builds_may_word_the_same_refusal_differently():
    old, new = (f"a request for log-probabilities is refused ({words})" for words in ("400: no", "400: unsupported"))

    assert judged(HealthCheck(), [({"fault": old}, {"fault": new})]).verdict == "skipped"
    assert judged(HealthCheck(), [({}, {"fault": new})]).verdict == "fail"


@pytest.mark.parametrize(
    ("seconds", "hardware", "verdict", "words"),
    [
        (0.8, "one card", "pass", "allowing 20% for drift"),
        (1.0, "one card", "skipped", "only a larger change would show"),
        (1.3, "one card", "skipped", "only a larger change would show"),
        (1.6, "one card", "fail", "allowing 20% for drift"),
        (9.0, "another card", "skipped", "the hardware differs"),
        (0.1, None, "skipped", "the hardware may differ"),
    ],
)
def test_times_from_another_occasion_are_judged_loosely_and_only_on_the_same_hardware(
    seconds, hardware, verdict, words
):
    sides = {"baseline": profile(hardware="one card"), "candidate": profile(hardware=hardware)}

    result = judged(TurnCheck(), [(QUICK, {"seconds": seconds})] * 8, schedule="snapshot", **sides)

    assert (result.verdict, words in result.summary) == (verdict, True)


def test_one_stall_in_a_snapshot_does_not_hide_a_much_slower_candidate():
    pairs = [({"seconds": 30}, SLOW), *[(QUICK, SLOW)] * 7]
    sides = dict.fromkeys(("baseline", "candidate"), profile(hardware="one card"))

    assert judged(TurnCheck(), pairs, schedule="snapshot", **sides).verdict == "inconclusive"
