"""What a fault of either side does to a measured check."""

import pytest

from lanewright.checks.paired import judge_pairs
from lanewright.checks.probes import health, recall
from lanewright.checks.probes.fidelity import FIDELITY
from lanewright.checks.probes.turn import TURN

FAULT, QUICK, SLOW = {"fault": "answers with no text"}, {"seconds": 1}, {"seconds": 3}
LISTED = {"tops": [{"a": 0.9}] * 48}


def judged(probe, pairs, margin, **options):
    return judge_pairs(probe, pairs, probe.rule, margin, 0.025, **options)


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
    assert judged(TURN, pairs, 0.15).verdict == verdict


def test_a_check_that_was_undecided_is_not_skipped_later():
    pairs = [(QUICK, {"seconds": 1.15})] * 8 + [(FAULT, FAULT)] * 16

    check = judged(TURN, pairs, 0.15, first_look=False)

    assert check.verdict == "inconclusive"
    assert check.summary.endswith("16 left out, since at times the baseline answers with no text")


def test_a_baseline_that_recalls_little_does_not_excuse_a_candidate_that_truncates():
    pairs = [({"scores": [0] * 24}, {"fault": "truncates"})] * 2

    assert judged(recall.probe(recall.RecallPlan(), 256), pairs, 0.1).verdict == "fail"


@pytest.mark.parametrize(("unlisted", "verdict"), [(1, "pass"), (8, "fail")])
def test_positions_at_which_the_candidate_writes_stray_bytes_are_not_just_left_out(unlisted, verdict):
    candidate = {"tops": LISTED["tops"][unlisted:] + [{}] * unlisted}

    assert judged(FIDELITY, [(LISTED, candidate)] * 2, 0.05).verdict == verdict


def test_two_builds_may_word_the_same_refusal_differently():
    old, new = (f"a request for log-probabilities is refused ({words})" for words in ("400: no", "400: unsupported"))

    assert (health.judge(old, new).verdict, health.judge(None, new).verdict) == ("skipped", "fail")
