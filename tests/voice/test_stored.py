"""What the first release wrote opens whole. Never write version-1/ again: a new format gets a folder beside it.

`corpus build`, `adapter rename`, `pairs` and `train` made it from salt-ferry.txt, in a folder that it calls /books.
SmolLM2-135M-Instruct wrote the beats, and the base that was trained is a random model of one layer.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python as plain

from lanewright.errors import LanewrightError
from lanewright.models.safetensors import sized_tensors
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import open_corpus
from lanewright.voice.lora.card import card_of, card_text
from lanewright.voice.lora.weights import open_adapter
from lanewright.voice.pairs.folder import open_pairs, write_pairs
from lanewright.voice.pairs.make import require_clean
from lanewright.voice.rename.leaks import open_gate, read_renaming
from lanewright.voice.rename.namemap import read_map
from lanewright.voice.stored import record_text
from lanewright.voice.train.record import OPTIMISER, read_training
from lanewright.voice.verify import verify_corpus

KEPT = Path(__file__).with_name("version-1")


def stored(name):
    return json.loads((KEPT / name).read_bytes())


def test_a_corpus_opens_whole_and_verifies():
    corpus = open_corpus(KEPT / "corpus")

    assert plain(corpus.manifest) == stored("corpus/manifest.json")
    book = (KEPT / "salt-ferry.txt").read_text(encoding="utf-8").strip().split("\n\n")
    assert [text for each in corpus.chapters for text in (f"Chapter {each.number}", *each.paragraphs)] == book
    assert {check.verdict for check in verify_corpus(corpus.path, corpus.manifest, KEPT, Progress())} == {"pass"}


def test_a_renamed_corpus_opens_whole_with_its_map_and_its_gate():
    corpus = open_corpus(KEPT / "renamed")
    names = read_map(KEPT / "renamed/names.yaml")

    assert plain(corpus.manifest) == stored("renamed/manifest.json")
    assert plain(read_renaming(corpus.path, corpus.manifest)) == stored("renamed/renaming.json")
    assert names.corpus == corpus.manifest.renaming.source_digest == stored("corpus/manifest.json")["digest"]
    assert [(each.name, each.kind, each.count) for each in names.entries] == [
        ("Jory", "male", 4),
        ("Penrose", "surname", 3),
        ("Polvarth", "place", 2),
        ("Ysolde", "female", 1),
    ]
    assert open_gate(corpus).names_in("She met Jory at Polvarth.") == ["Jory", "Polvarth"]


def test_pairs_open_whole_and_may_be_trained_on():
    pairs = open_pairs(KEPT / "pairs")

    assert plain(pairs.manifest) == stored("pairs/pairs.json")
    for name, split in ("train.jsonl", pairs.train), ("held-out.jsonl", pairs.held_out):
        assert plain(split) == list(map(json.loads, (KEPT / "pairs" / name).read_bytes().splitlines()))
    require_clean(pairs, KEPT / "renamed")


def test_what_is_written_again_has_the_same_bytes_and_so_the_same_digests(tmp_path):
    write_pairs(replace(open_pairs(KEPT / "pairs"), path=tmp_path))
    renamed = open_corpus(KEPT / "renamed")

    for file in (KEPT / "pairs").iterdir():
        assert (tmp_path / file.name).read_bytes() == file.read_bytes()
    assert record_text(renamed.manifest) == (renamed.path / "manifest.json").read_text()
    assert record_text(read_renaming(renamed.path, renamed.manifest)) == (renamed.path / "renaming.json").read_text()


def test_a_path_that_is_not_unicode_is_stored_and_read_back(tmp_path):
    pairs = open_pairs(KEPT / "pairs")
    origin = replace(pairs.manifest.corpus, path="/books/caf\udce9")

    write_pairs(replace(pairs, path=tmp_path, manifest=replace(pairs.manifest, corpus=origin)))

    assert open_pairs(tmp_path).manifest.corpus == origin


def test_a_training_opens_whole_as_an_adapter_with_a_card():
    adapter = open_adapter(KEPT / "voice", Progress())

    assert plain(adapter.training) == plain(read_training(KEPT / "voice")) == stored("voice/training.json")
    assert (adapter.label, adapter.rank, len(adapter.modules)) == ("voice/step-000002", 1, 7)
    assert adapter.training.pairs.digest == open_pairs(KEPT / "pairs").manifest.digest
    assert len(sized_tensors(adapter.folder / OPTIMISER)) == 3 * 2 * len(adapter.modules)
    assert "Rights: Written for this test" in card_text(card_of(adapter))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("pairs/pairs.json", {"version": 2, "corpus": None}, "upgrade Lanewright"),
        ("pairs/pairs.json", {"corpus": {}}, r"pairs\.json: this file is damaged .* `\$\.corpus\.path`"),
        ("pairs/pairs.json", {"settings": {"context_share": float("nan")}}, "is damaged .* finite"),
        ("voice/step-000002/training.json", {"base": {}}, "is damaged"),
        ("voice/step-000002/training.json", {"evaluations": []}, "lacks its losses"),
    ],
    ids=["newer", "corpus", "nan", "base", "losses"],
)
def test_a_record_that_is_newer_or_was_edited_gets_a_plain_message(file, change, message, tmp_path):
    copy = shutil.copytree(KEPT, tmp_path / "copy")
    (copy / file).write_text(json.dumps(stored(file) | change))

    with pytest.raises(LanewrightError, match=message):
        open_pairs(copy / "pairs")
        open_adapter(copy / "voice", Progress())
