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
import tarfile
from pathlib import Path

from lanewright.progress import Progress, one_at_a_time
from lanewright.serving.engines.llamacpp import conda
from lanewright.serving.engines.llamacpp.builds import PINNED
from tests.support import tools

# What entrypoint scripts and health checks commonly call.
PROGRAMS = "bash sh cat chmod cp curl echo env false grep head id ls mkdir printenv rm sed sleep test touch true uname"
# MKL chooses among these at run time, so ldd does not list them.
MKL_PARTS = ("core", "intel_lp64", "intel_thread", "def", "mc3", "avx2", "avx512", "avx10")
FOLDERS = {"tmp": 0o1777, "root": 0o700}
ACCOUNTS = {"etc/passwd": "root:x:0:0:root:/root:/bin/bash\n", "etc/group": "root:x:0:\n"}
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def llamacpp():
    """Return the name of an image of the pinned llama.cpp, laid out like ghcr.io/ggml-org/llama.cpp:server."""
    server = Path(conda.install(str(PINNED), [conda.CPU], Progress()).command[0])
    prefix = server.parents[1]
    mkl = [file for part in MKL_PARTS for file in prefix.glob(f"lib/libmkl_{part}.so.*")]
    files = system_files() | {"/app/llama-server": server}
    for library in (*libraries_of(server), *mkl):
        # The server looks for its libraries in ../lib, which from /app is /lib.
        files[f"/lib/{library.name}" if prefix in library.parents else str(library)] = library
    settings = [
        f"ENV PATH={SYSTEM_PATH} LLAMA_ARG_HOST=0.0.0.0",
        "WORKDIR /app",
        'HEALTHCHECK CMD ["curl", "-f", "http://localhost:8080/health"]',
        'ENTRYPOINT ["/app/llama-server"]',
    ]
    return image(f"lanewright-test/llama.cpp:server-b{PINNED}", files, settings)


def system_files():
    """Return a shell and a few programs of this machine, with their libraries, by their paths in an image."""
    programs = {name: Path(shutil.which(name, path="/usr/bin:/bin") or name) for name in PROGRAMS.split()}
    files = {f"{folder}/{name}": file for name, file in programs.items() for folder in ("/bin", "/usr/bin")}
    return files | {str(library): library for library in libraries_of(*programs.values())}


def libraries_of(*programs):
    listing = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True).stdout
    return sorted({Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)})


def image(name, files, settings):
    """Return the full name of an image with these files (path in the image: file here) and Dockerfile settings."""
    recipe = [settings, ACCOUNTS, FOLDERS, sorted((path, file.stat().st_size) for path, file in files.items())]
    name = f"{name}-{hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:12]}"
    with one_at_a_time(tools.HOME / re.sub(r"\W", "-", name), Progress()):
        if not exists(name):
            _build(name, files, settings)
    return name


def exists(name):
    return subprocess.run(["docker", "image", "inspect", name], capture_output=True).returncode == 0


def _build(name, files, settings):
    """`docker import` streams the files straight into one layer, but cannot set all that a Dockerfile can."""
    with subprocess.Popen(["docker", "import", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as importer:
        with tarfile.open(fileobj=importer.stdin, mode="w|", dereference=True, bufsize=1 << 20) as archive:
            _fill(archive, files)
        layer = importer.communicate()[0].decode().strip()
    assert importer.returncode == 0, f"docker import failed for {name}"
    dockerfile = "\n".join([f"FROM {layer}", *settings])
    # BuildKit would look the layer's id up in a registry.
    classic = os.environ | {"DOCKER_BUILDKIT": "0"}
    subprocess.run(
        ["docker", "build", "--quiet", "--tag", name, "-"], input=dockerfile.encode(), env=classic, check=True
    )


def _fill(archive, files):
    for path, mode in FOLDERS.items():
        folder = tarfile.TarInfo(path)
        folder.type, folder.mode = tarfile.DIRTYPE, mode
        archive.addfile(folder)
    for path, text in ACCOUNTS.items():
        entry = tarfile.TarInfo(path)
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text.encode()))
    for path, file in files.items():
        archive.add(file, path)
