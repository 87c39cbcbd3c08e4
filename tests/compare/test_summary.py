"""The words of a verdict, on runs made by hand."""

import re
from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt

from lanewright.checks.result import Estimate, Gain, Quality, Replies, Result
from lanewright.compare.ranking import quants_of, row_of
from lanewright.compare.report import words
from lanewright.compare.report.findings import candidates_lines
from lanewright.compare.report.html import html
from lanewright.compare.report.markdown import markdown
from lanewright.compare.report.summary import summarise
from lanewright.compare.report.tables import series_table
from lanewright.compare.report.terminal import next_lines, verdict_lines
from lanewright.compare.run import RunOptions
from lanewright.config.diff import Change
from tests.support.runs import SAME, WORSE, loss, proof, quant_run, rate, run_with


def terminal(run, **options):
    return "\n".join(verdict_lines(run, **options))


def everywhere(run):
    """Return the text that a reader sees in the terminal, the Markdown and the HTML."""
    pages = MarkdownIt("commonmark").enable("table").render(markdown(run)), html(run, [])
    return [terminal(run), *(unescape(re.sub(r"<[^>]*>", " ", page)).replace("\u2060", "") for page in pages)]


def test_a_pass_states_the_trade_and_little_else():
    assert terminal(run_with()).splitlines() == [
        "PASS  chat: kv_cache_dtype f16 → q8_0",
        "  Same answers, 47% less KV memory, prefill 9% slower.",
        "",
        "  took effect  yes   log line 262: K (q8_0), V (q8_0)",
        "  answers      same  KL 0.0030 [0.0024, 0.0038], perplexity +0.2% [-0.3, +0.7], "
        "same top token 97.3% [96.0, 98.0]",
        "               between Q8_0's and Q6_K's distance from F16 on an 8B",
        "  speed        within 15%: prefill 314 → 286 tokens/s, decode 41 → 40.6 tokens/s",
        "  serving      3 checks pass; the baseline cannot do: vision",
        "",
        "  run 20260101-0000abcd",
    ]


def test_every_form_has_the_same_words_and_the_side_effects():
    run = run_with(side_effects=[Change(setting="flash_attn", baseline="off", candidate="on")])
    summary = summarise(run)

    for text in everywhere(run):
        assert all(said in text for said in (summary.answer, *(row.text for row in summary.parts), "flash_attn"))


def test_unchanged_flags_and_passing_checks_are_shown_only_on_request():
    run = run_with()

    assert not re.search("swa-full|n_threads", terminal(run) + markdown(run))
    assert "streaming holds" not in terminal(run)
    assert all(each in terminal(run, everything=True) for each in ("swa-full", "n_threads", "streaming holds"))


def test_a_slowdown_that_was_not_judged_is_in_the_answer_and_is_not_called_within_the_margin():
    """As the release stored a run: no label, and only the turn judged."""
    checks = [
        Result("proofs", "pass", ""),
        Result("fidelity", "pass", "next-token distance 0.026", estimate=0.026, margin=0.05),
        loss("typical_turn", "pass", 0),
    ]
    gains = [rate("prefill", 100, 62), Gain("first_token", "seconds", 1, 1.5, 1 / 1.5, 0.6, 0.7)]

    summary = summarise(run_with(quality=Quality(), gains=gains).model_copy(update={"checks": checks}))

    assert summary.answer == "Same answers, prefill 38% slower, TTFT 50% slower."
    _, answers, speed = summary.parts
    assert (answers.word, answers.text) == ("same", "next-token distance 0.026")
    assert speed.text == "within 15%: turn +0% [-2, +2] in time"
    assert speed.notes[0].startswith("not judged: prefill 100 → 62 tokens/s (+61% in time), TTFT")


def test_times_that_could_not_be_judged_are_given_once_and_so_is_the_reason():
    why = "the hardware differs from the snapshot's, so times are only shown"
    checks = [
        replace(loss(name, "skipped", slower), summary=f"unknown: {why}: time {slower:+.0%}")
        for name, slower in (("decode", 0.1), ("typical_turn", 0.2))
    ]

    speed = summarise(run_with().model_copy(update={"checks": checks})).parts[-1]

    assert speed.text.startswith("not judged: decode") and "turn +20%" in speed.text
    assert list(speed.notes) == [why]


@pytest.mark.parametrize(
    ("verdict", "check", "fields", "answer"),
    [
        (
            "fail",
            loss("likelihood", "fail", 0.19),
            {"quality": WORSE},
            "Fails on likelihood. Worse answers (perplexity +20.6%), 47%",
        ),
        (
            "fail",
            loss("fidelity", "fail", 0.19),
            {"quality": replace(WORSE, label="different", trades=())},
            "Different answers (KL 0.187)",
        ),
        (
            "fail",
            loss("recall", "fail", 0.4),
            {},
            "Fails on recall. Worse answers, recall 40 percentage points lower, 47%",
        ),
        ("fail", Result("sampling", "fail", "it writes noise"), {}, "it writes noise. Worse answers, 47%"),
        ("fail", loss("decode", "fail", 1.5), {}, "decode 2.5× slower."),
        ("fail", Result("tool_calls", "fail", "no call is parsed"), {}, "Fails on tool_calls: no call is parsed. Same"),
        (
            "inconclusive",
            loss("decode", "inconclusive", 0.1, 0.3),
            {},
            "Undecided: decode. Same answers, 47% less KV memory, prefill 9% slower, decode perhaps 9% slower.",
        ),
        (
            "pass",
            loss("decode", "pass", -0.2),
            {"quality": replace(SAME, label="different")},
            "Different answers within the budget (perplexity +0.2%), 47% less KV memory, "
            "prefill 9% slower, decode 25% faster.",
        ),
        (
            "pass",
            loss("prefill", "pass", 0),
            {"gains": [Gain("reply_length", "tokens", 50, 70, 0.71, 0.6, 0.8)]},
            "Same answers, replies 40% longer, speed within 15%.",
        ),
    ],
)
def test_the_answer_gives_the_reason_and_the_trade(verdict, check, fields, answer):
    assert answer in summarise(run_with(check, verdict=verdict, **fields)).answer


def test_a_cheap_trade_is_not_called_different_before_that_is_shown():
    run = run_with(quality=replace(SAME, label="different"), gate={"kl": 0.01})

    assert summarise(run).answer.startswith("Answers within the budget (perplexity +0.2%)")


def test_what_a_failure_left_undecided_stays_in_its_line():
    summary = summarise(
        run_with(loss("prefill", "fail", 0.4), loss("decode", "inconclusive", 0.1, 0.3), verdict="fail")
    )

    assert [row.name for row in summary.details] == ["prefill"]
    assert summary.parts[2].notes == ["may be past 15%: decode 41 → 40.6 tokens/s"]


def test_a_failure_comes_with_its_evidence_and_remedy():
    failure = Result("tool_calls", "fail", "no call is parsed", "log line 9: no parser", "name a parser")

    for text in everywhere(run_with(failure, verdict="fail")):
        assert all(said in text for said in ("tool_calls; 3 checks pass", "log line 9: no parser", "name a parser"))


@pytest.mark.parametrize(
    ("status", "verdict", "word", "said"),
    [
        ("resolved", "pass", "yes", "its effect was not seen"),
        ("inert", "fail", "no", "The engine did not apply kv_cache_dtype as asked."),
        ("unknown", "inconclusive", "unknown", "Nothing shows that kv_cache_dtype took effect."),
    ],
)
def test_took_effect_follows_the_proof(status, verdict, word, said):
    proofs = [proof("kv_cache_dtype", "q8_0", status)]
    run = run_with(Result("proofs", verdict, ""), verdict=verdict, proofs=proofs)

    assert (summarise(run).parts[0].word, said in terminal(run)) == (word, True)


def test_a_run_that_was_cut_short_shows_every_estimate_and_claims_nothing():
    so_far = Quality("unknown", Estimate(0.04, None, None), trades=("kv",))
    checks = [loss("recall", "pass", 0.0), Result("prefill", "skipped", "the time limit came first")]
    run = run_with(state="interrupted", verdict=None, quality=so_far, gains=[]).model_copy(update={"checks": checks})

    for text in everywhere(run):
        assert "Interrupted before a verdict. So far: KL 0.040." in text
        assert "recall's own summary" in text and "speed, serving: the run has not come so far" in text


@pytest.mark.parametrize(
    ("kl", "said"),
    [
        (0, "closer than Q8_0 is to F16"),
        (0.0014, "about as far as Q8_0 is from F16"),
        (0.037, "about as far as Q4_K_M is from F16"),
        (0.055, "between Q4_K_M's and Q3_K_M's distance from F16"),
        (2, "farther than Q2_K is from F16"),
    ],
)
def test_the_yardstick_names_the_nearest_published_quant(kl, said):
    assert words.yardstick(kl) == f"{said} on an 8B"


def test_a_run_of_one_part_says_so_and_shows_no_other():
    checks = [Result("health", "pass", ""), loss("likelihood", "pass", 0.002)]
    run = run_with(plan=RunOptions(only="quality"), gains=[]).model_copy(update={"checks": checks})

    assert [row.name for row in summarise(run).parts] == ["answers"]
    assert all("--only quality: nothing else was judged" in text for text in everywhere(run))


def test_the_chart_marks_a_pass_whose_interval_crosses_the_margin():
    crossing = html(run_with(loss("likelihood", "pass", 0.002, 0.08, 0.05)), [])

    assert "likelihood *" in crossing and "This interval did not decide likelihood" in crossing
    assert "did not decide" not in html(run_with(), [])


def test_replies_are_side_by_side_as_text_when_the_model_changes():
    replies = [Replies("Why?", "<script>a</script> | **b**", "# c\n\n<img src=x>")]
    run = quant_run("q8_0.gguf", 138, replies=replies)

    page, comment = html(run, []), MarkdownIt("commonmark").enable("table").render(markdown(run))

    assert not re.search("<(script|img)", page + comment)
    assert all("&lt;script&gt;a" in each and "&lt;img src=x&gt;" in each for each in (page, comment))
    assert "Why?" not in markdown(run_with(replies=replies))
    assert summarise(run).change == "model f16.gguf → q8_0.gguf"
    assert summarise(run).answer.startswith("Same answers, weights 47% smaller")


def ladder():
    return [
        quant_run("q8_0.gguf", 138),
        quant_run("q4_k_m.gguf", 100, loss("likelihood", "inconclusive", 0.05), verdict="inconclusive"),
        quant_run("q4_0.gguf", 87, loss("likelihood", "fail", 0.19), verdict="fail", quality=WORSE),
    ]


def test_the_quant_table_recommends_the_smallest_that_passed():
    runs = ladder()
    quants = quants_of(runs)

    lines = [" ".join(line.split()) for line in candidates_lines("fail", "/models/f16.gguf", runs, quants)]

    assert quants.recommended == "q8_0.gguf"
    assert lines[1].startswith("Smallest within the budget: q8_0.gguf (47% smaller, perplexity +0.2%")
    assert lines[1].endswith("Smaller, but undecided: q4_k_m.gguf.")
    assert lines[3:6] == [
        "verdict model size memory prefill decode KL perplexity same top token decided by",
        "baseline f16.gguf 258 MiB 348 MiB 314 41 - - -",
        "pass q8_0.gguf 138 MiB 228 MiB 286 59.4 0.0030 +0.2% [-0.3, +0.7] 97.3%",
    ]
    for text in everywhere(runs[0].model_copy(update={"quants": quants})):
        assert "q4_0.gguf" in text and "177 MiB" in text


def test_no_quant_is_recommended_on_doubt():
    unjudged = quant_run("q8_0.gguf", 138, Result("likelihood", "skipped", "left out"), quality=Quality())

    assert quants_of(ladder()[1:]).recommended == "f16.gguf"
    assert quants_of([unjudged, *ladder()[1:]]).recommended == "f16.gguf"
    assert quants_of([unjudged, unjudged]).recommended is None
    assert quants_of([run_with(), run_with()]) is None


def test_a_matrix_shows_kl():
    table = series_table("", "change", [row_of(run_with()), row_of(run_with(quality=WORSE))], 0.95)

    assert [row[table.columns.index("KL")] for row in table.rows] == ["0.0030", "0.187"]


def test_a_setting_that_the_change_mends_is_shown_beside_it():
    run = run_with()
    before = [*run.baseline_proofs, proof("mamba_cache_mode", "align", "overridden")]
    after = [*run.proofs, proof("mamba_cache_mode", "align", evidence="the mode is align")]

    assert "mamba_cache_mode: the mode is align" in terminal(run_with(baseline_proofs=before, proofs=after))
    assert "mamba_cache_mode" not in terminal(run_with(baseline_proofs=after, proofs=after))


def test_a_pass_of_one_part_is_not_offered_for_promotion():
    whole, part = ("\n".join(next_lines(run_with(plan=RunOptions(only=only)))) for only in (None, "settings"))

    assert "adopts the change" in whole
    assert "adopts the change" not in part
    assert "without --only" in part


@pytest.mark.parametrize(("reach", "is_said"), [(0.06, True), (0.12, False)])
def test_a_loss_of_recall_is_part_of_the_trade_once_it_is_shown(reach, is_said):
    run = run_with(loss("recall", "inconclusive", 0.113, reach, 0.1), verdict="inconclusive")

    assert ("recall 11 percentage points lower" in summarise(run).answer) == is_said
