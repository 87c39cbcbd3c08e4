import gzip
import json
import resource
import sqlite3
import subprocess
import sys

import pytest

from tests.support.workbench import SMALL_MODEL, write_script


def test_the_verdict_leads_and_quotes_its_evidence(bench):
    done = bench.run("canary", bench.scripted_lane("one-thread", knobs={"threads": 1}), "--set", "threads=4")

    assert done.returncode == 1
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[:5]] == [
        "FAIL chat: threads 1 → 4",
        "The engine did not apply threads as asked.",
        "",
        "took effect no threads is overridden: asked 4, engine gave 1",
        "log line 2: system_info: n_threads = 1",
    ]
    assert bench.run("runs").stdout.startswith("FAIL  2")
    assert "emitted: --threads 4" in bench.run("runs", "last").stdout


def test_render_starts_and_downloads_nothing(bench):
    write_script(bench.folder / "server", "touch started")
    lane = bench.lane(engine="llama.cpp", model=SMALL_MODEL, build={"executable": "./server"}, env={"A": "b c"})

    shown = bench.json("render", lane, "--set", "max_context=512")

    assert shown["argv"][:3] == [str(bench.folder / "server"), "--model", SMALL_MODEL]
    assert shown["env"] == {"A": "b c"}
    assert "A='b c' " in bench.run("render", lane).stdout
    assert sorted(path.name for path in bench.folder.iterdir()) == ["bin", "lane.yaml", "server"]


def test_secrets_reach_neither_the_store_nor_the_screen(bench, monkeypatch):
    secrets = ["correct-horse", "hunter22", "sk-abc123def456", "from-my-shell", "on-the-line", "changed-one"]
    monkeypatch.setenv("OUTER", secrets[3])
    env = {"MY_TOKEN": secrets[0], "MY_URL": f"http://me:{secrets[1]}@db", "MY_X": secrets[2], "MY_KEY": "${OUTER}"}
    lane = bench.scripted_lane(env=env, args=["--api-key", secrets[4]])

    shown = [bench.run("canary", lane, "--set", f"env.MY_TOKEN={secrets[5]}"), bench.run("render", lane)]
    shown += [bench.run("runs", "last", "--json", "--samples", "--log", "candidate"), bench.run("runs", "last")]

    assert shown[0].returncode == 0, "the twin must get, and be asked with, the real key"
    assert "'MY_TOKEN': '***'" in shown[2].stdout
    database = sqlite3.connect(bench.folder / "home" / "runs.sqlite")
    everything = [gzip.decompress(log).decode() for (log,) in database.execute("SELECT gzip FROM logs")]
    database.close()
    everything += [done.stdout + done.stderr for done in shown]
    stored = [path for folder in ("home", "cache") for path in (bench.folder / folder).rglob("*") if path.is_file()]
    everything += [path.read_bytes().decode(errors="replace") for path in stored]
    assert [secret for secret in secrets if any(secret in text for text in everything)] == []


def test_an_engines_text_is_shown_as_text(bench):
    lane = bench.scripted_lane()
    write_script(bench.folder / "rude", r"printf 'error: [bold]x[/nope] \033]0;title\007\033[31m\n'; exit 1")
    done = bench.run("canary", lane, "--set", "build.executable=./rude")

    assert "[bold]x[/nope]" in done.stdout
    assert "\x1b" not in done.stdout + bench.run("runs", "last", "--log", "candidate").stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("model=gone.gguf", "--set model: there is no model at"),
        ("model=lane.yaml", "is not a GGUF file"),
        ("build.executable=./gone", "there is no executable"),
        ("projector=gone.gguf", "--set projector: there is no"),
        ("flash_attention=true", "knob flash_attention needs --flash-attn"),
        ("threads=many", "--set threads: threads cannot be 'many'"),
    ],
)
def test_bad_input_is_refused_before_anything_boots(bench, change, words):
    done = bench.run("canary", bench.scripted_lane(), "--set", change, "--json")

    assert done.returncode == 2
    assert words in done.stderr
    assert json.loads(done.stdout)["error"]["remedy"]
    assert bench.lines("events") == []


@pytest.mark.parametrize(
    ("twin", "change", "words"),
    [
        ({}, "speculative_tokens=5", "does nothing while speculation is none"),
        ({}, "env.OMP_NUM_THREADS=1", "does not pass OMP_NUM_THREADS on"),
        ({"device": 1}, "threads=1", "does not pass twin.device on"),
    ],
)
def test_a_setting_that_would_not_reach_the_engine_is_refused(bench, twin, change, words):
    build = {"launcher": {"start": "sh -c './docker run -p {port}:8080 image {args}'", "stop": "true"}}
    lane = bench.scripted_lane(build=build, knobs={"speculation": "none"}, twin=twin)
    done = bench.run("canary", lane, "--set", change)

    assert done.returncode == 2
    assert words in done.stderr


def test_a_full_disk_is_a_plain_error(bench):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    done = bench.run("canary", bench.scripted_lane(), preexec_fn=small_files)

    assert done.returncode == 2
    assert "space" in done.stderr
    assert bench.json("runs", "last")["state"] in ("error", "interrupted")


def test_an_unknown_run_is_a_plain_error(bench):
    done = bench.run("runs", "nonesuch")

    assert (done.returncode, done.stdout) == (2, "")
    assert "no run matches 'nonesuch'" in done.stderr
    assert bench.json("runs") == {"runs": []}


def test_help_imports_nothing_heavy():
    code = "import sys, lanewright.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {"numpy", "aiohttp", "pydantic", "huggingface_hub", "rattler"}.isdisjoint(loaded)
