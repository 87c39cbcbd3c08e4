import re

from lanewright import journal
from tests.support.workbench import ROOT

PAGES = [ROOT / "docs/reference/journal.md", ROOT / "packages/lanewright-journal/README.md"]


class Model:
    def encode(self, texts):
        return [[len(text), 1] for text in texts]


def test_the_manuals_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"chat": lambda *_: ("Then we walk.", 30), "model": Model()}
    blocks = [block for page in PAGES for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]

    for block in blocks:
        exec(block, names)

    assert names["hit"].id == "e12"
    assert names["prefix"].endswith("Ego: Then we walk.\n")


def test_the_manual_names_every_member_and_default():
    manual = PAGES[0].read_text()
    members = [name for name in vars(journal.Journal) if not name.startswith("_")]

    assert [name for name in members if not re.search(rf"`{name}[`(]", manual)] == []
    for name, default in vars(journal.Policy()).items():
        assert re.search(rf"(?m)^\|[^|]*`{name}`[^|]*\|[^|]* {default}[ ,]", manual), name
