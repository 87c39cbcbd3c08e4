"""From a renamed corpus to pairs, with a scripted model that writes the beats."""

import json
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import Chapter, count_words
from lanewright.voice.pairs import beats
from lanewright.voice.pairs.folder import Pairs, PairSettings, TrainingPair, open_pairs, write_pairs
from lanewright.voice.pairs.make import make_pairs, require_clean
from lanewright.voice.pairs.passages import passages_of
from lanewright.voice.train import run as training
from tests.production.conftest import rig as rig
from tests.support.authors import write_book
from tests.voice.corpus.books import chapters
from tests.voice.rename.cast import Renamed, story


@pytest.fixture
def pairs(rig):
    """The words of the command, up to who writes the beats."""
    book = write_book(rig.folder / "book.txt")
    rig.json("corpus", "build", book, "--out", rig.folder / "corpus", "--hold-out", 0.25)
    rig.json("adapter", "rename", rig.folder / "corpus", "--out", rig.folder / "renamed")
    return [
        "adapter",
        "pairs",
        rig.folder / "renamed",
        "--out",
        rig.folder / "pairs",
        "--min-words",
        20,
        "--max-words",
        80,
    ]


def faithful(passage, _):
    return f"They speak of {max(passage.replace('—', ' ').split(), key=len).strip('.,;:').lower()}. And more."


@contextmanager
def model(write):
    """`write` gets the passage and the temperature. Yields the URL, and the passages asked about."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            text = "Hello"
            if "messages" in body:
                asked.append(body["messages"][-1]["content"].split("\n")[1])
                text = write(asked[-1], body["temperature"])
            self.send_response(200 if text else 500)
            self.end_headers()
            self.wfile.write(
                json.dumps({"data": [{"id": "scribe"}], "choices": [{"message": {"content": text}}]}).encode()
            )

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def test_beats_are_model_labelled_and_a_name_put_back_is_caught(rig, pairs):
    def knowing(passage, temperature):
        return f"Tarrant {faithful(passage, 0)}" if temperature < 0.5 else faithful(passage, 0)

    with model(knowing) as (url, _):
        made = rig.json(*pairs, "--url", url, "--held-out-examples", 5, "--concurrency", 4)

    found = open_pairs(rig.folder / "pairs")
    assert (made["examples"], made["prompts"], made["held_out_passages"]) == (48, 5, 16)
    assert (made["labelled_by"]["label"], made["labelled_by"]["model"]) == ("model-labelled", "scribe")
    assert made["rejected"] == {"source name": 53}
    assert {pair.label for pair in (*found.train, *found.prompts)} == {"model-labelled"}
    assert all(pair.beat.count(".") == 1 and "Tarrant" not in pair.prompt for pair in found.train)
    assert not {pair.chapter for pair in found.train} & {pair.chapter for pair in found.held_out}
    assert 0 < made["with_context"] < 48
    texts = {(pair.chapter, pair.number): pair.text for pair in found.train}
    for pair in (pair for pair in found.train if pair.context):
        assert pair.context.endswith(texts[pair.chapter, pair.number - 1]) and pair.context in pair.prompt


def test_an_interrupted_command_goes_on_and_ends_as_an_unbroken_one(rig, pairs):
    with model(lambda *words: len(asked) <= 20 and faithful(*words)) as (url, asked):
        assert "answered 500" in rig.refused(*pairs, "--url", url, "--examples", 12)
    with (rig.folder / "pairs" / "replies.jsonl").open("a") as replies:
        replies.write('\n{"cut')
    with model(faithful) as (url, asked):
        resumed = rig.json(*pairs, "--url", url, "--examples", 12)
        assert len(asked) == 16 + 12 - 20
        whole = rig.json(*pairs, "--url", url, "--examples", 12, "--concurrency", 5, "--out", rig.folder / "whole")

    assert resumed["digest"] == whole["digest"]


def test_bad_input_gets_a_plain_message(rig, pairs):
    with model(lambda passage, _: passage) as (url, _):
        assert "no usable beat for 30 passages in a row (mostly: copied)" in rig.refused(*pairs, "--url", url)
    assert "one of --lane, --url and --raw" in rig.refused(*pairs)
    assert "the corpus is too small" in rig.refused(*pairs, "--raw", "--min-words", 400, "--max-words", 900)
    assert "holds something else" in rig.refused(*pairs, "--raw", "--out", rig.folder / "corpus")
    assert "rename" in rig.refused(*pairs[:2], rig.folder / "corpus", *pairs[3:], "--raw")


def test_a_word_that_is_a_name_in_another_work_may_stand_in_a_passage_but_not_in_a_beat(tmp_path):
    line = "They called that season the Long, for it was long, and long."
    other = "\n\n".join(f"{chapters([f'Chapter {at}'], at)}\n{line}" for at in range(1, 9))
    renamed = Renamed(tmp_path, story(), other)

    made = make_pairs(
        renamed.out, tmp_path / "pairs", None, PairSettings(raw=True, min_words=10, max_words=20), 1, Progress()
    )

    pair = next(pair for pair in made.train if line in pair.text)
    require_clean(made, None)
    with pytest.raises(LanewrightError, match="survive in the pairs: Long"):
        require_clean(replace(made, train=[replace(pair, beat=line)]), None)


def test_training_is_blocked_by_a_leak_a_changed_file_or_a_missing_extra(rig, pairs, monkeypatch):
    made = rig.json(*pairs, "--raw")
    train = ["adapter", "train", rig.folder / "pairs", "--base", "a/b", "--out", rig.folder / "voice"]
    found = open_pairs(rig.folder / "pairs")
    assert (made["labelled_by"], {pair.beat for pair in found.train}) == (None, {None})
    assert all(pair.prompt == f"{pair.context}\n\n" for pair in found.prompts)

    monkeypatch.setattr(training, "find_spec", lambda name: None)
    assert "needs the train extra, and lacks torch, transformers, peft; run `pip install '.[train]'`" in rig.refused(
        *train
    )
    (rig.folder / "renamed").rename(rig.folder / "moved")
    assert "name the renamed corpus with --corpus" in rig.refused(*train)
    leaking = [*found.train, TrainingPair("book", 1, 1, 99, "The wind fell.", beat="They wait for Quillon.")]
    write_pairs(Pairs(found.path, found.manifest, leaking, found.held_out))
    assert "Quillon" in rig.refused(*train, "--corpus", rig.folder / "moved")
    (rig.folder / "pairs" / "train.jsonl").write_text("")
    assert "train.jsonl is missing or has changed" in rig.refused(*train)
    (rig.folder / "pairs" / "pairs.json").write_text('{"version": 2}')
    assert "upgrade Lanewright" in rig.refused(*train)


@pytest.mark.parametrize(
    "reply",
    [
        "Mr. Vane leaves at dawn. He is sad.",
        '"Mr. Vane leaves at dawn."',
        "<think>Well.\nSo.</think>\n\nMr. Vane leaves at dawn.",
        "Here is the sentence:\n\n- Mr. Vane leaves at dawn.\nAnything else?",
        "**Beat:** Mr. Vane leaves at dawn.",
    ],
)
def test_a_reply_is_cut_to_its_one_sentence(reply):
    assert beats.first_sentence(reply) == "Mr. Vane leaves at dawn."


WORDS = st.lists(
    st.sampled_from(["Wind", "fell", "off.", "Mr.", '"Go!"', "a—b", "line\nnext"]), min_size=1, max_size=70
)


@settings(max_examples=60)
@given(st.lists(WORDS.map(" ".join), min_size=1, max_size=8))
def test_passages_keep_the_chapters_words_in_order_and_within_their_sizes(paragraphs):
    chapter = Chapter("w", 1, 1, False, "", tuple(paragraphs))

    assert " ".join(pair.text for pair in passages_of(chapter, 1, 20)).split() == chapter.text.split()
    for pair in passages_of(chapter, 10, 20):
        assert 10 <= count_words(pair.text) <= 20 and count_words(pair.context) <= 20
        assert " ".join(f"{pair.context} {pair.text}".split()) in " ".join(chapter.text.split())
