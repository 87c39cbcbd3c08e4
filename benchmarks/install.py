"""Install Lanewright in each way that its users may, outside the checkout, and try each copy.

    python benchmarks/install.py [--guidellm VENV] [--python PYTHON] [--only WAY]... [--floors]

It needs git and uv on the PATH, and installs the last commit. One real canary is run, by the first copy; every copy
then reports it, serves the Observatory, and starts the demo. Sizes are on the disk, of the whole environment.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = [f"{tool}-{source}" for tool in ("pip", "uv", "uvtool") for source in ("wheel", "sdist", "git")]
LANE = """\
name: chat
engine: llama.cpp
model: HuggingFaceTB/SmolLM2-135M-Instruct
knobs: {max_context: 1024, threads: 1}
gate: {slowdown: 3, depth: 128, turn: {new_tokens: 16, output_tokens: 8}}
"""
HEAVY = {"aiohttp", "gguf", "huggingface_hub", "jinja2", "numpy", "pydantic", "rattler", "torch"}
# Each module that a base install can import. The others belong to an extra, or run as programs.
IMPORT_ALL = """
import importlib, pathlib, lanewright
root = pathlib.Path(lanewright.__file__).parent
for file in root.rglob("[!_]*.py"):
    try:
        importlib.import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
    except ModuleNotFoundError as error:
        assert error.name in ("torch", "transformers", "peft", "safetensors", "kopf", "kubernetes", "urllib3"), error
print(root)
"""
ROUNDS = 11


def run(*command, codes=(0,), **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    if done.returncode not in codes:
        sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def megabytes(folder):
    return int(run("du", "-sk", folder).stdout.split()[0]) * 1024 / 1e6


def sources(work):
    run("git", "clone", "--quiet", ROOT, work / "clone")
    run("uv", "build", "--out-dir", work / "dist", work / "clone")
    [wheel], [sdist] = (work / "dist").glob("*.whl"), (work / "dist").glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{(work / 'clone').as_uri()}"}


def install(tool, source, folder, python, floors):
    """The environment's folder."""
    if tool == "uvtool":
        places = {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / "bin")}
        run("uv", "tool", "install", "--python", python, source, env=os.environ | places)
        return folder / "lanewright"
    if tool == "pip":
        run(python, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", source)
        return folder
    run("uv", "venv", "--python", python, folder)
    # Only what a project names counts as direct, so the floors are read from the project itself.
    lowest = ["--resolution", "lowest-direct", "-r", folder.parent / "clone" / "pyproject.toml"] if floors else []
    run("uv", "pip", "install", "--python", folder, *lowest, source)
    return folder


@contextmanager
def running(program, *words, until):
    """Yields the match, once the command has printed it."""
    said = []
    with subprocess.Popen([program, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            for line in process.stdout:
                said.append(line)
                if match := re.search(until, line):
                    break
            else:
                sys.exit(f"`{words[0]}` ended early:\n{''.join(said)}")
            yield match
        finally:
            process.terminate()
            process.communicate()


def try_copy(environment, work):
    program, source = environment / "bin" / "lanewright", work / "clone" / "src" / "lanewright"
    package = Path(run(environment / "bin" / "python", "-c", IMPORT_ALL).stdout.strip())
    assert package.is_relative_to(environment), package
    for file in (file for file in source.rglob("*") if file.is_file() and file.suffix != ".pyc"):
        assert (package / file.relative_to(source)).read_bytes() == file.read_bytes(), file
    if not Path("chat.yaml").exists():
        Path("chat.yaml").write_text(LANE)
        run(program, "canary", "chat.yaml", "--set", "kv_cache_dtype=q8_0", "--quick", codes=(0, 1, 3))
    first = json.loads(run(program, "runs", "--json").stdout)["runs"][-1]
    assert first["verdict"], first
    run(program, "doctor", "chat.yaml")
    run(program, "report", first["id"], "--out", "report.html")
    assert "<svg" in Path("report.html").read_text()
    with running(program, "observatory", "--port", "0", until=r"http://\S+/observatory/") as url:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for file in (source / "web" / "static").iterdir():
            assert opener.open(url[0] + file.name.replace("index.html", "")).read() == file.read_bytes(), file
    with running(program, "demo", until=r"\brun \d{8}-"):  # its build and model are ready, and its run is stored
        pass


def compare(environment, guidellm):
    programs = {"lanewright": environment / "bin" / "lanewright", "guidellm": guidellm / "bin" / "guidellm"}
    seconds = {name: [] for name in programs}
    for _ in range(ROUNDS + 1):  # by turns, after one round that warms the disk's cache
        for name, program in programs.items():
            started = time.perf_counter()
            run(program, "--help")
            seconds[name].append(time.perf_counter() - started)
    sizes, times = [megabytes(environment), megabytes(guidellm)], [statistics.median(s[1:]) for s in seconds.values()]
    for name, size, taken in zip(programs, sizes, times, strict=True):
        print(f"{name:12}{size:7,.0f} MB   --help {taken:.2f} s")
    print(f"{'share':12}{sizes[0] / sizes[1]:7.0%}      {'':7}{times[0] / times[1]:.0%}")
    traced = run(programs["lanewright"], "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    print("heavy imports in --help:", ", ".join(sorted(HEAVY & set(traced.split()))) or "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guidellm", type=lambda text: Path(text).absolute(), help="a venv that has it, from pip")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", action="append", choices=WAYS, metavar="WAY", help=", ".join(WAYS))
    parser.add_argument("--floors", action="store_true", help="have `uv pip` take the oldest dependencies allowed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        os.chdir(work)
        os.environ["LANEWRIGHT_HOME"] = str(work / "home")
        os.environ.pop("PYTHONPATH", None)
        made, environments = sources(work), {}
        for way in options.only or WAYS:
            tool, source = way.split("-")
            started = time.monotonic()
            environments[way] = install(tool, made[source], work / way, options.python, options.floors)
            seconds, size = time.monotonic() - started, megabytes(environments[way])
            try_copy(environments[way], work)
            print(
                f"{way:14}{size:5,.0f} MB, installed in {seconds:3.0f} s; report, Observatory and demo work", flush=True
            )
        if options.guidellm:
            compare(next(iter(environments.values())), options.guidellm)


if __name__ == "__main__":
    main()
