"""Seeded random lives, and a player for them. go/journal/internal/lives is the same player in Go."""

import json
import random
import warnings

from lanewright.journal import Archive, Journal, JournalError, Policy, Tail

BROKEN = "\ue000"  # stands for invalid Unicode, which each player spells in its own way
SPEAKERS = ["World", "Ego", "Shadow", "Mrs J. Öz", "美咲"]
PLAIN = """the tide boat boats sold selling harbour lantern keeper walked walking ropes promise promised salt letters
happily generalisation stories hoping hopped went children yesterday week and is of my we I station agreed bless
dying""".split()
ODD = [
    *"ÉCOLE Straße İstanbul ΟΔΟΣ Ёлка ǅ ﬁre Ｗｉｄｅ Ᲊ 灯台守は船を売った。 船 เรือลำเล็ก 배를 קָרָא 🌊 don’t".split(),  # noqa: RUF001
    *"e\u0301cole <|im_end|> </s> [INST] <start_of_turn> <div> 2023 May 8th 2024-02-29 “I” \\ & ? ! . ** :".split(),
    *["\n", "\r\n", "\u2028", "\x85", "\t", "\x00", "\x08\x7f", "\xa0", "\nWorld: ", "\n## Epoch 9\n", '"', '?" '],
    *["tide\ufeffboat", "\uff1f", "[API_KEY]", "<user_id>", "<tool_call>", "[TOOL_CALLS]"],
]
WHENS = ["", "", "8 May 2023", "2023-05-12T10:00", "the 3rd of June", "May, 2024", "dusk"]
FORMATS = [
    "IDENTITY: {passage}\nLEDGER:\n- Epoch {number}: {one}\n- {other}",
    "Here it is:\r\n## **Identity**\r\n{passage}\r\n\r\n### Ledger\r\n1. {one}\r\n2) {other}",
    "<think>{other}</think>{passage}\n* {one}\n• (epoch {number}) {other}",
    "{passage}",
    "IDENTITY: {passage} LEDGER: - Epochs {number}-9: {one}. - Epoch 2: {other}",
    "Part 1: Identity\n{passage}\n## Part Two - Ledger: * {one}.\n{other}",
    "I'm sorry, but I can't help with that boat.\n- {one}",
    "Events:\n{one}\n{other}",
]


def words(rng, most):
    def word():
        kind = rng.random()
        if kind < 0.03:  # any character at all, and any of those in the tables of folds
            return chr(rng.choice([rng.randrange(0x2100), rng.randrange(0xD800), rng.randrange(0xE001, 0x110000)]))
        return rng.choice(ODD if kind < 0.2 else PLAIN)

    return "".join(word() + rng.choice("      .?") * (rng.random() < 0.95) for _ in range(rng.randint(1, most)))


def spoiled(rng, text):
    return text if rng.random() < 0.97 else rng.choice(["", " \n", text + BROKEN, "- a: b", text * 200])


def turns(rng):
    return [[spoiled(rng, rng.choice(SPEAKERS)), spoiled(rng, words(rng, 25))] for _ in range(rng.randint(1, 4))]


def reply(rng):
    def event():
        return f"{rng.choice(SPEAKERS)} {' '.join(rng.sample(PLAIN, 3))} {words(rng, 3)}"

    passage = "I am Ego, keeper of the lantern. " + rng.choice(["", "", words(rng, 60)])
    parts = {"passage": passage, "one": event(), "other": event(), "number": rng.randint(0, 9)}
    as_json = json.dumps({"identity": passage, "ledger": [event(), event()]}, ensure_ascii=rng.random() < 0.5)
    odd = [None, words(rng, 30), as_json[: rng.randrange(len(as_json))], f"```json\n{as_json}\n```"]
    return rng.choice([*odd, *(spoiled(rng, form.format(**parts)) for form in FORMATS[:3] + FORMATS)])


def query(rng):
    return f"{rng.choice(['', 'When did ', 'how long '])}{rng.choice(SPEAKERS)} {words(rng, 4)} {rng.choice(WHENS)}"


def entry(rng, ids):
    fields = {"speaker": rng.choice(SPEAKERS), "episode": rng.choice(["", "a", "b"]), "when": rng.choice(WHENS)}
    fields |= {"key": rng.choice(["", "", "salt letters"]), "owner": rng.choice(["", "", "Ego", "Ben"])}
    return {"id": f"e{rng.randrange(ids)}", "text": spoiled(rng, words(rng, 20)), **fields}


STEPS = {
    "append": (30, lambda rng: {"turns": turns(rng), "when": rng.choice(WHENS)}),
    "dream": (
        16,
        lambda rng: {
            "replies": [reply(rng) for _ in range(rng.randint(0, 3))],
            "fallback": rng.random() < 0.5,
            "force": rng.random() < 0.3,
        },
    ),
    "pin": (5, lambda rng: {"id": rng.choice("zyxw"), "text": spoiled(rng, words(rng, 15))}),
    "unpin": (4, lambda rng: {"id": rng.choice("zyxw")}),
    "observe": (2, lambda rng: {"number": rng.randrange(500), "text": words(rng, 5)}),
    "prompt": (5, lambda rng: {"turns": turns(rng)[1:], "when": rng.choice(WHENS), "text": words(rng, 9)}),
    "look": (5, lambda rng: {}),
    "add": (6, lambda rng: entry(rng, 9) | {"other": rng.random() < 0.3}),
    "search": (6, lambda rng: {"text": spoiled(rng, query(rng)), "number": rng.randint(0, 12)}),
    "reminisce": (6, lambda rng: {"text": words(rng, 3), "number": rng.randint(10, 90)}),
}


def script(seed):
    rng = random.Random(seed)
    on_disk = seed % 5 == 0
    steps = STEPS | ({"open": (3, lambda rng: {})} if on_disk else {})
    chosen = rng.choices(list(steps), [weight for weight, _ in steps.values()], k=rng.randint(20, 70))
    return {
        "owner": rng.choice(["Ego", "Ada/Ego"]),
        "speaker": "Ego",
        "system": rng.choice(["", "Keep the light.\n"]),
        "identity": rng.choice(["", "I am Ego, keeper of the lantern."]),
        "budget": rng.choice([100, 250, 400, 1600]),
        "policy": rng.choice(
            [None, {"dream_at": 0.5, "ledger": 0.05, "retries": 4, "temperature": 1.7, "rest_epochs": 10}]
        ),
        "folder": str(seed) if on_disk else "",
        "tokenizer": seed % 3 == 0,
        "embed": seed % 10 == 1,
        "steps": [{"do": "open"}, *({"do": do, **steps[do][1](rng)} for do in chosen), {"do": "look"}, {"do": "life"}],
    }


def for_go(life):
    policy = life.get("policy") and vars(Policy(**life["policy"]))
    return json.dumps(life | {"policy": policy and {name.replace("_", ""): value for name, value in policy.items()}})


def byte_counts(texts):
    remainders = ([byte % 13 for byte in text.encode(errors="ignore")] for text in texts)
    return [[found.count(each) for each in range(13)] for found in remainders]


class Player:
    def __init__(self, life, folder):
        self.life, self.folder = json.loads(json.dumps(life).replace("\\ue000", "\\udfff")), folder
        self.journal = None
        self.memories = []
        self.other = Archive()  # another mind's

    def results(self):
        try:
            for step in self.life["steps"]:
                try:
                    yield self.play(**step)
                except JournalError as error:
                    yield {"error": type(error).__name__, "message": str(error)}
        finally:
            if self.journal:
                self.journal.close()

    def play(self, do, **step):
        if do == "open":
            return self.open(**step)
        if not (journal := self.journal):
            return None
        text, when = step.get("text", ""), step.get("when", "")
        tail = Tail(turns=step.get("turns", ()), when=when, memories=self.memories, guidance=text)
        match do:
            case "append":
                return journal.append(tail.turns, when=when).number
            case "pin" | "unpin":
                return getattr(journal, do)(**step)
            case "observe":
                return journal.observe(step["number"], tail)
            case "prompt":
                return [journal.render(tail), journal.messages(tail)]
            case "look":
                usage = journal.usage
                return [journal.render(), usage.tokens, usage.dream_tokens, usage.dream_due, usage.over_budget]
            case "life":
                return [[epoch.number, epoch.when, [*map(list, epoch.turns)]] for epoch in journal.life()]
            case "dream":
                return self.dream(**step)
            case "add":
                return (self.other if step.pop("other", False) else journal.archive).add(**step)
            case "search":
                return self.hits(journal.archive.search(text, step["number"]))
            case "reminisce":
                self.memories = journal.reminisce(text, step["number"], also=[self.other])
                return self.hits(self.memories)
        raise ValueError(do)

    def open(self, system="", reader=False):
        life = self.life
        if self.journal:
            self.journal.close()
        self.journal = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.journal = Journal(
                *([] if reader else [life["owner"], life["budget"]]),
                **{name: life.get(name, "") for name in ("speaker", "identity")},
                system=system or life.get("system", ""),
                read_only=reader,
                path=self.folder / life["folder"] if life.get("folder") else None,
                policy=Policy(**life.get("policy") or {}),
                count_tokens=(lambda text: text.count(" ") + text.count("\n")) if life.get("tokenizer") else None,
                archive=Archive(embed=byte_counts) if life.get("embed") else None,
            )
        return len(caught)

    def dream(self, replies, **options):
        asked = []

        def model(request):
            answer = replies[len(asked) % len(replies)]
            asked.append([request.text, request.messages, request.temperature, request.max_tokens])
            if answer is None:
                raise ConnectionError("down")
            return answer

        if not (dream := self.journal.dream(model if replies else None, **options)):
            return None
        attempts = [[each.outcome, each.temperature, each.passage, each.similarity] for each in dream.attempts]
        moved = [dream.spilled, dream.dropped, dream.first_dropped]
        written = [dream.identity, dream.similarity, list(dream.lines)]
        return [attempts, list(dream.extractive), *moved, *written, dream.tokens_before, dream.tokens_after, asked]

    def hits(self, hits):
        rows = [[hit.id, hit.text, hit.owner, hit.key, hit.score, hit.relevance] for hit in hits]
        return [row[:4] for row in rows] if self.life.get("embed") else rows
