"""Reads a report's views from its data, as its script does."""

import json
import re
from typing import NamedTuple


class Reason(NamedTuple):
    effect: float | None
    text: str
    rows: list[dict]


class View(NamedTuple):
    sentence: str
    reasons: list[Reason]
    counts: str
    timeline: list[dict]
    links: list[dict]


def data_of(path):
    return json.loads(
        re.search(r'<script id="data" type="application/json">(.*?)</script>', path.read_text("utf-8"))[1]
    )


def views_of(path):
    """By id. A row has its cells, and its `key` and `labelled` if it has any."""
    data = data_of(path)
    texts = data["texts"]

    def row(number):
        table, key, *cells = data["rows"][number]
        label = data["marks"].get(str(number), [0])[0]
        cells = dict(zip(data["tables"][table]["columns"], (texts[cell] for cell in cells), strict=True))
        return cells | {"key": texts[key], "labelled": texts[label]}

    def reason(effect, text, *rows):
        return Reason(float(texts[effect].replace(",", "")) if effect else None, texts[text], list(map(row, rows)))

    return {
        row(own)["key"] + texts[suffix]: View(
            texts[sentence].replace("\0", row(own)["key"] + texts[suffix]),
            [reason(*each) for each in reasons],
            texts[counts],
            list(map(row, events)),
            [row(link[0]) for link in links],
        )
        for own, suffix, sentence, reasons, counts, events, links in data["views"]
    }
