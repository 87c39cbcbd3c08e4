"""Queries, each with the passage that answers it. Neighbours share a subject, so that each has a near miss."""

from __future__ import annotations

QUERIES_AND_PASSAGES = (
    (
        "why does the sea rise and fall twice a day",
        "Tides come from the pull of the Moon. As the Earth turns, each coast passes through two bulges of water.",
    ),
    (
        "what makes ocean water salty",
        "Rain wears minerals from rocks, and rivers carry them to the sea. The water evaporates and the salt stays.",
    ),
    (
        "how long should bread dough rise",
        "Leave the dough in a warm place for an hour or two, until the yeast has doubled its size, before you bake it.",
    ),
    (
        "how to keep rice from sticking together",
        "Rinse the grains until the water runs clear, to wash off the starch, and do not stir the rice while it cooks.",
    ),
    (
        "Python: sort a list of dicts by a key",
        "def by_age(people):\n    return sorted(people, key=lambda person: person['age'])  # a new, sorted list",
    ),
    (
        "SQL to count the orders of each customer",
        "SELECT customer_id, COUNT(*) AS orders FROM orders GROUP BY customer_id ORDER BY orders DESC;",
    ),
    (
        "Can I get a refund for a cancelled flight?",
        '{"policy": "cancellation", "text": "If the airline cancels your flight, the fare is paid back in 7 days."}',
    ),
    (
        "How heavy may my hand luggage be?",
        "Each passenger may bring one cabin bag of up to 8 kg. Heavier luggage must be checked in at the desk.",
    ),
    (
        "Wann fährt der letzte Zug nach München?",
        "Der letzte Zug nach München fährt um 23:40 Uhr von Gleis 7. Am Wochenende fährt er eine Stunde später.",
    ),
    (
        "¿A qué hora abre el museo los domingos?",
        "Los domingos el museo abre a las diez de la mañana y cierra a las tres. La entrada es gratis para los niños.",
    ),
    (
        "東京の明日の天気",
        "明日の東京の天気は雨で、気温は十二度まで下がるでしょう。",
    ),
    (
        "signs that a house plant gets too much water",
        "Yellow leaves, soft stems and soil that smells sour mean that a plant is overwatered. Let the pot dry out.",
    ),
)
