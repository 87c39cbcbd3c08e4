"""Logs, material, workloads, pasts, journals and archives."""

import bz2
import gzip
import json
import lzma
from itertools import repeat
from pathlib import Path

import lanewright.compare.report.findings  # noqa: F401 - so that no trial pays for importing it
from benchmarks.limits.capped import Trial, command, limit, nothing
from benchmarks.limits.inputs import DEEP, HUGE, each, filled, nested, paragraph, sentence, sparse, word, written
from lanewright.engines import logfile
from lanewright.journal import Archive, Journal, _log, _text
from lanewright.psyche.seed import read_seeds
from lanewright.workloads import files, json_stream
from lanewright.workloads.logs import source
from lanewright.workloads.material import read_material
from lanewright.workloads.replay import read_request_log

_BOOT = (Path(__file__).parents[2] / "tests/fixtures/llamacpp-9222-plain.log").read_text(
    encoding="ascii", errors="ignore"
)
_explain = command("explain in")


def _log_of(line):
    return written("in", lambda size: filled(size, each(line), _BOOT))


def _packed(compress):
    """An archive may be several, end to end."""
    return written("in", lambda size: compress(_BOOT.encode()) + compress(b"\n" * (16 << 20)) * (size >> 24))


def _lines(record):
    return written("in", lambda size: filled(size, each(lambda n: json.dumps(record(n)) + "\n")))


def _request(number):
    return {"messages": [{"role": "system", "content": paragraph(0)}, {"role": "user", "content": paragraph(number)}]}


def _traced(number):
    return {
        "timestamp": number,
        "input_length": 100_000,
        "output_length": 9,
        "hash_ids": [*range(number, number + 196)],
    }


def _epoch(number):
    return {"turns": [{"speaker": name, "text": paragraph(number)} for name in ("Narrator", "Ego", "Self")]}


def _material(_):
    read_material([Path("in")])


def _workload(_):
    read_request_log(Path("in"))


def _past(_):
    read_seeds(["./in"], ["Ada"])


def _append(turns):
    with Journal("Ego", 100_000_000, path="life") as journal:
        journal.append(turns)
    Journal(path="life", read_only=True).render()


def _live(epochs):
    with Journal("Ego", 4000, path="life") as journal:
        for number in range(epochs):
            journal.append([("World", sentence(number)), ("Ego", paragraph(number))])
            journal.dream(None, fallback=True)
    Journal(path="life", read_only=True).reminisce("who mended the gate?")


def _remember(entries):
    archive = Archive()
    for number in range(entries):
        archive.add(str(number), sentence(number), speaker="Ego", episode=number // 20)
    archive.search(sentence(1))


def _new_archive(_):
    Archive("archive").close()


def _long_line(size):
    _new_archive(size)
    sparse("archive", Path("archive").read_bytes())(size)


_prose = written("in", lambda size: filled(size, each(lambda n: f"{paragraph(n)}\n\n")))
_MIB = "a " * (_text.MAX_TEXT_BYTES // 2 - 1000)

TRIALS = [
    Trial("log/bytes", _log_of(lambda n: f"srv  log_server_r: done request {n}\n"), _explain, 32 << 20, grows=True),
    Trial("log/unlike-lines", _log_of(lambda n: f"W srv: {word(n)} failed\n"), _explain, 2 << 20, grows=True),
    Trial("log/long-line", sparse("in", _BOOT), _explain, logfile.MAX_LINE_BYTES, grows=True),
    Trial("log/sparse", sparse("in", _BOOT), _explain, HUGE, "1 GiB"),
    Trial("log/endless", nothing, command("explain /dev/zero"), says="1 GiB"),
    *(
        Trial(f"log/{kind.__name__}-bomb", _packed(kind.compress), _explain, 4 << 30, "200 times")
        for kind in (gzip, bz2, lzma)
    ),
    *limit("material/bytes", files.MAX_BYTES, _prose, _material, "64 MiB", grows=True),
    Trial("material/conversations", _lines(_request), _material, files.MAX_BYTES, grows=True),
    Trial("material/sparse", sparse("in", "Once"), _material, HUGE, "64 MiB"),
    Trial("workload/bytes", _lines(_request), _workload, 2 * source.MAX_BYTES),  # the rest is not read
    Trial("workload/tiny-requests", _lines(lambda _: {"prompt": "a"}), _workload, files.MAX_BYTES),
    Trial("workload/broken-lines", written("in", lambda n: '{"prompt": "a"}\n' + '{"a\n' * n), _workload, 1 << 20),
    Trial("workload/trace", _lines(_traced), _workload, 32 << 20),
    *limit(
        "workload/record",
        json_stream.MAX_RECORD_BYTES,
        written("in", lambda size: filled(size, repeat("a " * 1000), '{"prompt": "', '"}')),
        _workload,
        "64 MiB",
        grows=True,
    ),
    Trial(
        "workload/empty-lists",
        written("in", lambda size: filled(size, repeat("[]," * 1000), '{"prompt": "a", "b": [', "0]}")),
        _workload,
        files.MAX_BYTES,
        "opening brackets",
    ),
    *limit(
        "workload/depth",
        json_stream.MAX_DEPTH,
        written("in", lambda n: f'{{"prompt": "a", "b": {nested(n - 1)}}}'),
        _workload,
        "64 deep",
    ),
    Trial("workload/deep", written("in", nested), _workload, DEEP, "64 deep"),
    Trial("workload/endless", nothing, lambda _: read_request_log(Path("/dev/zero")), says="256 MiB"),
    *limit("past/bytes", files.MAX_BYTES, _lines(_epoch), _past, "64 MiB", grows=True),
    *limit("journal/text", _text.MAX_TEXT_BYTES, nothing, lambda n: _append([("Ego", "a" * n)]), "1048576", grows=True),
    *limit("journal/name", _text.MAX_NAME_BYTES, nothing, lambda n: _append([("a" * n, "Yes.")]), "256 bytes"),
    *limit("journal/record", _log.MAX_RECORD_BYTES >> 20, nothing, lambda n: _append([("Ego", _MIB)] * n), "16 MiB"),
    Trial("journal/epochs", nothing, _live, 2000, grows=True),
    Trial("archive/entries", nothing, _remember, 50_000, grows=True),
    Trial("archive/sparse", _long_line, _new_archive, HUGE, "16 MiB"),
]
