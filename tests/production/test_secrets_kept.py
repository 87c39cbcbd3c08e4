"""The gateway's key stays out of other processes, and revisions outlive a change in what counts as a secret."""

from lanewright import redact
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch


def test_neither_a_twin_nor_a_production_command_inherits_the_gateways_key(bench, monkeypatch):
    monkeypatch.setenv("LANEWRIGHT_API_KEY", "the-gateways-own-key")
    note = 'echo "key: ${LANEWRIGHT_API_KEY:-none}" >> "$EVENTS"'
    lane = bench.scripted_lane(twin={"production": {"stop": f"{note}; exit 1", "start": note}})

    bench.run("canary", lane)

    assert bench.lines("events") == ["key: none"] * 2
    assert "LANEWRIGHT_API_KEY" not in prepare_launch(load_lane(bench.folder / lane), Progress()).command(1).env


def test_a_revision_that_was_masked_by_other_rules_is_still_the_same_lane(rig, monkeypatch):
    rig.lane(more="env: {TIKTOKEN_ENCODINGS_BASE: /models/encodings, DB_PWD: hunter2}\n")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(redact, "_is_secret", lambda name, _: name == "TIKTOKEN_ENCODINGS_BASE")
        rig.json("promote", rig.run("threads=2"))
    rig.serve()

    assert rig.json("drift")["lanes"][0]["differences"] == []
    rig.json("rollback", "chat")
    rig.json("promote", rig.run("threads=3"))

    assert "edit" not in [action for action, _, _ in rig.history()]
    assert "hunter2" not in rig.log() + str(rig.json("history", "chat"))
    assert "TIKTOKEN_ENCODINGS_BASE: /models/encodings, DB_PWD: hunter2" in (rig.folder / "chat.yaml").read_text()
