"""The `psyche` commands, called in this process, and what they stored."""

import json

import pytest
from typer.testing import CliRunner

from lanewright.cli.psyche import app
from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.psyche import runs
from lanewright.psyche.life import journal_folder
from lanewright.psyche.record import open_record

VOICES = ["Shadow", "Ego", "Anima", "Persona", "Self"]
SMALL = {"order": ["Ego", "Persona"], "reply_tokens": 20}


def events(kind="epoch", life=None, run="last"):
    with open_record(runs.find(run)) as record:
        return [event for event in record.events(life) if event["kind"] == kind]


def journal(life, mind, run="last"):
    return Journal(path=journal_folder(runs.find(run), life, mind), read_only=True)


def said(event, voice):
    return next(turn["text"] for turn in event["turns"] if turn["speaker"] == voice)


def inject(text=None, preset=None, life=None):
    with open_record(runs.find("last")) as record:
        record.inject(text, preset, life)


class House:
    def __init__(self, stage, folder):
        self.stage, self.folder = stage, folder

    def call(self, *words):
        return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)

    def json(self, *words):
        return json.loads(self.call(*words, "--json").stdout)

    def refused(self, *words):
        with pytest.raises(LanewrightError) as error:
            self.call(*words)
        return str(error.value)

    def cast(self, **settings):
        """Options for a small cast on the stage."""
        (self.folder / "cast.yaml").write_text(json.dumps(SMALL | settings))
        return "--url", self.stage.url, "--cast", str(self.folder / "cast.yaml")

    def live(self, epochs, *options, **settings):
        return self.json("run", "--epochs", epochs, *self.cast(**settings), *options)

    def past(self, file, secret, epochs=12):
        """A life whose first event is the secret. At a budget of 500, it is over its dream threshold."""
        scenes = [secret, *(f"Cart number {number} rolls along the road to market." for number in range(1, epochs))]
        lines = [
            {"turns": [{"speaker": "Narrator", "text": scene}, {"speaker": "Ego", "text": "I watch it go by. " * 4}]}
            for scene in scenes
        ]
        (self.folder / file).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return self.folder / file
