"""Install packages into the environment of the Python that runs this: `python .ci/install.py [pip's arguments]`.

uv does in seconds what takes pip minutes, but it reads none of pip's settings. So pip does the work for anyone who has
told it of another index or a proxy.
"""

import argparse
import ast
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
NEED_PIP = {"index-url", "extra-index-url", "no-index", "proxy", "trusted-host", "client-cert"}


def pip_settings():
    """Return what pip's files and variables set, whichever section it is in."""
    lines = subprocess.check_output([*PIP, "config", "list"], text=True).splitlines()
    pairs = [line.split("=", 1) for line in lines]
    pairs.sort(key=lambda pair: pair[0].startswith(":env:"))  # a variable overrides a file
    return {name.rpartition(".")[2]: ast.literal_eval(value) for name, value in pairs}


def install_with_uv(arguments, inherited, settings):
    if not importlib.util.find_spec("uv"):
        subprocess.run([*PIP, "install", "--quiet", "--constraint", CONSTRAINTS, "uv"], check=True)
    env = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "180", **os.environ}
    if "cert" in settings:
        env["SSL_CERT_FILE"] = settings["cert"]
    with tempfile.NamedTemporaryFile("w") as excludes:
        print(*inherited, sep="\n", file=excludes, flush=True)
        options = ["--quiet", "--python", sys.executable, "--excludes", excludes.name]
        options += [f"--find-links={place}" for place in settings.get("find-links", "").split() if Path(place).is_dir()]
        return subprocess.call([sys.executable, "-m", "uv", "pip", "install", *options, *arguments], env=env)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--inherited", action="append", default=[], help="a package of the base Python, which uv cannot see"
    )
    options, arguments = parser.parse_known_args()
    settings = pip_settings()
    if NEED_PIP & settings.keys():
        return subprocess.call([*PIP, "install", "--quiet", *arguments])
    return install_with_uv(arguments, options.inherited, settings)


if __name__ == "__main__":
    sys.exit(main())
