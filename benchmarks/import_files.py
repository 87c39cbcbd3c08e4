"""Score `import` on a folder of deployments.

    python benchmarks/import_files.py FOLDER [--show]

Each subfolder has a deployment's files and an expect.json: `file`, the `args` for import, the lane's `engine` and
`model` (null if it names none), and texts that the lane file or its rendered command `must_contain`.
"""

import argparse
import json
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from typer.testing import CliRunner

from lanewright.cli.main import app
from lanewright.config.document import parse_document


def lanewright(*args, folder):
    """Return what it printed, and its error if it had one."""
    with chdir(folder):
        result = CliRunner().invoke(app, args)
    return result.stdout, str(result.exception or "")


def scored(folder, scratch):
    """Return right, misread or refused; why; and what was printed."""
    expected = json.loads((folder / "expect.json").read_text())
    shown, error = lanewright("import", expected["file"], *expected.get("args", ()), folder=folder)
    if error:
        return "refused", error, ""
    lane = parse_document(shown, "lane").data
    faults = [f"{key} is {lane[key]}" for key in ("engine", "model") if lane[key] != expected[key]]
    if lane["model"]:
        (scratch / "lane.yaml").write_text(shown)
        command, error = lanewright("render", "lane.yaml", folder=scratch)
        shown += command
        faults += [f"render says: {error}"] * bool(error)
    # What the lane merely quotes of its source proves nothing.
    searched = shown.replace(lane.get("imported", {}).get("flags") or "\0", "", 1)
    faults += [f"it lacks {text}" for text in expected["must_contain"] if text not in searched]
    return "misread" if faults else "right", "; ".join(faults), shown


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each lane and its command")
    options, counts = parser.parse_args(), Counter(right=0, misread=0, refused=0)
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(options.folder.glob("*/expect.json")):
            outcome, why, shown = scored(file.parent, Path(scratch))
            counts[outcome] += 1
            print(f"{outcome:8} {file.parent.name:36} {why}".rstrip() + f"\n{shown}" * options.show, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))


if __name__ == "__main__":
    main()
