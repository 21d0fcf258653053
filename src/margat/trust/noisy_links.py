"""Finds the link columns of the table to predict that are noisy.

Links with many rows for each example are left alone. Their summaries outvote the wrong rows: on dblp, neither their
mean doubt nor summaries of the trusted rows gained anything.
"""

from margat.database import Database
from margat.trust.judge import LinkJudge

_FIRST_LOOK, _FEWEST_ROWS = 4000, 2000  # of each link. With fewer, chance would often make it seem noisy.
_NOISY = 0.1  # the share of wrong rows in some link, from which the model is told of them. Clean ffsd has under 0.01.
_WORTH_TELLING = 0.05  # the same, for each of the other links


def judges_of_noisy_links(database: Database, seed: int) -> dict[str, LinkJudge]:
    """By the links' names. There is none unless a first look finds one noisy."""
    links = [each for each in database.links.indexes_from(0) if each.is_to_one]
    links = [each for each in links if len(each.relation.rows) >= _FEWEST_ROWS]
    looks = (LinkJudge.fit(database, link, seed, _FIRST_LOOK) for link in links)
    if not any(look and look.is_telling and look.share >= _NOISY for look in looks):
        return {}
    judges = {link.relation.name: LinkJudge.fit(database, link, seed) for link in links}
    return {name: each for name, each in judges.items() if each and each.is_telling and each.share >= _WORTH_TELLING}
