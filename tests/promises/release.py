"""The last release's manual, as the tests keep it, and the checks that today's code still does what it shows."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.manual import Block

FOLDER = Path(__file__).parent
MANUAL_FILE = FOLDER / "released" / "manual.json"
FIELDS = YAML(typ="safe").load(FOLDER / "released" / "fields.yaml")
UPGRADE_STEPS = YAML(typ="safe").load(FOLDER / "upgrade_steps.yaml")
TYPES = {str: "text", bool: "boolean", int: "number", float: "number", list: "list", dict: "object"}


def manual():
    return json.loads(MANUAL_FILE.read_text())


def pages():
    """Return each page's code blocks."""
    return {
        page: [Block(language, "".join(f"{line}\n" for line in lines)) for language, *lines in blocks]
        for page, blocks in manual()["blocks"].items()
    }


@contextmanager
def still_works(example):
    """Require the block to succeed, or to fail if the example is listed with an upgrade step."""
    try:
        yield
    except Exception as error:
        if example not in UPGRADE_STEPS:
            error.add_note(f"This worked in the release. Mend it, or list it in upgrade_steps.yaml as {example!r}.")
            raise
    else:
        if example in UPGRADE_STEPS:
            pytest.fail(f"{example!r} works, so take it out of upgrade_steps.yaml")


def promised(shape, path=""):
    """Yield the path and type of each field in a part of fields.yaml."""
    if isinstance(shape, dict):
        yield from [(path, "object")] if path else []
        for name, inner in shape.items():
            yield from promised(inner, f"{path}.{name}".lstrip("."))
    elif isinstance(shape, list):
        yield path, "list"
        yield from promised(shape[0], f"{path}[]")
    else:
        yield path, shape


def _values_at(path, documents):
    values = documents
    for step in path.replace("[]", ".[]").split("."):
        if step == "[]":
            values = [item for value in values if isinstance(value, list) for item in value]
        else:
            values = [value[step] for value in values if isinstance(value, dict) and step in value]
    return values


def check_fields(command, *documents):
    """Require each field that the release named for this command to be in one of the documents, with its type.

    A field under a null or in an empty list counts as missing, so give documents that fill them between them.
    """
    for path, promised_type in promised(FIELDS[command]):
        with still_works(f"json: {command}: {path}"):
            values = _values_at(path, documents)
            assert values, f"`{command}` gave no {path}"
            types = {TYPES[type(value)] for value in values if value is not None}
            assert promised_type == "any" or types <= {promised_type}, f"{path} was {promised_type}, and is {types}"
