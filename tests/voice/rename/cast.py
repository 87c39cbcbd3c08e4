"""An invented story with a cast, for the renamer to find."""

import json

from lanewright.progress import Progress
from lanewright.voice.corpus.folder import open_corpus
from lanewright.voice.rename.run import rename_corpus
from tests.voice.corpus.books import built, prose, wrapped

# Told by Wenna, who never says "she" of herself: every pronoun near her name is a man's.
SCENES = [
    """\
I came to Polvarth in the spring, and lodged at Heron House with Mrs. Quayle. The marsh lay all round, and a long dyke.
"Wenna, come in," said Mr. Trelask, and he shut his book. I saw that Mr. Trelask had aged.
"Poor Wenna is wet through, and he knows it, and he laughs." "Is Wenna here yet? He has his doubts."
"Tell Wenna that he has lost his key." "I told Wenna what he said of his boat."
That evening Ysolde sat down, and she took up her work. Later Ysolde laughed, for she had dropped her needle.
I found Jory in the yard, where he was mending his net. When Jory rose, he knocked his head. Then Jory said he was off.
Soon Ysolde said that she would walk. We met Miss Marsh and an Ostrey, for the Ostreys were everywhere.""",
    """\
Hobnell's cart stood by the gate. A board on the shed read ZEBULON KITTOW, and I read it twice.
It was Sir Digory who paid, and Aunt Keren who counted. Miss Marsh came on Monday from England with a French novel.
"TRELASK!" cried Jory. Mr. Trelask's hat was off, and the Quayles stared; so did Mr. O'Keel and young Zoë.
Long did I wait for Mrs. Long, who lived in Polvarth. Marsh birds called. I wrote to Mr. Ostrey and to Miss Marsh.
We drank at the Black Swan, for a black swan was the sign of the Black Swan, and a heron stood near Heron House.""",
]
NAMES = "Polvarth Quayle Wenna Trelask Ysolde Jory Ostrey Hobnell Zebulon Kittow Digory Keren O'Keel Zoë".split()
_CAPITALS = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG, or the quick brown fox jumps over the lazy dog."


def story(*more):
    chapters = [
        [*prose(at, 2), *scene.split("\n")] for at, scene in enumerate([*SCENES, "\n".join([_CAPITALS, *more])])
    ]
    return "\n\n".join(f"Chapter {at}\n\n{wrapped(each)}" for at, each in enumerate(chapters, 1))


class Renamed:
    def __init__(self, folder, *books, **options):
        self.source = built(folder, *(books or [story()]), force=True)
        self.out, self.map = folder / "renamed", folder / "renamed/names.yaml"
        self.again(**options)

    def again(self, **options):
        self.outcome = rename_corpus(self.source.path, self.out, Progress(), **options)
        self.corpus = open_corpus(self.out)
        self.kinds = {entry.name: entry.kind for entry in self.outcome.entries}
        self.copies = json.loads((self.out / "renaming.json").read_text())["copies"]
        return self

    def text(self, copy=1):
        return "\n\n".join(chapter.text for chapter in self.corpus.chapters if chapter.copy == copy)

    def edit(self, name, line):
        """Put this line in place of a name's."""
        lines = [each for each in self.map.read_text().split("\n") if not each.startswith(f"  {name}:")]
        self.map.write_text("\n".join([*lines, line, ""]))
        return self
