"""Seeded material with rare names in it."""

from random import Random

from lanewright.workloads.prose import filler_sentence


def diary(sentences, seed=0):
    random = Random(seed)

    def entry(number):
        name = "".join(random.choices("bdgklmnprstv", k=3)) + "".join(random.choices("aeiou", k=2)) + f"x{number}"
        visit = f" On day {number} of the {random.choice(['wet', 'dry'])} season we met {name.title()} near the mill."
        return "".join(filler_sentence(random)) + visit * (number % 2) + "\n\n" * (number % 5 == 0)

    return "".join(map(entry, range(sentences)))
