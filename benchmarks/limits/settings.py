"""Lane files, imports, casts, keys, manifests and the command line's numbers."""

from pathlib import Path

import lanewright.importers.lane
import lanewright.operator.manifests  # the commands' own imports, so that no trial pays for them
import lanewright.servers.launch.prepare  # noqa: F401
from benchmarks.limits.capped import Trial, command, limit, nothing
from benchmarks.limits.inputs import ALIAS_BOMB, DEEP, HUGE, each, filled, nested, sparse, word, written
from lanewright.config import document
from lanewright.engines.registry import ENGINES
from lanewright.importers import shell
from lanewright.production.emit import deployment
from lanewright.production.key_file import read_keys
from lanewright.psyche import cast

LANE = "name: chat\nengine: llama.cpp\nmodel: a/b\n"
_SERVER = "llama-server -hf a/b\n"
_COMPOSE = "services:\n  chat:\n    image: vllm/vllm-openai:v0.10.0\n    command: --model a/b\n"
_render, _import = command("render in"), command("import in")
_manifests = command("kube manifests in --image a/b")


def _file(name, content, use, says, size=0):
    return Trial(name, written("in", content), use, size, says)


def _lane(size):
    return filled(size, each(lambda n: f"  VARIABLE_{n}: the value of this one\n"), f"{LANE}env:\n")


def _args(count):
    return f"{LANE}args: [{','.join('a' * count)}]"


def _voices(count):
    return "voices:\n" + "".join(f"  {word(n)}: {{role: Listen.}}\n" for n in range(count - 5))


def _cast(_):
    cast.read_cast(Path("in"))


def _keys(_):
    read_keys(Path("in"))


TRIALS = [
    *limit("lane/bytes", document.MAX_BYTES, written("in", _lane), _render, "128 KiB", grows=True),
    *limit("lane/values", document.MAX_VALUES, written("in", lambda n: _args(n - 5)), _render, "10,000", grows=True),
    _file("lane/all-values", _args, _render, "10,000", document.MAX_BYTES // 2 - 50),
    _file("lane/alias-bomb", lambda _: f"{LANE}args: {ALIAS_BOMB}", _render, "10,000"),
    _file("lane/deep", lambda n: f"{LANE}args: {nested(n)}", _render, "20 deep", DEEP),
    Trial("lane/sparse", sparse("in", LANE), _render, HUGE, "128 KiB"),
    Trial("lane/endless", nothing, command("render /dev/zero"), says="128 KiB"),
    *limit(
        "import/depth",
        document.MAX_DEPTH,
        written("in", lambda n: f"{_COMPOSE}x-more: {nested(n - 1)}"),
        _import,
        "20 deep",
    ),
    *limit(
        "import/commands",
        shell.MAX_COMMANDS,
        written("in", lambda n: "".join(f"A{at}=1\n" for at in range(n - 1)) + _SERVER),
        _import,
        "2,000 commands",
        grows=True,
    ),
    Trial(
        "import/one-line",
        written("in", lambda n: filled(n, each(lambda at: f" --flag-{at} 1"), _SERVER.strip())),
        _import,
        document.MAX_BYTES // 2,
        grows=True,
    ),
    _file("import/variable-bomb", lambda _: "A=aa\n" + "A=$A$A\n" * 60 + _SERVER, _import, "1,048,576"),
    _file("import/alias-bomb", lambda _: f"{_COMPOSE}x-more: {ALIAS_BOMB}", _import, "10,000"),
    Trial("import/endless", nothing, command("import /dev/zero"), says="128 KiB"),
    *limit(
        "onto/documents",
        document.MAX_DOCUMENTS,
        written("in", lambda n: "---\n" * (n - 1) + _COMPOSE),
        lambda _: deployment.find_container(Path("in"), "compose", None, ENGINES["vllm"]),
        "100 documents",
    ),
    _file("kube/alias-bomb", lambda _: f"kind: Lane\nspec: {ALIAS_BOMB}", _manifests, "10,000"),
    Trial("kube/bytes", written("in", _lane), _manifests, document.MAX_BYTES, grows=True),
    *limit(
        "keys/bytes",
        document.MAX_BYTES,
        written("in", lambda n: filled(n, each(lambda at: f"key-{at:032}\n"))),
        _keys,
        "128 KiB",
    ),
    *limit("cast/voices", cast.MAX_VOICES, written("in", _voices), _cast, "at most 12"),
    *limit("cast/event", cast.MAX_EVENT_LETTERS, written("in", lambda n: f"opening: {'a' * n}"), _cast, "to 500"),
    _file("cast/all-voices", _voices, _cast, "at most 12", 4000),
    _file("cast/alias-bomb", lambda _: f"names: {ALIAS_BOMB}", _cast, "10,000"),
    _file(
        "options/matrix",
        lambda _: LANE,
        command("canary in" + "".join(f" --matrix env.A{n}=1,2,3" for n in range(40))),
        "64 cells",
    ),
    _file("options/concurrency", lambda _: LANE, command("bench load in --concurrency 4097"), "4,096"),
    _file("options/rate", lambda _: LANE, command("bench load in --rate inf"), "10,000"),
    _file("options/tokens", lambda _: LANE, command(f"canary in --max-input-tokens {10**30}"), "2,?000,?000"),
    _file("options/set-deep", lambda _: LANE, command(f"render in --set args={nested(DEEP)}"), "20 deep"),
]
