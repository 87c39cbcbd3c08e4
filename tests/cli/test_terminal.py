"""What a pipe, a narrow terminal, NO_COLOR and a shell get."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.cli.output import showing_progress
from lanewright.cli.text import folded

COMMAND = Path(sys.executable).with_name("lanewright")


def on_terminal(bench, *words, columns=80, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    kept = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "NO_COLOR")}
    env = kept | {"TERM": "xterm"} | env
    with subprocess.Popen([COMMAND, *words], cwd=bench.folder, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
            while piece := screen.read(4096):
                shown += piece
    return shown.decode().replace("\r\n", "\n")


@pytest.fixture
def crash(bench):
    (bench.folder / "crash.log").write_text(
        "llama_init_from_model: V cache quantization requires flash_attn\nmain: exiting due to model loading error\n"
    )
    return "explain", "crash.log"


def test_colour_is_for_a_terminal_that_wants_it(bench, crash):
    assert "\x1b[31m" in on_terminal(bench, *crash)
    assert not re.search(r"\x1b\[[\d;]*m", on_terminal(bench, *crash, NO_COLOR="1"))
    assert "\x1b" not in on_terminal(bench, *crash, TERM="dumb")
    piped = bench.run(*crash)
    assert piped.stdout.startswith("FAIL") and "\x1b" not in piped.stdout + piped.stderr


def test_a_narrow_terminal_gets_every_word_in_rows_that_fit(bench, crash):
    shown = on_terminal(bench, *crash, columns=44, TERM="dumb")

    assert max(map(len, shown.splitlines())) <= 44
    assert shown.split() == bench.run(*crash).stdout.split()
    assert max(map(len, bench.run(*crash, env=os.environ | {"COLUMNS": "44"}).stdout.splitlines())) > 44


def test_a_folded_row_goes_on_under_its_column():
    line = "  max_context  overridden  asked 16384, engine gave 8192, which is `lanewright runs last` to see"

    assert folded(line, 70) == [
        "  max_context  overridden  asked 16384, engine gave 8192, which is",
        "                           `lanewright runs last` to see",
    ]


def test_a_wide_letter_takes_two_columns():
    assert folded("模型 模型 模型", 10) == ["模型 模型", "    模型"]


def test_the_progress_row_fits_the_terminal_and_shows_markup_as_text(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "11")

    with showing_progress() as progress:
        progress.step("[red] 模型模型")

    assert capsys.readouterr().err == "\r\x1b[K[red] 模型\r\r\x1b[K"


def test_force_color_gives_a_pipe_colour(bench, crash):
    assert "\x1b[31m" in bench.run(*crash, env=os.environ | {"FORCE_COLOR": "1", "TERM": "dumb"}).stdout


@given(st.text("ab `", max_size=200), st.integers(1, 100))
def test_folding_loses_no_word(line, width):
    assert " ".join(folded(line, width)).split() == line.split()


@pytest.mark.parametrize("connect", [os.pipe, pty.openpty])
def test_a_reader_that_has_gone_leaves_the_exit_code_alone(connect):
    reading, writing = connect()
    os.close(reading)
    done = subprocess.run([COMMAND, "runs"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)

    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [(["canery"], "did you mean 'canary'?"), (["runs", "--limit", "0"], "see `lanewright runs --help`")],
)
def test_a_mistyped_command_is_an_error_like_any_other(bench, words, remedy):
    done = bench.run(*words, "--json")

    assert done.returncode == 2
    assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1
    assert json.loads(done.stdout)["error"]["remedy"] == remedy


def test_bash_completes_commands_flags_and_knobs():
    script = f"""
        eval "$(_LANEWRIGHT_COMPLETE=source_bash {COMMAND})"
        for typed in "rollb" "canary chat.yaml --cand" "canary chat.yaml --set kv_cache_dt" "report la"; do
            COMP_WORDS=(lanewright $typed); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _lanewright_completion {COMMAND}; echo "${{COMPREPLY[@]}}"
        done
    """
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)

    assert done.stdout.splitlines() == ["rollback", "--candidate", "kv_cache_dtype=", "last"]


def test_the_version_is_the_packages(bench):
    from importlib.metadata import version

    assert bench.run("--version").stdout == f"lanewright {version('lanewright')}\n"


def test_help_shows_names_as_they_are_typed(bench):
    shown = bench.run("adapter", "gate", "-h").stdout

    assert shown.startswith("Usage: lanewright adapter gate ADAPTER... --lane LANE.yaml [OPTIONS]\n")
    assert "[default: 200]" in shown and not re.search("[<{]", shown)


def test_explain_reads_a_pipe_and_does_not_wait_on_a_keyboard(bench, crash):
    ours, theirs = pty.openpty()
    with (bench.folder / "crash.log").open() as log:
        piped, typed = bench.run("explain", stdin=log), bench.run("explain", stdin=theirs)
    os.close(ours), os.close(theirs)

    assert piped.stdout.startswith("FAIL  standard input")
    assert (typed.returncode, "name its file" in typed.stderr) == (2, True)


def test_knobs_lists_an_engines_own(bench):
    listed = bench.json("knobs", "vLLM")["knobs"]

    assert {row["engine"] for row in listed} == {"vllm"}
    assert "fp8" in next(row["values"] for row in listed if row["knob"] == "kv_cache_dtype")
    assert "give llama.cpp, vllm, " in bench.run("knobs", "tgi").stderr
