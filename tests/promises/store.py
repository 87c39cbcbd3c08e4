"""The run stores that the release wrote, read with SQL alone."""

import gzip
import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from lanewright import paths

STORED = Path(__file__).with_name("stored")


def _database():
    return closing(sqlite3.connect(paths.home() / "runs.sqlite"))


def restore(folder, dump="runs.sql"):
    """Make a dump the home's store, with its lanes in `folder`. Return its runs by id, as they were written."""
    paths.home().mkdir(exist_ok=True)
    with _database() as database:
        database.executescript((STORED / "store-2" / dump).read_text().replace("/srv/lanes", str(folder)))
        rows = database.execute("SELECT id, lane, started, state, record FROM runs ORDER BY rowid")
        return {
            run: {"id": run, "lane": lane, "started": started, "state": state} | json.loads(record)
            for run, lane, started, state, record in rows
        }


def stored_samples():
    samples = defaultdict(list)
    with _database() as database:
        query = "SELECT run, probe, trial, side, reading FROM samples ORDER BY rowid"
        for run, probe, trial, side, reading in database.execute(query):
            samples[run].append({"probe": probe, "trial": trial, "side": side, "reading": json.loads(reading)})
    return samples


def stored_logs():
    logs = defaultdict(dict)
    with _database() as database:
        for run, name, packed in database.execute("SELECT run, name, gzip FROM logs"):
            logs[run][name] = gzip.decompress(packed).decode()
    return logs
