"""Keep what the tests need of a release's manual: `python -m tests.promises.freeze CHECKOUT`."""

import json
import re
import sys
from pathlib import Path

from tests.promises.release import FOLDER, MANUAL_FILE
from tests.support.manual import blocks, code_spans


def runnable_blocks(page):
    """Return each block as its language and its lines. Of a command's output, only a leading verdict is kept."""
    kept = []
    for block in blocks(page):
        lines = block.text.splitlines()
        if block.language == "console":
            lines = []
            for command, shown in block.commands():
                lines += [f"$ {command}", *re.findall(r"^(?:FAIL|INCONCLUSIVE)\b", "".join(shown[:1]))]
        if block.language in ("console", "sh", "yaml", "python"):
            kept.append([block.language, *lines])
    return kept


def first_cells(text):
    """Return the code spans in the first column of each table."""
    return [span for cell in re.findall(r"(?m)^\| (`.*?) \|", text) for span in re.findall("`(.*?)`", cell)]


def sections(page):
    """Return a page's text by heading."""
    _, *parts = re.split(r"(?m)^#+ (.*)\n", page.read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def usages(page):
    """Return each command's usage line, with every option after it."""
    found = {}
    for text in sections(page).values():
        options = [cell for cell in first_cells(text) if cell.startswith("-")]
        found[re.search(r"(?m)^`(lanewright .*)`$", text)[1]] = "; ".join(options)
    return found


def lane_keys(schema, node=None, prefix=""):
    """Yield the dotted name of each key in a lane file's JSON schema."""
    node = schema if node is None else node
    if "$ref" in node:
        yield from lane_keys(schema, schema["$defs"][node["$ref"].rpartition("/")[2]], prefix)
    for choice in node.get("anyOf", ()):
        yield from lane_keys(schema, choice, prefix)
    for name, inner in node.get("properties", {}).items():
        yield prefix + name
        yield from lane_keys(schema, inner, f"{prefix}{name}.")


def extract(root):
    reference = root / "docs" / "reference"
    pages = [root / "README.md", *sorted((root / "docs").rglob("*.md"))]
    files = [*root.glob("examples/*.yaml"), *root.glob("examples/production/*.yaml"), *root.glob("examples/casts/*")]
    examples = {page: runnable_blocks(page) for page in pages}
    examples |= {file: [["yaml", *re.findall(r"(?m)^ *[^#\s].*", file.read_text())]] for file in sorted(files)}
    production, journal = sections(reference / "production.md"), sections(reference / "journal.md")
    route_cells = re.findall(r"(?m)^\| `(GET|POST) (.*?) \|", (reference / "production.md").read_text())
    return {
        "blocks": {str(page.relative_to(root)): kept for page, kept in examples.items() if kept},
        "commands": usages(reference / "commands.md"),
        "lane keys": sorted(set(lane_keys(json.loads((root / "docs" / "lane.schema.json").read_text())))),
        "knobs": {
            name: first_cells(text) for name, text in sections(reference / "knobs.md").items() if name != "Knobs"
        },
        "routes": [f"{method} {path}" for method, cell in route_cells for path in re.findall(r"/[^`]+", cell)],
        "metrics": [name for name in first_cells(production["Metrics"]) if name.isidentifier()],
        "journal": {"Journal": first_cells(journal["`Journal`"]), "Policy": first_cells(journal["Policy"])},
    }


def unlisted_words(root):
    """Return the names in output.md that fields.yaml lacks. Some are values, and not fields."""
    listed = set(re.findall(r"\w+", (FOLDER / "released" / "fields.yaml").read_text()))
    spans = code_spans(root / "docs" / "reference" / "output.md")
    return sorted({span.removesuffix("[]") for span in spans if re.fullmatch(r"[a-z_]+(\[\])?", span)} - listed)


if __name__ == "__main__":
    checkout = Path(sys.argv[1])
    MANUAL_FILE.write_text(json.dumps(extract(checkout), indent=1, ensure_ascii=False) + "\n")
    print("Add to fields.yaml those that are fields:", *unlisted_words(checkout))
