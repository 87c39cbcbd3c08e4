import bz2
import gzip
import io
import lzma

import pytest

from lanewright.engines.logfile import read_lines, unwrapped
from lanewright.errors import LanewrightError

LINE = "0.00.001.002 E llama_init: it failed"


def lines_in(content):
    return [line.rstrip() for line in read_lines(io.BytesIO(content), "x.log")]


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_a_rotated_log_is_unpacked_or_called_damaged(packer):
    packed = packer.compress(f"{LINE}\n".encode() * 2)

    assert lines_in(packed) == [LINE, LINE]
    for damaged in (packed[:-9], packed[:12] + bytes(40)):
        with pytest.raises(LanewrightError, match="cut short or damaged"):
            lines_in(damaged)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    assert lines_in(f"{LINE}\r\n".encode(encoding)) == [LINE]


@pytest.mark.parametrize(
    "start", [b"\x81\n", b"\x1b[0m\x01\n", bytes(9000) + b"\n", b"a" + "”好".encode() * 900 + b"\n"], ids=len
)
def test_damage_at_the_start_of_a_log_spoils_no_later_line(start):
    assert lines_in(start + f"{LINE} → █\n".encode())[-1] == f"{LINE} → █"


def test_an_archive_that_explodes_and_a_line_that_never_ends_are_refused(monkeypatch):
    with pytest.raises(LanewrightError, match=r"x\.log: this archive expands more than 200 times"):
        lines_in(gzip.compress(b"a" * (5 << 20)))
    monkeypatch.setattr("lanewright.engines.logfile.MAX_LINE_BYTES", 1000)
    with pytest.raises(LanewrightError, match="a line is longer than"):
        lines_in(b"a" * 20_000)


def test_an_archive_that_cannot_be_opened_is_named():
    with pytest.raises(LanewrightError, match="zstdcat"):
        lines_in(b"\x28\xb5\x2f\xfd" + bytes(range(99)))


def test_a_long_progress_bar_at_the_start_hides_no_later_line():
    assert lines_in(b"\rdownloading 1%" * 400 + f"\n{LINE}\n".encode() * 999).count(LINE) == 999


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "Fri 2026-01-02 03:04:05 UTC box llm.service[812]: ",
        "1767323045.123456 box llama-server[812]: ",
        "Jan 02 03:04:05 ",
        "[2026-01-02 03:04:05] ",
        "stack_llm.1.x7f2@box    | ",
        "[llm]   | ",
        "0|llm  | ",
        "llm-1  | [ 8081] ",
    ],
)
def test_what_a_supervisor_puts_before_a_line_is_taken_off(prefix):
    assert unwrapped(prefix + LINE) == LINE
