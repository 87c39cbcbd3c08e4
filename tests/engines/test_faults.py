"""Each kind of failure, as each engine tells it; and the remedies, in each engine's own settings."""

import re
from itertools import chain

import pytest

from lanewright.engines import error_forms, exit_causes, faults
from lanewright.engines.base import LogRule
from lanewright.engines.faults import requests
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.registry import ENGINES
from lanewright.engines.remedies import PLAIN_WORDS, in_words_of, moves_in, reconciled, settings_in
from lanewright.progress import Progress
from lanewright.upkeep.explain import explain
from tests.support.captured import FIXTURES


def cases():
    """Each is a heading with the verdict and words of the cause, and a log in which `> ` marks the line to quote."""
    for file in sorted((FIXTURES / "failures").glob("*.txt")):
        for number, case in enumerate(re.split(r"(?m)^== ", file.read_text())[1:], 1):
            heading, *lines = case.splitlines()
            yield pytest.param(file.stem, *heading.split(": ", 1), lines, id=f"{file.stem}-{number}")


def explained(lines):
    return explain(lines, "x.log", None, Progress()).describe("x.log", None)


@pytest.mark.parametrize(("engine", "verdict", "cause", "lines"), list(cases()))
def test_a_failure_is_named_by_its_kind_and_its_innermost_line(engine, verdict, cause, lines):
    found = explained(line.removeprefix("> ") for line in lines)

    first, *rest = found["findings"]
    assert cause in first["cause"]
    assert lines[first["line_number"] - 1].startswith("> ")
    assert (found["verdict"], found["engine"] or engine) == (verdict, engine)
    assert not [each for each in rest if each["severity"] == "error" and "request" not in each["cause"]]


def test_a_line_of_code_is_quoted_only_for_an_exception_that_says_nothing_itself():
    stack = ['  File "/v/vllm/a.py", line 1, in check', "    assert frob(width)"]

    assert explained([*stack, "AssertionError"])["findings"][0]["cause"].endswith("assert frob(width)")
    told = explained([*stack, "Value error, too wide [type=value_error, input_value=None]"])
    assert "frob" not in told["findings"][0]["cause"]


def rules_in(module):
    values = chain.from_iterable(each if isinstance(each, tuple) else [each] for each in vars(module).values())
    return [each for each in values if isinstance(each, LogRule)]


def remedies_of(engine):
    """Every remedy that a log of this engine can get, in its words."""
    shared = [*faults.RULES, *rules_in(exit_causes), *rules_in(requests), *error_forms.KINDS]
    borrowed = [rule for inner in engine.embeds for rule in ENGINES[inner].log_rules]
    for rules in (shared, engine.log_rules, borrowed):
        for rule in chain(rules, *(rule.variants for rule in rules)):
            yield in_words_of(engine, rule.remedy, borrowed=rules is borrowed)


def settings_of(name):
    """What the real engine's help or log lists."""
    if name == "ollama":
        variables = re.findall(r"\b(OLLAMA_\w+):", (FIXTURES / "ollama-0.24-tuned.log").read_text())
        return {*variables, *(knob.flag for knob in ENGINES[name].knobs.values()), "num_ctx"}
    help_file = max(FIXTURES.glob(f"{name.replace('.', '')}-*-help.txt"))
    return set(SupportedFlags.from_help(help_file.read_text()).listed)


@pytest.mark.parametrize("name", ENGINES)
def test_every_setting_in_a_remedy_is_one_that_the_engine_has(name):
    named = {setting for remedy in remedies_of(ENGINES[name]) for setting in settings_in(remedy)}
    # No help lists variables, so these are only held to be the engine's own.
    own_variable = {"llama.cpp": "LLAMA_", "vllm": "VLLM_"}.get(name, "SGLANG_" if name == "sglang" else "none")

    assert len(named) > 10
    assert {setting for setting in named - settings_of(name) if not setting.startswith(own_variable)} == set()


def test_every_word_that_a_remedy_asks_for_is_given_and_every_word_given_is_asked_for():
    rules = [*faults.RULES, *rules_in(exit_causes), *rules_in(requests), *error_forms.KINDS]
    rules += [rule for engine in ENGINES.values() for rule in engine.log_rules]
    remedies = [each.remedy for rule in rules for each in (rule, *rule.variants)]

    given = {word for engine in ENGINES.values() for word in engine.remedy_words}
    assert set(re.findall(r"\{(\w+)\}", " ".join(remedies))) == {*PLAIN_WORDS, *given}


@pytest.mark.parametrize("name", ENGINES)
def test_no_remedy_contradicts_itself_and_no_two_in_one_report_contradict_each_other(name):
    remedies = list(remedies_of(ENGINES[name]))
    assert [each for each in remedies if next(reconciled([each])) != each] == []

    for ordered in (remedies, remedies[::-1]):
        moves = {
            move for each in reconciled(ordered) for clause in each.split("; ") for move in moves_in(clause).items()
        }
        assert len(moves) == len(dict(moves)) > 3


def test_of_two_opposite_remedies_that_of_the_graver_finding_stands():
    lines = [
        "WARNING 01-02 03:04:05 [a.py:1] Sequence group 1 is preempted by PreemptionMode.RECOMPUTE",
        "(Worker pid=8) torch.OutOfMemoryError: CUDA out of memory.",
    ]

    assert explained(lines[:1])["findings"][0]["remedy"].startswith("raise --gpu-memory-utilization")
    death, preemption, *_ = explained(lines)["findings"]
    assert "lower --gpu-memory-utilization" in death["remedy"]
    assert preemption["remedy"] == "lower --max-num-seqs"
