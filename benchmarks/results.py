"""The rows of a long benchmark, kept as JSON lines so that it can be stopped and carried on."""

import json
import re
from pathlib import Path


def add_options(parser):
    parser.add_argument("--only", default="", metavar="REGEX", help="run the rows whose name matches")
    parser.add_argument("--results", type=Path, metavar="FILE", help="add rows to this file, and skip those in it")
    parser.add_argument("--again", action="store_true", help="run the chosen rows even if the file has them")


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


class Results:
    """Each row's latest result, by its name."""

    def __init__(self, options):
        self.options = options
        path = options.results
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.rows = {row["name"]: row for row in map(json.loads, lines)}

    def get(self, name, measure):
        """Return a row's result, measuring it if need be. None if the row was not chosen."""
        if not re.search(self.options.only, name):
            return None
        if self.options.again or name not in self.rows or self.rows[name].get("error"):
            self.rows[name] = {"name": name, **measure()}
            if self.options.results:
                self.options.results.parent.mkdir(parents=True, exist_ok=True)
                with self.options.results.open("a") as stream:
                    print(json.dumps(self.rows[name]), file=stream)
        return self.rows[name]
