"""Images for tests, made from files on this machine, so that no registry is needed.

An image's tag ends in a digest of its files and settings. An image that is already there is used as it is.
"""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import uuid
from contextlib import contextmanager
from pathlib import Path

from lanewright.engines.llamacpp import conda
from lanewright.engines.llamacpp.builds import PINNED
from lanewright.progress import Progress, one_at_a_time
from tests.support import cpu_vllm, tools
from tests.support.workbench import ROOT

# What entrypoint scripts and health checks commonly call.
PROGRAMS = "bash sh cat chmod cp curl echo env false grep head id ls mkdir printenv rm sed sleep test touch true uname"
# MKL chooses among these at run time, so ldd does not list them.
MKL_PARTS = ("core", "intel_lp64", "intel_thread", "gnu_thread", "def", "mc3", "avx2", "avx512", "avx10")
FOLDERS = {"tmp": 0o1777, "root": 0o700}
ACCOUNTS = {"/etc/passwd": "root:x:0:0:root:/root:/bin/bash\n", "/etc/group": "root:x:0:\n"}
UNUSED = re.compile(r"\.(a|bak|h|hpp|cuh)$|^libmkl_.*(ilp64|tbb|scalapack|blacs|gf_)")
VLLM_COMMAND = """#!/usr/local/bin/python3
from vllm.entrypoints.cli.main import main

if __name__ == "__main__":
    main()
"""
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def llamacpp():
    """Return the name of an image of the pinned llama.cpp, laid out like ghcr.io/ggml-org/llama.cpp:server."""
    server = Path(conda.install(str(PINNED), [conda.CPU], Progress()).command[0])
    prefix = server.parents[1]
    mkl = [file for part in MKL_PARTS for file in prefix.glob(f"lib/libmkl_{part}.so.*")]
    files = system_files() | {"/app/llama-server": server}
    for library in (*libraries_of(server), *mkl):
        # The server looks for its libraries in ../lib, which from /app is /lib.
        files[f"/lib/{library.name}" if prefix in library.parents else str(library)] = library.resolve()
    settings = [
        f"ENV PATH={SYSTEM_PATH} LLAMA_ARG_HOST=0.0.0.0",
        "WORKDIR /app",
        'HEALTHCHECK CMD ["curl", "-f", "http://localhost:8080/health"]',
        'ENTRYPOINT ["/app/llama-server"]',
    ]
    return image(f"lanewright-test/llama.cpp:server-b{PINNED}", files, settings)


def vllm():
    """Return the name of an image of vLLM for a CPU, laid out like vllm/vllm-openai.

    Like that one, it needs more shared memory than Docker's default: give it `--ipc host` or `--shm-size 1g`.
    """
    packages = cpu_vllm.environment() / cpu_vllm.PACKAGES
    torch = tools.torch_prefix()
    files = system_files("lscpu") | tree(torch / "lib", "/usr/local/lib") | tree(packages, "/opt/vllm")
    files |= {f"/usr/local/bin/{name}": (torch / "bin" / name).resolve() for name in ("python3", "torch_shm_manager")}
    files |= {"/usr/local/bin/vllm": VLLM_COMMAND}
    # The wheels take a few libraries from the system. ldd exits with 0 though it cannot find torch's.
    binaries = (torch / "bin" / "python3", torch / "lib" / "libtorch_cpu.so", *packages.glob("vllm/*.so"))
    files |= {str(library): library.resolve() for library in libraries_of(*binaries) if torch not in library.parents}
    # The image has no compiler for torch to call.
    variables = {"PATH": SYSTEM_PATH, "PYTHONPATH": "/opt/vllm", "TORCH_COMPILE_DISABLE": 1, "VLLM_NO_USAGE_STATS": 1}
    settings = [f"ENV {name}={value}" for name, value in (variables | cpu_vllm.ON_A_CPU).items()]
    settings += ["WORKDIR /vllm-workspace", 'ENTRYPOINT ["vllm", "serve"]']
    return image(f"lanewright-test/vllm-openai:v{cpu_vllm.VERSION}", files, settings)


def python(wheels):
    """Return the name of a stand-in for python:3.11-slim, whose pip installs from this folder of wheels alone."""
    prefix = tools.installed("python", "3.11.17")
    interpreter = (prefix / "bin" / "python").resolve()
    files = system_files("useradd") | tree(prefix / "lib", "/usr/local/lib") | tree(wheels, "/wheels")
    files |= {"/usr/local/bin/python": interpreter}
    # What a manylinux wheel may take from the system.
    libc = next(library for library in libraries_of(interpreter) if library.name == "libc.so.6")
    for name in ("dl.so.2", "gcc_s.so.1", "m.so.6", "pthread.so.0", "rt.so.1", "stdc++.so.6", "util.so.1", "z.so.1"):
        library = libc.with_name(f"lib{name}")
        files[str(library)] = library.resolve()
    settings = [f"ENV PATH={SYSTEM_PATH} LANG=C.UTF-8 PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"]
    return image("lanewright-test/python-stand-in:3.11", files, settings)


def wheels():
    """Fetch with this machine's pip settings, so that the build itself needs no network."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    wanted = settings["build-system"]["requires"] + project["dependencies"]
    wanted += project["optional-dependencies"]["kubernetes"]
    options = ["--python-version", "3.11", "--only-binary", ":all:", "--constraint", ROOT / "constraints.txt"]
    recipe = f"{wanted} {(ROOT / 'constraints.txt').read_text()}"
    folder = tools.HOME / f"wheels-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not (folder / "complete").exists():
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *options, *wanted], check=True)
        (folder / "complete").touch()
    return folder


@contextmanager
def lanewright():
    """Build deploy/Dockerfile on the stand-in for its base, give the image's name, and remove it afterwards."""
    base = python(wheels())
    name = f"lanewright-test/lanewright:{uuid.uuid4().hex[:12]}"
    build = ["docker", "build", "--file", "deploy/Dockerfile", "--force-rm", "--network", "none"]
    build += ["--build-arg", f"BASE={base}"]
    try:
        # The first stage gets a name only so that it can be removed.
        subprocess.run([*build, "--target", "build", "--tag", f"{name}-build", "."], cwd=ROOT, check=True)
        subprocess.run([*build, "--tag", name, "."], cwd=ROOT, check=True)
        yield name
    finally:
        subprocess.run(["docker", "image", "rm", name, f"{name}-build"], capture_output=True)


def pause():
    """Return the name of an image that only waits, with which a kubelet holds a pod's namespaces open."""
    return image("lanewright-test/pause:1", system_files(), ['ENTRYPOINT ["/bin/sleep", "infinity"]'])


def system_files(*more):
    """Return a shell and a few programs of this machine, with their libraries, by their paths in an image."""
    programs = {name: shutil.which(name, path=f"{os.defpath}:/usr/sbin") for name in (*PROGRAMS.split(), *more)}
    assert all(programs.values()), f"a program is missing: {programs}"
    files = {f"{folder}/{name}": file for name, file in programs.items() for folder in ("/bin", "/usr/bin")}
    files |= {str(library): library for library in libraries_of(*programs.values())}
    return ACCOUNTS | {path: Path(file).resolve() for path, file in files.items()}


def libraries_of(*programs):
    listing = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True).stdout
    return sorted({Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)})


def tree(folder, place):
    """Return a folder's files and links by their paths in an image, less those that nothing there would open."""
    files = (file for file in folder.rglob("*") if file.is_symlink() or file.is_file())
    return {f"{place}/{file.relative_to(folder)}": file for file in files if not UNUSED.search(file.name)}


def image(name, files, settings):
    """Return the full name of an image with these Dockerfile settings. `files` maps its paths to a file or a text."""
    # Bytecode is left out of the digest, since it appears as the files are used.
    contents = {
        path: source if isinstance(source, str) else source.lstat().st_size
        for path, source in files.items()
        if not path.endswith(".pyc")
    }
    recipe = json.dumps([settings, FOLDERS, contents], sort_keys=True)
    name = f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with one_at_a_time(tools.HOME / re.sub(r"\W", "-", name), Progress()):
        if subprocess.run(["docker", "image", "inspect", name], capture_output=True).returncode != 0:
            _import(name, files, settings)
    return name


def _import(name, files, settings):
    command = ["docker", "import", *(f"--change={setting}" for setting in settings), "-", name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importer:
        try:
            with tarfile.open(fileobj=importer.stdin, mode="w|", copybufsize=1 << 16) as archive:
                _fill(archive, files)
        except BaseException:
            importer.kill()  # or part of the files would be taken for the image from then on
            raise
    assert importer.returncode == 0, f"docker import failed for {name}"


def _fill(archive, files):
    for path, mode in FOLDERS.items():
        folder = tarfile.TarInfo(path)
        folder.type, folder.mode = tarfile.DIRTYPE, mode
        archive.addfile(folder)
    for path, source in files.items():
        if isinstance(source, str):
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(source), 0o755
            archive.addfile(entry, io.BytesIO(source.encode()))
        else:
            archive.add(source, path)


if __name__ == "__main__":
    print(llamacpp())  # the others are built by the tests that need them
