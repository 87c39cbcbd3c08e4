"""What can be checked of the manual without running it. test_guides.py runs it."""

import re
import shlex
from collections import defaultdict
from itertools import takewhile

import jsonschema
import pytest
from ruamel.yaml import YAML

from lanewright.config.load import load_lane
from lanewright.config.schema import lane_schema
from lanewright.journal import Journal
from lanewright.psyche.cast import read_cast
from lanewright.servers.launch.prepare import expected_launch
from tests.support.manual import PAGES, anchors, blocks, code_spans, links
from tests.support.reference import command_tree, generated
from tests.support.workbench import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "DEVELOPERS.md"]
COMMANDS = command_tree()
LEAF_COMMANDS = {words: command for words, command in COMMANDS.items() if not hasattr(command, "commands")}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


def calls_in(line):
    """The words after each `lanewright` that starts a command of a shell line."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for place, word in enumerate(words):
        if word == "lanewright" and (place == 0 or re.fullmatch(r"[|&;(]+|--|[A-Z_]+=.*", words[place - 1])):
            yield list(takewhile(lambda each: not re.fullmatch(r"[|&;<>()]+", each), words[place + 1 :]))


def command_of(words):
    depth = max(count for count in range(3) if tuple(words[:count]) in COMMANDS)
    return COMMANDS[tuple(words[:depth])], words[depth:]


def flags_of(command):
    return {"--help", *(flag for parameter in command.params for flag in parameter.opts)}


def parse(line):
    """Return the parameters of each `lanewright` command in a shell line. Raise if one is not valid."""
    parsed = []
    for words in calls_in(line):
        command, rest = command_of(words)
        if hasattr(command, "commands"):
            assert rest, line
            assert set(rest) <= flags_of(command), line
        elif "--help" not in rest:
            parsed.append(command.make_context(line, rest).params)
    return parsed


def load_yaml(text, path):
    """Load a cast, a lane file or a part of one from `path`. Compose files and workflows have tests of their own."""
    keys = YAML(typ="safe").load(text)
    if "voices" in keys:
        path.write_text(text)
        read_cast(path)
    elif not keys.keys() & {"services", "jobs"}:
        path.write_text(("" if "name" in keys else "name: x\nengine: llama.cpp\nmodel: a/b\n") + text)
        assert "8080" in str(expected_launch(load_lane(path))[0].describe(8080))


def test_generated_docs_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], "run `make docs`"


def test_the_manual_stays_short():
    """Words are counted as `wc -w` counts them, with code blocks and tables. Generated pages are left out."""
    written = set(PAGES) - generated().keys()

    assert sum(len(page.read_text().split()) for page in written) <= 22_000


def test_every_option_is_explained_and_a_flag_is_one_thing_everywhere():
    takes = defaultdict(set)
    for words, command in LEAF_COMMANDS.items():
        assert len(command.help.partition("\n")[0]) <= 80, words
        for option in command.params:
            assert option.help, (words, option.name)
            if option.param_type_name == "option":
                takes[option.opts[0]].add(option.metavar)

    assert {flag for flag, forms in takes.items() if len(forms) > 1} == {
        "--lane",  # a file, or a name
        "--out",  # a file, or a folder
        "--concurrency",  # a sweep has several levels
        "--device",  # training uses one card
        "--emit",  # a cluster has one form
    }


def test_every_command_but_a_server_has_json():
    without = {" ".join(words) for words, command in LEAF_COMMANDS.items() if "--json" not in flags_of(command)}

    assert without == {"serve", "observatory", "kube operator"}


def test_the_command_reference_has_every_option():
    page = (ROOT / "docs/reference/commands.md").read_text()
    for words, command in COMMANDS.items():
        section = re.split(r"\n#+ ", page.partition(f"# {' '.join(words)}\n")[2] if words else page)[0]
        flags = [flag for each in command.params if not each.hidden for flag in each.opts if flag.startswith("-")]
        assert section, words
        assert [flag for flag in flags if not re.search(rf"{flag}\b", section)] == [], words


@each_page
def test_each_command_in_a_block_parses(page):
    for line, _ in (command for block in blocks(page) for command in block.commands()):
        parse(line)


@each_page
def test_each_command_and_flag_in_the_text_exists(page):
    for span in code_spans(page):
        words = span.removeprefix("lanewright ").replace("[", " ").replace("]", " ").split()
        command, rest = command_of(words)
        if span.startswith("lanewright ") and hasattr(command, "commands"):
            assert not rest or not rest[0].isalpha() or rest[0].isupper(), span
        if len(rest) < len(words):
            assert {word for word in rest if re.fullmatch(r"--[a-z-]+", word)} <= flags_of(command), span


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda path: str(path.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert len(set(anchors(page))) == len(anchors(page)), "two headings share an anchor"
    for link in links(page):
        if not link.startswith("http"):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readmes_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [block] = [block for block in blocks(PAGES[0]) if block.language == "python"]

    exec(block.text, {"line": "The tide is out.", "chat": lambda messages: "Then we walk."})

    assert Journal(path="memory", read_only=True).render().endswith("Ego: Then we walk.\n")


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in listed] == []


@each_page
def test_each_yaml_block_loads(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "unused")
    for block in blocks(page):
        if block.language == "yaml":
            load_yaml(block.text, tmp_path / "block.yaml")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_fits_the_schema_and_renders_with_every_knob_uncommented(example, tmp_path):
    path = tmp_path / example.name
    path.write_text(re.sub(r"(?m)^  # (\w+: )", r"  \1", example.read_text()))

    jsonschema.validate(YAML(typ="safe").load(path), lane_schema())
    assert len(expected_launch(load_lane(path))[0].knobs) >= 17


def test_the_production_examples_load():
    assert [load_lane(path).serve.group for path in (ROOT / "examples/production").glob("*.yaml")] == ["gpu0"] * 2


@pytest.mark.parametrize("knobs", [{"sleep_mode": True}, {"max_context": 0}, {"kv_cache_dtype": "fp8"}])
def test_the_schema_refuses_what_the_loader_refuses(knobs):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "x", "engine": "llama.cpp", "model": "m", "knobs": knobs}, lane_schema())
