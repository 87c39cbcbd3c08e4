"""The released manual's examples and tables, against today's code."""

import inspect
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest

import lanewright
from lanewright import journal
from lanewright.config.load import load_lane
from lanewright.config.schema import lane_schema
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from tests.promises import release
from tests.promises.freeze import lane_keys, runnable_blocks
from tests.promises.release import UPGRADE_STEPS, check_fields, manual, pages, still_works
from tests.support.manual import PAGES as TODAYS_PAGES
from tests.support.manual import Block, code_spans
from tests.support.workbench import ROOT
from tests.test_docs import command_of, flags_of, load_yaml, parse
from tests.test_guides import exit_code_of, reader_in

MANUAL, PAGES = manual(), pages()
GUIDES = [page for page in PAGES if page.startswith("docs/guides/") or page.endswith("/python.md")]


def is_unchanged(guide):
    """Return whether following today's page, as test_guides.py does, takes the same steps."""
    return (ROOT / guide).exists() and runnable_blocks(ROOT / guide) == MANUAL["blocks"][guide]


def blocks_in(language):
    return [
        pytest.param(block, id=f"{page}:{number}")
        for page, blocks in PAGES.items()
        for number, block in enumerate(blocks, 1)
        if block.language == language and not (language == "python" and page in GUIDES)
    ]


def single_steps(block):
    """Split a console block, so that one command of it can be listed with an upgrade step."""
    if block.language != "console":
        return [(block.text, block)]
    return [(line, Block("console", "\n".join([f"$ {line}", *shown]))) for line, shown in block.commands()]


@pytest.mark.lengthy
@pytest.mark.parametrize("guide", [guide for guide in GUIDES if not is_unchanged(guide)])
def test_a_guide_can_be_followed(guide, bench):
    """Exit codes are promised, and the wording of the output is not."""
    with reader_in(bench.folder) as reader:
        for example, step in (each for block in PAGES[guide] for each in single_steps(block)):
            with still_works(f"{guide}: {example}"):
                for _, shown, done in reader.follow(step):
                    assert done.returncode == exit_code_of(shown), done.stdout


def test_each_command_line_parses_and_its_changes_suit_an_engine(tmp_path):
    lanes = {engine: tmp_path / f"{engine}.yaml" for engine in MANUAL["knobs"]}
    for engine, path in lanes.items():
        path.write_text(f"name: chat\nengine: {engine}\nmodel: a/b\n")
    lines = {line for blocks in PAGES.values() for block in blocks for line, _ in block.commands()}
    changed = 0

    for line in sorted(lines):
        with still_works(line):
            for changes in filter(None, (parameters.get("changes") for parameters in parse(line))):
                loaded = []
                for path in lanes.values():
                    with suppress(LanewrightError):
                        loaded.append(load_lane(path, changes))
                assert loaded, f"no engine takes {changes}"
                changed += 1

    assert changed


@pytest.mark.parametrize("block", blocks_in("yaml"))
def test_a_yaml_block_loads(block, request, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "unused")

    with still_works(request.node.callspec.id):
        load_yaml(block.text, tmp_path / "block.yaml")


@pytest.mark.parametrize("block", blocks_in("python"))
def test_a_python_example_runs(block, request, tmp_path, monkeypatch):
    """The guides' own are run with their guides. These leave the model and some imports to the reader."""
    monkeypatch.chdir(tmp_path)
    reply = ("Then we walk.", 30) if "prompt_tokens" in block.text else "Then we walk."
    model = SimpleNamespace(encode=lambda texts: [[1.0, len(text)] for text in texts])
    names = {"line": "The tide is out.", "chat": lambda *_: reply, "model": model}
    if "import" not in block.text:
        names |= {"Journal": journal.Journal, "Archive": journal.Archive}

    with still_works(request.node.callspec.id):
        exec(block.text, names)

    if "journal" in names:
        names["journal"].close()


def test_each_command_takes_its_arguments_and_options():
    for usage, options in MANUAL["commands"].items():
        words = usage.split()[1:]
        with still_works(usage):
            command, rest = command_of(words)
            assert not any(word.isalpha() and word.islower() for word in rest), "there is no such command"
            if not hasattr(command, "commands"):
                typed = re.sub(r"\[.*?\]|\.\.\.", "", " ".join(rest)).split()
                optional = re.findall(r"\[([A-Z][\w.]*|--json)\]", usage)
                command.make_context(usage, typed.copy())
                command.make_context(usage, typed + optional)
        if usage in UPGRADE_STEPS:
            continue
        name = " ".join(["lanewright", *words[: len(words) - len(rest)]])
        for option in filter(None, options.split("; ")):
            flags, takes_value = re.findall(r"(?<!\S)-[a-z-]+", option), not option.split()[-1].startswith("-")
            with still_works(f"{name} {option}"):
                assert set(flags) <= flags_of(command)
                [found] = [parameter for parameter in command.params if flags[0] in parameter.opts]
                assert found.is_flag != takes_value


def test_each_lane_key_and_knob_is_known():
    keys = set(lane_keys(lane_schema()))

    for key in MANUAL["lane keys"]:
        with still_works(f"lane key: {key}"):
            assert key in keys
    for engine, knobs in MANUAL["knobs"].items():
        for knob in knobs:
            with still_works(f"knob of {engine}: {knob}"):
                assert knob in ENGINES[engine].knobs


def test_the_python_api_takes_its_arguments():
    keywords = ("candidate", "quick", "material", "max_input_tokens", "workload", "load", "time_limit", "progress")
    arguments = {"run_canary": ("lane", "changes", *keywords), "list_runs": ("lane", "limit"), "read_run": ("run",)}

    for function, names in arguments.items():
        with still_works(f"lanewright.{function}"):
            inspect.signature(getattr(lanewright, function)).bind(**dict.fromkeys(names))
    error = lanewright.LanewrightError("what", where="where", remedy="remedy")
    assert (error.what, error.where, error.remedy) == ("what", "where", "remedy")


@pytest.mark.parametrize("kind", MANUAL["journal"])
def test_the_journal_has_its_arguments_and_members(kind):
    made = {"Journal": journal.Journal("Ego", 1000), "Policy": journal.Policy()}[kind]

    for shown in MANUAL["journal"][kind]:
        name, is_call, arguments = shown.partition("(")
        with still_works(f"{kind}: {shown}"):
            if is_call:
                names = re.findall(r"(?:^|, )(\w+)", arguments)
                assert list(inspect.signature(getattr(made, name)).parameters)[: len(names)] == names
            else:
                assert name in inspect.signature(type(made)).parameters or hasattr(made, name)


def test_todays_manual_mentions_each_promised_name():
    names = [*MANUAL["lane keys"], *MANUAL["routes"], *MANUAL["metrics"], *MANUAL["journal"]["Journal"]]
    names += [path for shape in release.FIELDS.values() for path, _ in release.promised(shape)]
    spans = [span for page in TODAYS_PAGES for span in code_spans(page)]

    assert set(re.findall(r"\w+", " ".join(names))) - set(re.findall(r"\w+", " ".join(spans))) == set()


def test_the_changelog_has_each_upgrade_step():
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text().split())

    assert {example: words for example, words in UPGRADE_STEPS.items() if not words or words not in changelog} == {}


def test_only_a_listed_example_may_fail_and_then_it_must(monkeypatch):
    monkeypatch.setattr(release, "UPGRADE_STEPS", {"listed": "use the new flag"})

    with still_works("listed"):
        parse("lanewright runs --no-such-flag")
    with pytest.raises(Exception, match="upgrade_steps"), still_works("not listed"):
        parse("lanewright runs --no-such-flag")
    with pytest.raises(pytest.fail.Exception, match="works, so take it out"), still_works("listed"):
        parse("lanewright runs")


@pytest.mark.parametrize("command", release.FIELDS)
def test_an_empty_document_lacks_its_fields(command):
    with pytest.raises(AssertionError, match="gave no"):
        check_fields(command, {})


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"id": 1, "checks": [{"name": "a"}]}, "id was text"),
        ({"id": "a", "checks": [{"title": "a"}]}, r"gave no checks\[\].name"),
        ({"id": "a", "checks": []}, r"gave no checks\[\]"),
    ],
)
def test_a_field_may_come_but_may_not_go_or_change_type(monkeypatch, document, words):
    monkeypatch.setitem(release.FIELDS, "sample", {"id": "text", "checks": [{"name": "text"}]})
    check_fields("sample", {"id": None, "checks": [{"name": "a"}], "more": 1})

    with pytest.raises(AssertionError, match=words):
        check_fields("sample", document)
