"""The demo's synthetic tables: accounts with an interest, and links between them, some false."""

import datetime

import numpy as np
import polars as pl

_WORDS = {
    "cooking": "recipe bread oven spice soup pasta knife bake sauce dinner herbs roast",
    "cycling": "bike ride gears saddle climb wheel sprint gravel helmet tour pedal route",
    "gardening": "seeds soil compost roses prune weeds bloom shed tulips harvest mulch lawn",
    "music": "guitar chord piano album band tempo concert vinyl drums choir melody jazz",
}
_COMMON = "weekend love new daily friends photos life fan local club best tips learning home city team"
_NODES, _LINKS, _FALSE_LINKS, _CIRCLE = 1600, 4800, 600, 20


def example_tables(seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """The nodes, the edges, and a flag for each edge that was planted at random."""
    random, topics = np.random.default_rng(seed), list(_WORDS)
    circle = random.permutation(_NODES) // _CIRCLE  # friends, who mostly share an interest
    topic = np.where(random.random(_NODES) < 0.95, circle, random.integers(len(topics), size=_NODES)) % len(topics)
    vocabulary = " ".join([*_WORDS.values(), _COMMON, _COMMON]).split()

    def bio(own: str) -> str:
        return " ".join(random.choice(_WORDS[own].split() if random.random() < 0.22 else vocabulary) for _ in range(7))

    ids = pl.Series([f"a{number:04}" for number in range(_NODES)])
    nodes = pl.DataFrame(
        {
            "id": ids,
            "bio": [bio(topics[number]) for number in topic],
            "region": np.array(["north", "south", "east", "west", "centre"])[
                (circle + (random.random(_NODES) < 0.2)) % 5
            ],
            "posts": random.lognormal(3 + 0.15 * topic, 1.2).astype(int),
            "joined": [
                datetime.date(2020, 1, 1) + datetime.timedelta(int(days)) for days in random.integers(1500, size=_NODES)
            ],
            "label": [topics[number] if random.random() < 0.9 else None for number in topic],
        }
    )
    members, links = np.argsort(circle, kind="stable").reshape(-1, _CIRCLE), {}  # type: ignore[var-annotated]
    while len(links) < _LINKS + _FALSE_LINKS:
        false = len(links) >= _LINKS
        pair = random.choice(_NODES if false else members[random.integers(len(members))], 2, replace=False)
        links.setdefault((pair.min(), pair.max()), false)
    order = random.permutation(len(links))
    source, target = np.array(list(links))[order].T
    return (
        nodes,
        pl.DataFrame({"source": ids.gather(source), "target": ids.gather(target)}),
        np.array(list(links.values()))[order],
    )
