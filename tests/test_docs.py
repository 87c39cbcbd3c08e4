import re

import jsonschema
import pytest
from ruamel.yaml import YAML

from lanewright.serving.lanes.load import load_lane
from lanewright.serving.lanes.schema import lane_schema
from lanewright.serving.prepare import expected_launch
from tests.support.reference import generated
from tests.support.workbench import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_generated_docs_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_fits_the_schema_and_renders_with_every_knob_uncommented(example, tmp_path):
    path = tmp_path / example.name
    path.write_text(re.sub(r"(?m)^  # (\w+: )", r"  \1", example.read_text()))

    jsonschema.validate(YAML(typ="safe").load(path), lane_schema())
    assert len(expected_launch(load_lane(path))[0].knobs) >= 17


@pytest.mark.parametrize("knobs", [{"sleep_mode": True}, {"max_context": 0}, {"kv_cache_dtype": "fp8"}])
def test_the_schema_refuses_what_the_loader_refuses(knobs):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "x", "engine": "llama.cpp", "model": "m", "knobs": knobs}, lane_schema())


def test_the_yaml_in_the_docs_renders(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "unused")
    blocks = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert blocks

    for block in blocks:
        head = "" if block.startswith("name:") else "name: x\nengine: llama.cpp\nmodel: a/b\n"
        (tmp_path / "lane.yaml").write_text(head + block)
        assert any("8080" in word for word in expected_launch(load_lane(tmp_path / "lane.yaml"))[0].argv(8080))


def test_links_between_pages_resolve():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
