"""Probes on their own, against a real llama.cpp."""

import pytest

from tests.support.lives import diary
from tests.support.workbench import SMALL_MODEL, named, verdicts

pytestmark = pytest.mark.llamacpp


def lane(bench, **knobs):
    knobs = {"max_context": 512, "max_sequences": 2, "kv_cache_dtype": "q8_0", **knobs}
    return bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, twin={"device": "cpu"})


def test_a_sound_server_passes_an_audit_and_can_be_swept(bench):
    with bench.serving(lane(bench, speculation="ngram")) as url:
        audit = bench.json("audit", url)
        sizes = ["--prefix-tokens", "64", "--new-tokens", "8", "--output-tokens", "4"]
        swept = bench.json("bench", "load", url, "--concurrency", "1,3", "--rate", "4", "--requests", "3", *sizes)
        (bench.folder / "diary.txt").write_text(diary(60))
        recall = bench.json("bench", "recall", url, "--material", "diary.txt", "--max-input-tokens", "300")

    assert (audit["verdict"], audit["engine"], audit["context_tokens"], audit["findings"]) == (
        "pass",
        "llama.cpp",
        512,
        [],
    )
    assert verdicts(swept) == {"load_errors": "pass", "pressure": "pass"}
    assert [level["inter_token_seconds"]["count"] for level in swept["figures"]["load"]["levels"]] == [9, 9, 9]
    assert swept["figures"]["load"]["gauges"]["prefix_hit_rate"]["max"] > 0.8
    assert named(recall["figures"]["recall_by_kind"], "kind").keys() == {"planted", "found"}
    assert recall["verdict"] == "measured"


def test_an_audit_finds_a_cache_that_is_off_and_tags_that_leak(bench):
    with bench.serving(lane(bench, prefix_caching=False), "args=--special") as url:
        found = bench.json("audit", url, "--max-input-tokens", "256")

    assert {finding["check"] for finding in found["findings"]} == {"prefix_cache", "tags"}


def test_an_old_build_that_cuts_long_prompts_has_no_clean_ceiling(bench):
    found = bench.json("ceiling", lane(bench, kv_cache_dtype="f16"), "--set", "build.version=5649")

    assert (found["verdict"], found["failure"], verdicts(found)) == ("fail", None, {"overflow": "fail"})
