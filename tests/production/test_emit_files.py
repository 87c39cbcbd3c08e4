"""`promote --emit` for llama-swap, presets and systemd: the user's own file, with only the change made."""

import codecs
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.engines.flags import by_flag, flag_value
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane, import_lanes
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.own_file import rewritten
from lanewright.servers.launch.prepare import expected_launch
from lanewright.servers.proofs import prove
from lanewright.servers.side import describe_side
from tests.production.test_emit_imported import tried as tried

SWAP = """\
# Models of the house
macros:
  server: >
    llama-server --port ${PORT}
    ${offload}
  offload: -ngl 99   # all of it
models:
  Chat:
    macros: {ctx: 4096}
    cmd: |
      ${server}
      # the small one
      -m /m/chat.gguf
      -c ${ctx} -np 1
      -t 4
    env:
      - "A=1"   # why not
  code:
    cmd: ${server} -m /m/code.gguf --api-key open-sesame
"""
PRESETS = """\
version = 1
[*]
ngl = 99  ; all of it
mlock = true

[Chat]
model = /m/chat.gguf
c=4096   # enough
np = 1
LLAMA_ARG_THREADS = 4

; for the editor
[code]
model = /m/code.gguf
"""
UNIT = """\
[Unit]
Description=Chat

[Service]
Environment=A=1 "B=two words"
Environment="OFFLOAD=-ngl 99" LLAMA_ARG_BATCH=64
ExecStart=/opt/llama-server $OFFLOAD \\
    -m %h/chat.gguf \\
# enough
    -c 4096 -np 1 \\
    -t 4
Restart=always

[Install]
WantedBy=default.target
"""
OLLAMA = """\
[Service]
# by hand
Environment="OLLAMA_HOST=0.0.0.0" "OLLAMA_CONTEXT_LENGTH=4096"
Environment=OLLAMA_NUM_PARALLEL=2
"""
FILES = {"llama-swap": "config.yaml", "presets": "presets.ini", "systemd": "chat.service"}
ONE_LINE = "llama-server -m /m/chat.gguf --ctx-size=4096 -np 1 -t 4"
OTHER = "  code:\n    cmd: llama-server -m /m/code.gguf\n"
LAYOUTS = [
    ("llama-swap", SWAP),
    ("llama-swap", SWAP.replace("cmd: |", "cmd: >-").replace("      # the small one\n", "")),
    ("llama-swap", SWAP.replace("-np 1\n", "-np 1 \\\n").replace("chat.gguf\n", "chat.gguf \\\n")),
    ("llama-swap", f"models:\n  Chat:\n    cmd: {ONE_LINE}  # plain\n{OTHER}"),
    ("llama-swap", f"models:\n  Chat: {{cmd: '{ONE_LINE}'}}\n{OTHER}"),
    ("llama-swap", f'base: &base\n  cmd: "{ONE_LINE}"\nmodels:\n  Chat:\n    <<: *base\n  code:\n    <<: *base\n'),
    ("llama-swap", "models:\n  Chat:\n    cmd: |\n      C:\\llama\\llama-server.exe -t 4\n      -m C:\\m\\chat.gguf\n"),
    ("llama-swap", "models:\n  Chat:\n    cmd: docker run --rm -e A=1 -p ${PORT}:8080 llama.cpp -m /m/c.gguf -t 4\n"),
    ("presets", PRESETS),
    ("presets", "[Chat]\nmodel = /m/chat.gguf"),
    ("systemd", UNIT),
    ("systemd", f"[Service]\nExecStart=-/usr/bin/env A=1 {ONE_LINE}"),
    ("systemd", f"[Service]\nExecStart=/bin/true\n\n# drop-in\n[Service]\nExecStart=\nExecStart={ONE_LINE}\n"),
    ("systemd", "[Container]\nImage=llama.cpp\nExec=-m /m/chat.gguf -t 4\n"),
]


def lane_in(file, *changes):
    service = None if file.suffix in (".service", ".conf") else "Chat"
    model = "small" if "OLLAMA" in file.read_text() else None
    imported = import_lane(file.read_text(), str(file), file.parent, service, file, model)
    (path := file.with_name("lane.yaml")).write_text(imported.as_yaml())
    return load_lane(path, changes)


def change_of(before, after):
    """What a passed run would give, without its engines."""
    launches = {"baseline": expected_launch(before)[0], "candidate": expected_launch(after)[0]}
    proofs = {side: prove(launch, None) for side, launch in launches.items()}
    described = {side: describe_side(launch) for side, launch in launches.items()}
    run = SimpleNamespace(described=described.get, proofs=proofs["candidate"], baseline_proofs=proofs["baseline"])
    return DeploymentChange(run)


@pytest.fixture
def emit(tmp_path):
    def run(form, text, *changes, name=None, out=None):
        (file := tmp_path / (name or FILES[form])).write_text(text)
        result = rewritten(change_of(lane_in(file), lane_in(file, *changes)), form, file, None, out)
        result.write(result.file)
        return result.after

    return run


def as_launched(lane):
    launch = expected_launch(lane)[0]
    flags = by_flag(launch.argv(1)[1:], launch.engine.usual)
    return {flag: flag_value(values) for flag, values in flags.items()}, lane.env


TEXT = st.text("ab $%\"'\\:{", min_size=1, max_size=5).map(lambda text: f"x{text}x")
CHANGES = {
    "max_context": st.sampled_from([512, 8192]),
    "max_sequences": st.integers(1, 3),
    "threads": st.sampled_from(["", 2]),
    "gpu_layers": st.integers(0, 2),
    "max_batch_tokens": st.sampled_from(["", 128]),
    "kv_cache_dtype": st.sampled_from(["q8_0", "q8_0/q4_0"]),
    "flash_attention": st.booleans(),
    "prefix_caching": st.booleans(),
    "env.A": st.sampled_from(["", "2", "a b", "5%"]),
    "args": TEXT.map(lambda text: "['--reasoning-budget-message', '{}']".format(text.replace("'", "''"))),
}


@pytest.mark.parametrize(("form", "text"), LAYOUTS, ids=lambda value: value if value in FILES else "")
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=st.fixed_dictionaries({}, optional=CHANGES))
def test_importing_what_is_emitted_gives_the_changed_lane_and_the_same_others(emit, tmp_path, form, text, changes):
    changes = [f"{name}={value}" for name, value in changes.items() if (form, name) != ("presets", "env.A")]
    (file := tmp_path / FILES[form]).write_text(text)
    wanted = lane_in(file, *changes)

    after = emit(form, text, *changes)

    assert as_launched(lane_in(file)) == as_launched(wanted)
    others = [import_lanes(each, "file", tmp_path, None).get("code") for each in (text, after)]
    assert others[0] == others[1]
    assert [line.partition("#")[2] for line in after.splitlines() if "#" in line] == [
        line.partition("#")[2] for line in text.splitlines() if "#" in line
    ]


@pytest.mark.parametrize(
    ("form", "text", "changes", "old", "new"),
    [
        ("llama-swap", SWAP, "threads=2", "-t 4", "-t 2"),
        ("llama-swap", SWAP, "threads=", "      -t 4\n", ""),
        ("llama-swap", SWAP, "max_context=512", "ctx: 4096", "ctx: 512"),
        ("llama-swap", SWAP, "gpu_layers=5", "      ${server}\n", "      llama-server --port ${PORT} -ngl 5\n"),
        ("llama-swap", SWAP, "flash_attention=on", "-t 4\n", "-t 4\n      --flash-attn on\n"),
        ("llama-swap", SWAP, "env.B=2", "not\n", "not\n      - B=2\n"),
        (
            "llama-swap",
            SWAP,
            "model=/m/new.gguf",
            "chat.gguf\n      -c ${ctx} -np 1\n      -t 4",
            "new.gguf\n      -c ${ctx} -np 1\n      -t 4\n      --alias Chat",
        ),
        ("presets", PRESETS, "max_context=512", "c=4096", "c=512"),
        ("presets", PRESETS, "threads=", "LLAMA_ARG_THREADS = 4\n", ""),
        ("presets", PRESETS, "gpu_layers=5", "= 4\n", "= 4\nn-gpu-layers = 5\n"),
        ("presets", PRESETS, "args=[]", "= 4\n", "= 4\nmlock = false\n"),
        ("presets", PRESETS, "model=/m/new.gguf", "chat.gguf", "new.gguf"),
        ("systemd", UNIT, "threads=", " \\\n    -t 4", ""),
        ("systemd", UNIT, "flash_attention=on", "-t 4", "-t 4 \\\n    --flash-attn on"),
        ("systemd", UNIT, "gpu_layers=5", "$OFFLOAD", "-ngl 5"),
        ("systemd", UNIT, "max_batch_tokens=128", "BATCH=64", "BATCH=128"),
        ("systemd", UNIT, "env.A=", "A=1 ", ""),
        ("systemd", f"[Service]\nExecStart=/bin/sh -c 'cd /m && {ONE_LINE} 2>&1'", "threads=2", "-t 4", "-t 2"),
        ("systemd", OLLAMA, "max_context=512", "4096", "512"),
        ("systemd", OLLAMA, "max_sequences=", "Environment=OLLAMA_NUM_PARALLEL=2\n", ""),
        ("systemd", OLLAMA, "flash_attention=on", "=2\n", '=2\nEnvironment="OLLAMA_FLASH_ATTENTION=1"\n'),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_only_the_changed_words_are_rewritten(emit, form, text, changes, old, new):
    assert text.count(old) == 1
    assert emit(form, text, changes) == text.replace(old, new)


def test_a_drop_in_takes_the_change_and_the_unit_stays(emit, tmp_path):
    drop_in = tmp_path / "chat.service.d" / "override.conf"
    unit = f"[Service]\nEnvironment=A=1\nExecStart={ONE_LINE}\n"

    emit("systemd", unit, "threads=2", "env.A=", out=drop_in)
    first = drop_in.read_text()
    emit("systemd", unit, "threads=3", "env.A=2")

    assert first == f"[Service]\nExecStart=\nExecStart={ONE_LINE.replace('-t 4', '-t 2')}\nUnsetEnvironment=A\n"
    assert drop_in.read_text() == first.replace("-t 2", "-t 3").replace("UnsetEnvironment=A", 'Environment="A=2"')
    assert (tmp_path / "chat.service").read_text() == unit


def test_a_flag_of_the_routers_own_is_said_to_outrank_its_presets(tmp_path):
    (file := tmp_path / "p.ini").write_text(PRESETS)
    (script := tmp_path / "start.sh").write_text(f"llama-server --models-preset {file} -b 64")
    change = change_of(lane_in(script), lane_in(script, "max_batch_tokens=128", "threads=2"))

    rewritten(change, "presets", file, None, None)

    assert [warning.split()[0] for warning in change.warnings if "outrank" in warning] == ["--batch-size"]


def test_ollama_needs_no_file_for_a_drop_in(tmp_path):
    (file := tmp_path / "override.conf").write_text(OLLAMA)
    change = change_of(lane_in(file), lane_in(file, "max_context=512", "max_sequences="))

    lines = rewritten(change, "systemd", None, None, None).shown().splitlines()

    with pytest.raises(LanewrightError, match="not a systemd unit"):
        rewritten(change, "systemd", None, None, tmp_path / "lane.yaml")
    assert lines == ["[Service]", 'Environment="OLLAMA_CONTEXT_LENGTH=512"', "UnsetEnvironment=OLLAMA_NUM_PARALLEL"]


@pytest.mark.parametrize(
    ("form", "text", "change", "message"),
    [
        ("presets", PRESETS, "gpu_layers=", r"presets.ini:3: .* every model has from \[\*\]"),
        ("presets", PRESETS, "args=[--mlock, --reverse-prompt, 'a;b']", "--reverse-prompt cannot be changed here"),
        ("llama-swap", f"models:\n  Chat: &a\n    cmd: {ONE_LINE}\n  code: *a\n", "threads=2", "would also reach code"),
        ("systemd", f"[Service]\nEnvironmentFile=env\nExecStart={ONE_LINE}", "env.A=2", "A cannot be changed here"),
        ("systemd", UNIT, "env.HF_TOKEN=open-sesame", "has a secret"),
        ("systemd", f"[Service]\nExecStart={ONE_LINE} --x{' a' * 1000}", "threads=2", "over 1,000 words"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_what_cannot_be_written_is_refused_and_the_file_stays(emit, tmp_path, form, text, change, message):
    (tmp_path / "env").write_text("A=1\n")

    with pytest.raises(LanewrightError, match=message):
        emit(form, text, change)

    assert (tmp_path / FILES[form]).read_text() == text


def test_the_command_shows_a_diff_without_secrets_and_writes_only_when_told(rig, tried, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "open-sesame")
    text = "# mine\nmodels:\n  chat:\n    cmd: ./llama-server -m m.gguf --api-key open-sesame -t 1\n"
    run, file = tried(text, "threads=2", file="config.yaml"), rig.folder / "config.yaml"
    file.write_bytes(saved := codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    file.chmod(0o640)

    shown = rig.json("promote", run, "--emit", "llama-swap")["text"]

    assert shown.endswith("+    cmd: ./llama-server -m m.gguf --api-key *** -t 2\n") and file.read_bytes() == saved
    assert "this file exists" in rig.refused("promote", run, "--emit", "llama-swap", "--out", rig.folder / "chat.yaml")
    assert "not a systemd unit" in rig.refused("promote", run, "--emit", "systemd", "--onto", file)
    for out in (rig.folder / "copy.yaml", file):
        assert "sesame" not in str(rig.json("promote", run, "--emit", "llama-swap", "--out", out))
        assert (out.read_bytes(), out.stat().st_mode & 0o777) == (saved.replace(b"-t 1", b"-t 2"), 0o640)
