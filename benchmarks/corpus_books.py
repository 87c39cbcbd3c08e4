"""Build and rename four real novels, and check the result.

    python benchmarks/corpus_books.py FOLDER

FOLDER holds Project Gutenberg's plain texts 1028, 1260, 9182 and 1342, each with its number in its name. Beside the
chapters stands what counting the lines that start with "Chapter" would give. Exits 1 if any check fails.

The rules were written with these four books at hand, so they are not a test on unseen books.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from lanewright.voice.rename.namemap import read_map

CHAPTERS = {"1028": 25, "1260": 38, "9182": 42, "1342": 61}
BOILERPLATE = re.compile(
    r"(?i)gutenberg|\be-?(?:book|text)|proofreader|transcrib(?:er|ed from)|\.jpg|^chapter [\divxl]+\b"
)
# Model-labelled, from a knowledge of the books. The rules were written with these books at hand.
FEMALE = """Jane Elizabeth Lucy Lydia Mary Adele Bessie Catherine Frances Ginevra Lizzy Charlotte Paulina Polly Diana
Kitty Helen Georgiana Eliza Hannah Grace Rosine Zoraide Leah Sophie Louisa Blanche Caroline Maria Justine
Rosamond""".split()
MALE = "John Graham Paul William Edward Victor George Alfred Charles Robert Richard Yorke Isidore".split()
OTHERS = """Rochester Eyre Thornfield Lowood Gateshead Snowe Villette Bretton Emanuel Crimsworth Hunsden Pelet Reuter
Darcy Bennet Bingley Wickham Pemberley Longbourn Netherfield Reed Rivers Beck Poole""".split()


def lanewright(*words: object) -> dict:
    started = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "lanewright", *map(str, words), "--json"], stdout=subprocess.PIPE
    ) as run:
        document = json.load(run.stdout)
        usage = os.wait4(run.pid, 0)[2]
    seconds = f"{time.monotonic() - started:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"
    print(f"{words[0]} {words[1]}: {document.get('verdict')}; {seconds}, {usage.ru_maxrss / 1024:.0f} MiB")
    return document


def text_of(folder: Path) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in sorted(folder.glob("works/**/*.txt")))


def check(books: Path, scratch: Path) -> dict[str, bool]:
    files = [next(books.glob(f"*{number}*.txt")) for number in CHAPTERS]
    corpus, renamed = scratch / "corpus", scratch / "renamed"
    works = lanewright("corpus", "build", *files, "--out", corpus)["works"]
    for file, work in zip(files, works, strict=True):
        by_lines = len(re.findall(rb"(?im)^chapter\b", file.read_bytes()))
        print(f"  {work['title']:20} {work['chapters']} chapters ({by_lines} by lines), {work['words']:,} words")
    checks = {
        "chapters": [work["chapters"] for work in works] == list(CHAPTERS.values()),
        "no boilerplate": not any(map(BOILERPLATE.search, text_of(corpus).split("\n"))),
        "verify": lanewright("corpus", "verify", corpus)["verdict"] == "pass",
    }

    result = lanewright("adapter", "rename", corpus, "--out", renamed)
    print(f"  {result['names']}, {result['replacements']:,} replacements, {len(result['review'])} held for review")
    print(f"  {result['gate']['watched']} watched, {len(result['gate']['leaks'])} survive, {result['gate']['control']}")
    kinds = {entry.name: entry.kind for entry in read_map(renamed / "names.yaml").entries}
    labels = dict.fromkeys(FEMALE, "female") | dict.fromkeys(MALE, "male")
    genders = Counter(
        "right" if kinds[name] == label else "wrong" if kinds[name] in ("female", "male") else kinds[name]
        for name, label in labels.items()
    )
    left = Counter(re.findall(rf"\b(?:{'|'.join([*labels, *OTHERS])})\b", text_of(renamed)))
    print(f"  genders of {len(labels)} first names: {dict(genders)}")
    print(f"  of {len(labels) + len(OTHERS)} known names, a plain search still finds {dict(left) or 'none'}")
    checks |= {"no name survives": result["verdict"] == "pass", "no gender is wrong": not genders["wrong"]}

    with next(renamed.glob("works/*/copy-1/007.txt")).open("a") as chapter:
        chapter.write("\nIt was Rochester's horse.\n")
    leaks = lanewright("adapter", "leaks", renamed)["leaks"]
    return checks | {"a planted name is caught": [leak["name"] for leak in leaks] == ["Rochester"]}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        checks = check(Path(sys.argv[1]), Path(scratch))
    for name, passed in checks.items():
        print("pass" if passed else "FAIL", name)
    sys.exit(not all(checks.values()))
