"""Promotion and rollback under a real `serve`, on a scripted engine."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from lanewright import paths
from lanewright.compare.run import Run
from lanewright.errors import LanewrightError
from lanewright.production.policy import check_verdict
from lanewright.servers.proofs import Proof
from lanewright.store.production import open_production
from tests.production.rig import everything_stored
from tests.support.workbench import named, wait_until, write_gguf


def threads_of(rig):
    return [line[line.index("--threads") + 1] for line in rig.engines()]


def test_a_lane_that_embeds_shows_the_health_that_its_run_did(rig):
    file = rig.bench.scripted_lane("embeds", knobs={"threads": 1})
    assert rig.bench.canary(file, "threads=2")["verdict"] == "pass"
    rig.serve(file)
    promoted = rig.json("promote", "last")

    assert (promoted["serving"], promoted["revision"]) == (True, 2)


def test_a_promotion_and_its_rollback_drop_nothing_and_leave_the_file_as_it_was(rig):
    file = rig.lane(aliases=["gpt-4o"], schedule="together")
    original = file.read_text()
    rig.serve()
    run = rig.run("threads=2", "max_context=512")

    with rig.load("chat", "gpt-4o") as streams:
        wait_until(lambda: streams)
        promoted = rig.json("promote", "last")
        assert (threads_of(rig), rig.ask("gpt-4o")) == (["2"], "t2")
        assert file.read_text() == original.replace(
            "1   # one is plenty\n", "2   # one is plenty\n    max_context: 512\n"
        )
        assert rig.json("drift")["verdict"] == "pass"
        assert rig.json("promote", run)["outcome"] == "unchanged"
        wait_until(lambda: streams[-1][1] == 2)
        back = rig.json("rollback", "chat", "--reason", "users complained")

    assert [promoted[key] for key in ("previous_revision", "revision", "run", "serving")] == [1, 2, run, True]
    assert "--quick" in promoted["warnings"][0]
    assert named(promoted["proofs"], "knob")["threads"]["evidence"].endswith("n_threads = 2")
    assert all(f" t{revision}" in text for _, revision, text in streams)
    assert (back["revision"], threads_of(rig), file.read_text()) == (1, ["1"], original)
    assert [entry for entry in rig.history() if entry[1] == "done"] == [
        ("declare", "done", 1),
        ("promote", "done", 2),
        ("rollback", "done", 1),
    ]
    shown = rig.call("history", "chat")[1]
    assert f"threads 1 → 2, max_context unset → 512; run {run}" in shown
    assert "reason: users complained" in shown
    assert "none came before it" in rig.refused("rollback", "chat")
    assert rig.json("rollback", "chat", "--to", 2)["revision"] == 2
    with sqlite3.connect(paths.home() / "runs.sqlite") as database, pytest.raises(sqlite3.Error, match="append only"):
        database.execute("DELETE FROM history")


def test_the_old_engine_finishes_its_stream_and_a_second_change_must_wait(rig):
    rig.lane(schedule="together")
    rig.serve()
    first, second = rig.run("threads=2"), rig.run("threads=3")
    stream = rig.hold()

    promoting = rig.bench.start("promote", first)
    wait_until(lambda: rig.ask() == "t2")
    assert sorted(threads_of(rig)) == ["1", "2"]
    assert "another command is changing chat" in rig.refused("promote", second)
    assert "another command is changing chat" in rig.refused("rollback", "chat")
    assert rig.release(stream)

    assert promoting.communicate()[0].startswith("PASS  chat: revision 1 → 2, threads 1 → 2")
    assert threads_of(rig) == ["2"]
    assert "production is not the baseline" in rig.refused("promote", second)
    assert rig.json("promote", second, "--override", "measured elsewhere")["reason"] == "measured elsewhere"
    assert rig.json("history", "chat")["history"][-1]["reason"] == "measured elsewhere"


@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_a_new_engine_that_falls_short_leaves_the_old_one_serving(rig, schedule):
    file = rig.lane(schedule=schedule)
    original = file.read_text()
    rig.serve()
    run = rig.run("threads=2")
    causes = {"crashes": "tensor table", "one-thread": "threads is overridden"}
    causes |= {"mute": "no text", "cold": "not found in its cache"} if schedule == "together" else {}

    with rig.load("chat") as streams:
        for fault, cause in causes.items():
            rig.faults(f"{fault}@2")
            result = rig.json("promote", run, code=1)
            assert cause in result["cause"]
            assert (result["revision"], result["serving"], threads_of(rig)) == (1, True, ["1"])

    assert {revision for _, revision, _ in streams} == {1}
    assert (file.read_text(), rig.history()[-1]) == (original, ("promote", "failed", 1))


def test_requests_wait_in_a_bounded_queue_where_both_revisions_do_not_fit(rig):
    rig.lane(queue_size=2, schedule="together")
    rig.serve()
    rig.faults("needs-room@2 dawdles@2")
    promoting = rig.bench.start("promote", rig.run("threads=2"))

    wait_until(lambda: "chat 2 up" in rig.events())
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(rig.ask) for _ in range(2)]
        wait_until(lambda: rig.status()["requests_waiting"] == 2)
        status, refusal = rig.request("/v1/completions", {"model": "chat", "prompt": "Hello"})
        rig.faults("")
    said = promoting.communicate()[1]

    assert promoting.returncode == 0, said
    assert "no request was tried at the full context" in " ".join(said.split())
    assert (status, refusal["error"]["code"]) == (429, "queue_full")
    assert [each.result() for each in waiting] == ["t2", "t2"]
    assert rig.events() == ["chat 1 up", "chat 1 down", "chat 2 up"]


def test_secrets_reach_the_engine_across_a_promotion_and_never_the_store(rig, monkeypatch):
    monkeypatch.setenv("SHARED", "from-the-environment")
    monkeypatch.setenv("LANEWRIGHT_API_KEY", "the-gateways-own-key")
    more = "args: [--api-key, opensesame-12345]\nenv:\n    MY_TOKEN: hunter2hunter2\n    OTHER_TOKEN: ${SHARED}\n"
    file = rig.lane(more=more)
    rig.serve()
    key = {"Authorization": "Bearer the-gateways-own-key"}

    rig.json("promote", rig.run("args=--api-key opensesame-12345 --threads 2", "threads="))
    assert rig.ask(headers=key) == "t2"
    assert rig.request("/v1/completions", {"model": "chat", "prompt": "my private prompt"}, key)[0] == 200
    [engine] = [process for process in rig.bench.survivors() if "--model" in process.info["cmdline"]]
    environment = engine.info["environ"]
    assert (environment["MY_TOKEN"], environment["OTHER_TOKEN"]) == ("hunter2hunter2", "from-the-environment")
    assert "LANEWRIGHT_API_KEY" not in environment
    assert "args: [--api-key, opensesame-12345, --threads, 2]" in file.read_text()
    assert "changes the secret" in rig.refused("promote", rig.run("env.MY_TOKEN=another-secret-1"))
    assert "no lane file has it" in rig.refused("promote", rig.run("env.NEW_TOKEN=another-secret-2"))
    rig.json("rollback", "chat")
    assert rig.request("/v1/completions", {"model": "chat", "prompt": "fatal private prompt"}, key)[0] == 502
    wait_until(lambda: rig.status()["restarts"])
    log = Path(re.search(r"line \d+ of (\S+engine.log)", rig.json("history", "chat")["history"][-1]["cause"])[1])
    rig.end()
    log.write_text(log.read_text().replace("fatal private prompt", "what only the engine's own log holds"))

    assert more in file.read_text()
    kept = everything_stored() + rig.log().encode()
    assert b"started with" in kept
    for secret in ("opensesame", "hunter2", "from-the-environment", "gateways-own", "another-secret", "private prompt"):
        assert secret.encode() not in kept


@pytest.mark.parametrize("secret", ["args: [--api-key, opensesame-12345]\n", "env: {HF_TOKEN: hunter2hunter2}\n"])
def test_no_change_deletes_a_secret_from_the_lane_file(rig, secret):
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))
    plain = file.read_text()
    file.write_text(plain + secret)
    rig.json("promote", rig.run("threads=3"))
    held = file.read_text()

    assert "would delete the secret" in rig.refused("rollback", "chat", "--to", 2)
    assert "would delete the secret" in rig.refused("promote", rig.run("args=", "env.HF_TOKEN="))
    assert file.read_text() == held
    file.write_text(held.replace(secret, ""))
    rig.json("rollback", "chat", "--to", 2)
    assert file.read_text() == plain


def test_a_secret_that_is_pasted_into_a_reason_is_not_kept(rig):
    rig.lane()
    reason = "works with HF_TOKEN=hf_abcdefghij0123456789"

    assert rig.json("park", rig.run("threads=3"), "--reason", reason)["reason"] == "works with HF_TOKEN=***"
    assert rig.json("promote", rig.run("threads=2"), "--override", reason)["reason"] == "works with HF_TOKEN=***"
    assert b"hf_abc" not in everything_stored()


def test_an_entry_that_is_written_during_a_change_does_not_undo_it(rig):
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))

    with open_production(paths.home()) as emitting, open_production(paths.home()) as serving:

        def just_before(statement):
            if statement.startswith("INSERT") and serving.current("chat").number == 2:
                serving.commit("chat", file, "rollback", {}, 1)

        emitting._db.set_trace_callback(just_before)
        emitting.append("chat", "emit", "done", {})

    assert rig.history()[-2:] == [("rollback", "done", 1), ("emit", "done", 1)]


def test_with_no_serve_the_file_and_history_change_and_the_next_serve_runs_it(rig):
    file = rig.lane()

    result = rig.json("promote", rig.run("threads=2"))

    assert (result["revision"], result["serving"], rig.events()) == (2, False, [])
    assert "threads: 2   # one is plenty" in file.read_text()
    rig.serve()
    assert (rig.ask(), rig.history()) == ("t2", [("declare", "done", 1), ("promote", "done", 2)])


@pytest.mark.parametrize(
    ("verdict", "words", "message"),
    [
        ("fail", [], "did not pass: its verdict is fail (turn)"),
        ("inconclusive", [], "its verdict is inconclusive"),
        ("fail", ["--override", " "], "an override needs a reason"),
        (None, ["--override", "please"], "reached no verdict"),
    ],
)
def test_a_run_that_did_not_pass_is_refused(rig, verdict, words, message):
    original = rig.lane().read_text()

    assert message in rig.refused("promote", rig.run("threads=2", verdict=verdict), *words)
    assert (rig.folder / "chat.yaml").read_text() == original
    assert rig.json("status")["lanes"] == []


def test_an_interrupted_run_is_promoted_only_with_an_override_and_a_running_one_never(rig):
    file = rig.lane()
    run = rig.run("threads=2", verdict=None)

    with pytest.raises(LanewrightError, match="still running; wait until"):
        check_verdict(Run(id=run, proofs=[Proof("threads", 2, "", 2, "proven", "")]), "no time")
    with closing(sqlite3.connect(paths.home() / "runs.sqlite")) as database, database:
        database.execute("UPDATE runs SET state = 'interrupted'")
    assert "it was interrupted; canary it again, or go ahead with --override" in rig.refused("promote", run)
    result = rig.json("promote", run, "--override", "no time")

    assert "was interrupted; it had judged health pass" in result["warnings"][0]
    assert (result["outcome"], "threads: 2" in file.read_text()) == ("done", True)
    assert rig.call("rollback", "chat")[1].startswith("RECORDED  chat: revision 2 → 1")


def test_files_that_were_replaced_stop_a_promotion_and_a_rollback(rig):
    rig.lane()
    first, second = rig.folder / "model.gguf", write_gguf(rig.folder / "second.gguf", 4096)
    run = rig.run("model=second.gguf")

    write_gguf(first, 1024)
    assert "production is not the baseline" in rig.refused("promote", run)
    write_gguf(first)
    write_gguf(second, 1024)
    assert "what would start is not what run" in rig.refused("promote", run)
    write_gguf(second, 4096)
    rig.json("promote", run)

    write_gguf(first, 1024)
    assert "what it ran has been replaced: model sha256:" in rig.refused("rollback", "chat")
    first.unlink()
    assert "cannot come back: there is no model" in rig.refused("rollback", "chat")
    write_gguf(first)
    (rig.folder / "server").rename(rig.folder / "moved")
    assert "cannot come back: there is no executable" in rig.refused("rollback", "chat")
    assert rig.history()[-1] == ("promote", "done", 2)


def test_edits_since_the_run_are_kept_and_never_overwritten(rig):
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))
    run = rig.run("threads=3")

    file.write_text(file.read_text().replace("threads: 2", "threads: 7"))
    assert "chat.yaml:7: knobs.threads has been edited to 7" in rig.refused("promote", run)
    file.write_text(file.read_text().replace("threads: 7", "threads: 2") + "args: [--mlock]  # mine\n")
    rig.json("promote", run)

    assert file.read_text().endswith("threads: 3   # one is plenty\nargs: [--mlock]  # mine\n")


def test_a_candidate_file_elsewhere_keeps_its_paths_and_its_variables(rig, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    file = rig.lane()
    (rig.folder / "next").mkdir()
    write_gguf(rig.folder / "next" / "model.gguf", 4096)
    other = rig.folder / "next" / "chat.yaml"
    other.write_text(file.read_text().replace("./server", "../server") + "env: {WHERE: '${REGION}', PRICE: $$5}\n")

    rig.json("promote", rig.run(candidate=other))

    assert "model: next/model.gguf\n" in file.read_text()
    assert file.read_text().endswith('env:\n    WHERE: "${REGION}"\n    PRICE: "$$5"\n')
