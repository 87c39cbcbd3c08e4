"""Commands, flags, exports, routes and the lane file's fields."""

import dataclasses
import inspect
import re
from collections import defaultdict

import pytest
import typer

import lanewright
from lanewright import journal
from lanewright.cli.main import app
from lanewright.engines.registry import ENGINES
from lanewright.lane import Lane
from tests.promises import release as snapshot
from tests.promises.release import FOLDER, check_fields, check_lines
from tests.support.workbench import ROOT

SERVERS = {"serve", "observatory", "kube operator"}
# The commands that print another's document.
SAME_AS = {"start": "stop", "rollback": "promote", "psyche resume": "psyche run", "psyche stop": "psyche run"}
SAME_AS |= {"canary": "run", "kube rollback": "kube promote", "kube report": "report", "schema": None}
SAME_AS |= {"runs": "run", "demo": "run"}  # under the one key `runs`


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


def test_commands_and_flags():
    def lines():
        yield from (flag for option in typer.main.get_command(app).params for flag in option.opts)
        for name, command in commands():
            yield name
            arguments = [each for each in command.params if each.param_type_name == "argument"]
            for place, argument in enumerate(arguments, 1):
                yield f"{name} argument {place}" + " required" * argument.required
            for option in (each for each in command.params if each not in arguments):
                takes = "" if option.is_flag else " VALUE" + "..." * option.multiple + " required" * option.required
                yield from (f"{name} {flag}{takes}" for flag in option.opts)

    check_lines("commands", lines())


def test_every_option_is_explained_and_a_flag_is_one_thing_everywhere():
    takes = defaultdict(set)
    for name, command in commands():
        assert len(command.help.partition("\n")[0]) <= 80, name
        for option in command.params:
            assert option.help, (name, option.name)
            if option.param_type_name == "option":
                takes[option.opts[0]].add(option.metavar)

    assert {flag for flag, forms in takes.items() if len(forms) > 1} == {
        "--lane",  # a file, or a name
        "--out",  # a file, or a folder
        "--concurrency",  # a sweep has several levels
        "--device",  # training uses one card
        "--emit",  # a cluster has one form
    }


def test_every_command_but_a_server_has_json_and_a_snapshot_of_it():
    for name, command in commands():
        assert any("--json" in option.opts for option in command.params) != (name in SERVERS), name
        if name not in SERVERS and (document := SAME_AS.get(name, name)):
            assert (FOLDER / "json" / f"{document.replace(' ', '-')}.txt").exists(), name


def parameters(name, function):
    yield name
    listed = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for place, each in enumerate(listed, 1):
        where = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
        yield f"{name}({where}{each.name}{'' if each.default is each.empty else '=…'})"


def exported(name, value):
    if not inspect.isclass(value):
        yield from parameters(name, value) if inspect.isfunction(value) else [name]
        return
    yield from parameters(name, value) if inspect.isfunction(value.__init__) else [name]
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for owner in (each for each in value.__mro__ if each.__module__.startswith("lanewright")):
        for member in (each for each in vars(owner) if not each.startswith("_")):
            yield from exported(f"{name}.{member}", getattr(value, member))


def test_python_exports():
    names = [(module, name) for module in (lanewright, journal) for name in module.__all__]

    check_lines("python", (line for m, name in names for line in exported(f"{m.__name__}.{name}", getattr(m, name))))


def test_go_exports():
    def lines():
        for file in (ROOT / "go" / "journal").glob("*.go"):
            source = "" if file.name.endswith("_test.go") else re.sub(r"\s*//.*", "", file.read_text())
            yield from re.findall(r"(?m)^func (?:\(\w+ \*?[A-Z]\w*\) )?[A-Z].*?(?= \{(?: |$))", source)
            yield from re.findall(r"(?m)^(?:type|var|const) [A-Z]\w*", source)
            for owner, body in re.findall(
                r"(?ms)^(type [A-Z]\w*|var|const) (?:struct \{|interface \{|\()$(.*?)^[})]", source
            ):
                yield from (f"{owner} {name}" for name in re.findall(r"(?m)^\t([A-Z]\w*)", body))

    check_lines("go", lines())


def test_lane_fields_and_knobs():
    def fields(model, prefix=""):
        for name, field in model.model_fields.items():
            yield prefix + name
            for kind in (field.annotation, *getattr(field.annotation, "__args__", ())):
                if hasattr(kind, "model_fields"):
                    yield from fields(kind, f"{prefix}{name}.")

    knobs = (f"knobs.{knob} ({name})" for name, engine in ENGINES.items() for knob in engine.knobs)
    check_lines("lane", [*fields(Lane), *knobs])


def test_environment_variables():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))

    check_lines("environment", re.findall(r"\bLANEWRIGHT_[A-Z_]+", source))


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"checks": [{"name": "a"}]}, "must stay: .'id'"),
        ({"id": 1, "checks": []}, "id is now number"),
        ({"id": "a", "checks": [{"title": "a"}]}, "must stay.*name"),
        ({"id": None, "checks": [], "more": 1}, "new in.*more number"),
    ],
)
def test_the_snapshot_notices_a_field_that_goes_comes_or_changes_type(tmp_path, monkeypatch, document, words):
    monkeypatch.setattr(snapshot, "FOLDER", tmp_path)
    monkeypatch.setenv("SURFACE", "grow")
    check_fields("sample", {"id": "a", "checks": [{"name": "a"}]})
    monkeypatch.delenv("SURFACE")
    check_fields("sample", {"id": None, "checks": []})

    with pytest.raises(AssertionError, match=words):
        check_fields("sample", document)
