"""Pairs on a real llama.cpp, through the command: warm share, crossings, dreams, and whose memories surface.

    python benchmarks/psyche.py [defaults] [isolated] [shared] [uncached] [--home FOLDER] [--build LLAMA_SERVER]

`uncached` is the control: a shorter life of the same pair, on the same lane with prefix caching off.
The pinned engine uses only SSE3, and is slow in a seeded case; --build names a faster one.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import psutil

from lanewright.journal import Journal
from lanewright.psyche import runs, texts
from lanewright.psyche.cast import read_cast
from lanewright.psyche.life import journal_folder
from lanewright.psyche.place import small_lane
from lanewright.psyche.record import open_record

# What only that life has met, and the event that asks both lives for it.
SECRETS = {
    "Ash": ("The ferryman Osric hides a brass compass in the chapel bell.", "A child asks for Osric's brass compass."),
    "Birch": ("The beekeeper Maud sews a ruby thimble into her veil.", "A pedlar asks for Maud's ruby thimble."),
}
REMARKS = (
    "I distrust the {} and envy the {}, and I will not say so to anyone.",
    "I make a note of the {}, and decide to see about the {} tomorrow.",
    "I dream of the {}, with the {} shining a long way behind it.",
    "I would be glad to hear more of the {}, and of the {} too.",
    "I hold the {} and the {} together, and I am calm about both.",
)


def command(*words):
    return subprocess.Popen([sys.executable, "-m", "lanewright", "psyche", *words, "--json"], stdout=subprocess.PIPE)


def result(process):
    document = json.loads(process.communicate()[0])
    if process.returncode:
        sys.exit(str(document))
    return document


def write_past(folder, name):
    """Epochs of this life's half of the built-in prose, until every voice is over its dream threshold."""
    prose = files("lanewright.workloads").joinpath("prose.txt").read_text().split("\n\n")
    scenes = [" ".join(paragraph.split()) for paragraph in prose[texts.NAMES.index(name) :: 2]]
    scenes.insert(1, SECRETS[name][0])
    rng, path = random.Random(0), folder / f"{name}.jsonl"
    journals = [Journal(each.name, each.budget_tokens, system=each.system(name)) for each in read_cast(None)[0].voices]
    with path.open("w") as file:
        for scene in scenes:
            things = re.findall(r"\b(?:[Tt]he|[Aa]) (\w{4,})", scene)
            remarks = [remark.format(*rng.choices(things, k=2)) for remark in REMARKS]
            turns = [(texts.NARRATOR, scene), *zip(texts.VOICES, remarks, strict=True)]
            print(json.dumps({"turns": [{"speaker": who, "text": text} for who, text in turns]}), file=file)
            for journal in journals:
                journal.append(turns)
            if all(journal.usage.dream_due for journal in journals):
                return path
    sys.exit("the prose is too short to fill a journal")


def lane(folder, build, **changes):
    """Options for the small lane, as it is or with another build or knob."""
    if not (build or changes):
        return []
    settings = small_lane(read_cast(None)[0], lives=2)
    settings["knobs"] |= changes
    if build:  # one that is compiled for this CPU has no need of the pinned build's cache settings
        settings["build"] = {"executable": str(build.absolute())}
        settings["knobs"] |= {"flash_attention": True, "kv_cache_dtype": "f16"}
    (folder / "lane.yaml").write_text(json.dumps(settings))
    return ["--lane", str(folder / "lane.yaml")]


def plain(epochs, *options):
    return result(command("run", "--epochs", str(epochs), "--pair", *options))


def seeded(folder, *options):
    before, seeds = runs.folders(), [f"--past={name}={write_past(folder, name)}" for name in texts.NAMES]
    process = command("run", "--epochs", "5", "--pair", *seeds, *options)
    while process.poll() is None and runs.folders() == before:
        time.sleep(0.1)
    for _, cue in SECRETS.values():
        result(command("inject", "last", cue))
    return result(process)


def share(requests):
    cached, prompted = (sum(request[name] for request in requests) for name in ("cached_tokens", "prompt_tokens"))
    return f"{cached / prompted:.3f} ({cached:,} of {prompted:,} tokens, {len(requests)} requests)"


def first_tries(events):
    return [request for event in events for request in {r["voice"]: r for r in event["requests"][::-1]}.values()]


def delivered(run, epochs):
    """How many of the Personas' turns stand in that epoch of every journal of the other life."""
    count = 0
    for event in epochs:
        other = next(name for name in run.names if name != event["life"])
        said = next(turn["text"] for turn in event["turns"] if turn["speaker"] == texts.SPEAKER)
        journals = [
            Journal(path=journal_folder(run.folder, other, each.name), read_only=True) for each in run.cast.minds
        ]
        lived = [journal.life()[event["epoch"] - run.epochs - 1] for journal in journals]
        count += all((texts.WORLD, f'{event["life"]} says: "{said}"') in epoch.turns for epoch in lived)
    return count


def report(summary):
    with open_record(runs.find(summary["id"])) as run:
        events = [event for event in run.events() if not event.get("seeded")]
        epochs = [event for event in events if event["kind"] == "epoch"]
        print("  warm share, all requests:", share([request for event in events for request in event["requests"]]))
        print("  without retries, which are almost wholly cached:", share(first_tries(events)))
        print("  without dreams and retries:", share(first_tries(epochs)))
        early = [request for event in epochs if event["epoch"] <= 2 for request in event["requests"]]
        print("  in the first two epochs:", share(early))
        print(f"  crossings: {summary['crossings']} of {len(epochs)} turns; {delivered(run, epochs)} in every journal")
    print(f"  situations: {summary['situations']}; refused drafts: {summary['refused_drafts']}")
    for life in summary["lives"]:
        name = life["life"]
        dreams = [event for event in events if event["life"] == name and event["kind"] == "dream"]
        turns = [turn for event in epochs if event["life"] == name for turn in event["turns"]]
        foreign = [memory for turn in turns for memory in turn["memories"] if not memory["owner"].startswith(name)]
        secret, cue = next(theirs for other, theirs in SECRETS.items() if other != name)
        hits = result(command("search", summary["id"], cue, "--life", name))["hits"]
        print(
            f"  {name}: {len(dreams)} dreams ({sum(bool(dream['extractive']) for dream in dreams)} partly quoted),",
            f"{life['silences']} silences, {life['reminiscences']} reminiscences, {len(foreign)} of them the other's;",
            f"the other's secret surfaced {sum(memory['text'] == secret for memory in foreign)} times,",
            f"and a search finds it {sum(hit['text'] == secret for hit in hits)} times",
        )
    started = (process for process in psutil.process_iter(["environ"]) if process.pid != os.getpid())
    mark = ("PSYCHE_BENCHMARK", os.environ["PSYCHE_BENCHMARK"])
    print("  processes left:", sum(mark in (process.info["environ"] or {}).items() for process in started), flush=True)


CASES = {
    "defaults": lambda folder, build: plain(8, *lane(folder, build)),
    "isolated": lambda folder, build: seeded(folder, *lane(folder, build)),
    "shared": lambda folder, build: seeded(folder, *lane(folder, build), "--share-archives"),
    "uncached": lambda folder, build: plain(2, *lane(folder, build, prefix_caching=False)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--home", type=Path, help="keep the runs here, to look at them afterwards")
    parser.add_argument("--build", type=Path, metavar="LLAMA_SERVER", help="in place of the pinned build")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"LANEWRIGHT_HOME": str(options.home or Path(folder, "home")), "PSYCHE_BENCHMARK": folder}
        for case in options.cases or CASES:
            started = time.monotonic()
            summary = CASES[case](Path(folder), options.build)
            print(f"{case}: {summary['epochs']} epochs in {time.monotonic() - started:.0f} s")
            report(summary)


if __name__ == "__main__":
    main()
