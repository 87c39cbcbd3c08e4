"""Start scripts. Where bash can run one here, what it gives a stub engine is the expected answer."""

import contextlib
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.config.variables import expanded_text
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane
from lanewright.importers.starts import find_starts
from tests.support.workbench import write_script

AGREED = {
    "arrays": 'a=(a/b\n --x "1 2" # why\n)\na+=(--y)\ne=()\nvllm serve "${a[@]}" "${e[@]}" ${#a[@]} ${a[1]} "${a[*]}"',
    "the whole command in an array": 'c=(vllm serve a/b)\nc+=( --x 1 )\nexec "${c[@]}" >log 2>&1 --y',
    "an array that may be unset": 'set -u; e=(); f=(1 2); vllm serve a/b ${e[@]+"${e[@]}"} "${f[@]:1}" "${f[-1]}"',
    "a map": 'declare -A m=([big]=a/b [small]=c/d)\nm[mid]=e/f; k=small\nvllm serve "${m[$k]}" ${m[mid]}',
    "a string that grows": 'c="vllm serve a/b"\nc+=" --x 1"\nc="$c --j \'{\\"a\\": 1}\'"\neval "$c"',
    "unset": 'A=; B=b; : "${C:=c}"\nvllm serve ${N1:-${N2:-a/b}} ${A:-x} ${A-y} ${B:+--b "$B $C"} ${A:+no} "${1:-z}"',
    "edits": "M=/m/Big-One.gguf; B=${M##*/}\nvllm serve ${M%/*} ${B%.gguf} ${B,,} ${B^^} ${M//\\//_} ${B:4:3} ${#B}",
    "arithmetic": "N=4; C=$((N * 1024 / 2)); (( C > 100 )) && C=$(( ($C + 1) % 7 ))\nvllm serve a/b $C $((2**10))",
    "text": 'A=\'$x\'; vllm serve a\\\n/b "$A" \'{"a": 1}\' a\\ b "c\\"d\\e" $\'f\\tg\' x#y "${N:-{\\"k\\":1\\}}"',
    "if": 'M=fast\nif [ "$M" = slow ]; then X=1; elif [[ $M == f* && -z ${N:-} ]]; then X=2; else X=3; fi\n'
    "vllm serve $X",
    "tests": '[ 2 -gt 1 -a ! -n "" ] && a+=(1); [[ a != a || (b == b) ]] && a+=(2); test -d /nowhere || a+=(3)\n'
    '[[ 12 =~ ^[0-9]+$ ]] && a+=(4); [[ on =~ ^(1|true)$ ]] && a+=(5); ! true || a+=(6); vllm serve "${a[@]}"',
    "case": "S=7b\ncase $S in\n 1b|3b) X=1;;\n (*b) X=2\n ;;\n *) exit 1\nesac\nvllm serve $X",
    "calls": 'n() { echo "m/$1"; }\nfunction go { local X=$1; shift; vllm serve "$(n $X)" "$@" $Y; }\nY=y; go a --b',
    "a local ends": "X=1; f() { local X=2; Y=$X; return; Y=3; }; f; (X=4); vllm serve $X $Y",
    "loops": 'for n in 1 2 3; do [ $n = 2 ] && continue; A="$A -x $n"; done\nwhile true; do vllm serve $A; break; done',
    "its own options": 'set -- --size 9 -v rest\nwhile [[ $# -gt 0 ]]; do case "$1" in --size) S=$2; shift 2;;\n'
    '-v) shift;; *) break;; esac; done\nvllm serve $S "$@"',
    "its folder": 'D="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"\nvllm serve "$D/m" `basename $D/x.y .y` ~/m',
    "here-document": 'J=$(cat <<E\n{"a": ${N:-1}}\nE\n)\ncat <<\'E\' >/dev/null\nvllm serve it\'s\nE\nvllm serve "$J"',
    "in the background": "nohup env A=1 vllm serve a/b --x 1 </dev/null 2>&1 | cat >/dev/null &\nwait",
    "a comment ends it": "vllm serve a/b \\\n --x `# why` \\\n# --y \\\ntrue --z",
    "read": 'IFS=, read -ra A <<< "${N:---x,1}"; read -r B C <<< "p q r"; vllm serve "${A[@]}" $B "$C"',
    "flags in some branch": '[ -n "" ] && J="--j 1"; C="vllm serve ${N:---k} $J $MORE_ARGS"; $SUDO $C',
    "other files": 'echo "" >/dev/null; . ./settings.env; ./inner.sh "$SIZE" --y',
    "a switch in any case": "V=TRUE; [ \"$(echo $V | tr '[:upper:]' '[:lower:]')\" = true ] && A=--on; vllm serve $A",
}


def words_of(text, folder):
    [start] = find_starts(text, "start.sh", folder).values()
    return [expanded_text(word) for word in start.words]


@pytest.fixture
def bash(tmp_path):
    write_script(tmp_path / "bin" / "vllm", f"shift; printf '%s\\0' \"$@\" > {tmp_path}/words")
    write_script(tmp_path / "inner.sh", 'size=$1; shift; exec vllm serve --size "$size" "$@"')
    (tmp_path / "settings.env").write_text("SIZE='5 6'\n")

    def run(text):
        (tmp_path / "start.sh").write_text(text)
        env = os.environ | {"PATH": f"{tmp_path}/bin:{os.defpath}"}
        subprocess.run(["bash", tmp_path / "start.sh"], cwd=tmp_path, env=env, check=True)
        return (tmp_path / "words").read_text().split("\0")[:-1]

    return run


@pytest.mark.parametrize("name", AGREED)
def test_the_engine_gets_what_bash_would_give_it(name, bash, tmp_path):
    assert words_of(AGREED[name], tmp_path) == bash(AGREED[name])


PIECES = [
    "x",
    " ",
    "${A}",
    '"$A"',
    "${E}",
    '"$E"',
    "'a b'",
    '"${L[@]}"',
    "${L[@]}",
    "${N:-p q}",
    '"${A:+r s}"',
    "\\ ",
    '""',
]


@settings(max_examples=30, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_words_are_split_as_bash_splits_them(bash, tmp_path, pieces):
    text = f"A=' 1  2'; E=; L=(u 'v w')\nvllm serve a/b {''.join(pieces)} end"

    assert words_of(text, tmp_path) == bash(text)


@settings(max_examples=150, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([*AGREED.values()]),
    st.integers(0, 200),
    st.integers(0, 9),
    st.text("(){}[]$`'\"<|&;\\ \n#=", max_size=4),
)
def test_any_damage_gives_a_lane_or_a_plain_error(tmp_path, text, start, length, junk):
    with contextlib.suppress(LanewrightError):
        assert import_lane(text[:start] + junk + text[start + length :], "start.sh", tmp_path).lane["model"]


def test_nothing_is_run(tmp_path):
    text = f"cd {tmp_path}; touch a; X=$(touch b); echo 1 > c\neval 'touch d'; vllm serve a/b"
    before = set(tmp_path.iterdir())

    assert import_lane(text, "start.sh", tmp_path).lane["model"] == "a/b"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "text",
    [
        'M=a/b\ndie() { echo "$1"; exit 1; }\n[ -d /nowhere ] || die gone\n'
        "if ! command -v no-such; then exit; fi\nGO $M",
        "if pgrep vllm; then echo up; exit 0; fi\nvllm serve --help | head\nGO a/b",
        "if [ -f /nowhere ]; then GO a/b; else echo gone; fi",
        "up() { GO a/b; }\ncase $1 in start) up;; stop) pkill vllm;; restart) pkill vllm; up;; *) exit 2;; esac",
        "tmux new -d -s llm 'GO a/b'",
        'screen -dmS llm bash -c "GO a/b"',
        "srun --gres=gpu:1 apptainer exec --nv x.sif GO a/b",
        "GO a/b $EXTRA_ARGS\nThat's all.",
        "vllm serve --max-model-len 512 a/b",
        "vllm serve --max-model-len 9 --model a/b --max-model-len 512",
        "$NO_SUCH_FOLDER/bin/python -m vllm.entrypoints.openai.api_server --model a/b --max-model-len 512",
        "sudo tee /etc/systemd/system/a.service <<EOF\n[Service]\nExecStart=/bin/GO a/b\nEOF",
        "cat > c.yaml <<EOF\nmodel: a/b\nmax-model-len: 512\nEOF\nvllm serve --config=c.yaml",
        "# Bob's notes\n\nIt's started so (see below):\n\n```sh\npip install vllm\n```\n\n```\nGO a/b\n```\n",
        "${RUNTIME:-docker} run ${GPUS:---gpus=all} vllm/vllm-openai a/b --port 1 ${L:---max-model-len=512}",
        'PY=$(for p in /no/a /no/b; do [ -x $p ] && echo $p; done)\n"$PY" -m vllm.entrypoints.openai.api_server '
        "--model a/b --max-model-len 512",
        "#!/bin/sh\npython3 - <<EOF\nimport json\nEOF\ncat <<EOF\n```\nEOF\nGO a/b",
        "ENVIRONMENT=prod\nversion=1\n[ -n $version ] && GO a/b",
        "PORT=$(free-port)\nID=$(docker run -d -p $PORT:80 vllm/vllm-openai a/b --port $PORT --max-model-len 512)",
    ],
)
def test_the_engine_is_found_where_scripts_put_it(tmp_path, text):
    lane = import_lane(text.replace("GO", "vllm serve --max-model-len 512 --model"), "start.sh", tmp_path).lane

    assert (lane["model"], lane["knobs"], lane.get("args")) == ("a/b", {"max_context": 512}, None)


def test_a_script_that_takes_a_models_name_offers_each(tmp_path):
    text = (
        'case "$1" in\n small) M=a/b;;\n big) M=c/d; X="-tp 2";;\n *) echo which; exit 1;;\nesac\nvllm serve $M ${X:-}'
    )

    with pytest.raises(LanewrightError, match="--service: small, big"):
        import_lane(text, "start.sh", tmp_path)
    assert import_lane(text, "start.sh", tmp_path, "big").lane["knobs"] == {"tensor_parallel": 2}


def test_only_a_guess_that_reaches_the_engine_is_noted(tmp_path):
    text = "N=1\nif lspci; then N=2; fi\nif hostname; then UNUSED=1; fi\nvllm serve a/b -tp $N"
    notes = " ".join(import_lane(text, "start.sh", tmp_path).notes)

    assert "line 2 depends on `lspci`" in notes and "hostname" not in notes


def test_a_value_that_the_script_works_out_can_be_exported(tmp_path, monkeypatch):
    text = "CARDS=$(nvidia-smi -L | wc -l)\nexport IP=$(hostname -i)\nvllm serve a/b -tp $CARDS"
    with pytest.raises(LanewrightError, match=r"start.sh:3: the value of -tp comes from `nvidia-smi`.*export CARDS"):
        import_lane(text, "start.sh", tmp_path)
    monkeypatch.setenv("CARDS", "2")

    imported = import_lane(text, "start.sh", tmp_path)

    assert (imported.lane["knobs"], imported.lane["env"]) == ({"tensor_parallel": 2}, {"IP": "${IP}"})
    assert "IP comes from `hostname`" in imported.as_yaml()


def test_paths_start_where_the_script_runs(tmp_path):
    lane = import_lane("cd /srv/a\nbin/llama-server -m ../m.gguf --grammar-file=p.gbnf", "start.sh", tmp_path).lane
    python = import_lane("cd /srv; . .venv/bin/activate; vllm serve a/b", "start.sh", tmp_path).lane

    assert (lane["build"]["executable"], lane["model"]) == ("/srv/a/bin/llama-server", "/srv/m.gguf")
    assert lane["args"] == ["--grammar-file", "/srv/a/p.gbnf"]
    conda = import_lane("source /opt/conda/bin/activate; conda activate llm; vllm serve a/b", "start.sh", tmp_path)
    assert conda.lane["build"]["executable"] == "vllm" and "activates llm" in conda.as_yaml()
    assert (python["build"]["executable"], python["model"]) == ("/srv/.venv/bin/vllm", "a/b")


@pytest.mark.parametrize("reads", ["set -a; source .env; set +a", "export $(grep -v '^#' .env | xargs)"])
def test_a_secret_stays_in_the_file_that_the_script_reads(tmp_path, reads):
    (tmp_path / ".env").write_text("HF_TOKEN=open-sesame\nM=a/b\n")
    imported = import_lane(f"{reads}\nnumactl -N 0 vllm serve $M", "start.sh", tmp_path)

    assert imported.lane["env_file"] == [str(tmp_path / ".env")] and "sesame" not in imported.as_yaml()
    assert "it ran under `numactl -N 0`" in imported.as_yaml()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.bat",
            '@echo off\r\nset "D=D:\\My Models"\r\nset N=512\r\nllama-server.exe ^\r\n -m "%D%\\m.gguf" -c %N% -np 1',
        ),
        (
            "a.ps1",
            '$d = "D:\\My Models"\n$a = @(\n "-c", 512,\n "-np", "1"\n)\n& .\\llama-server.exe `\n -m "$d\\m.gguf" @a',
        ),
        ("pasted", 'C:\\llama\\llama-server.exe -m "D:\\My Models\\m.gguf" -c 512 -np 1'),
    ],
)
def test_windows_keeps_its_backslashes(tmp_path, name, text):
    lane = import_lane(text, name, tmp_path).lane

    assert (lane["model"], lane["knobs"]) == ("D:\\My Models\\m.gguf", {"max_context": 512, "max_sequences": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vllm serve $1 -tp $NO_SUCH", "$1, $NO_SUCH are not set; give the script its arguments"),
        ("vllm serve <your model> -tp 2", "<your_model> is a placeholder"),
        ('N=$(count); C="vllm serve a/b --seed $N"; eval $C', "the value of --seed comes from `count`"),
        ("if true; then\nvllm serve a/b", "start.sh:2: `fi` is missing"),
        ("f() { f; }; f; vllm serve a/b", "this calls itself"),
        ("vllm serve " + "$(" * 100, "nested more than 40 deep"),
        ("A=(1 2)\n" + 'A+=("${A[@]}")\n' * 40 + "vllm serve a/b", "expand to more than"),
        ("python -m llama_cpp.server --model m.gguf", "this starts llama-cpp-python's server"),
        ("cd /srv\n./serve-it.sh a/b", "it only has ./serve-it.sh"),
        ("import vllm\nprint('a')", "this is Python"),
    ],
)
def test_a_refusal_names_what_was_not_understood(tmp_path, text, message):
    with pytest.raises(LanewrightError) as caught:
        import_lane(text, "start.sh", tmp_path)

    assert message in str(caught.value)
