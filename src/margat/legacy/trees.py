"""The second links that trees of format 2 followed."""

from margat.features.summaries import Path, Summaries

_MOST_COLUMNS = 600


def first_paths(summaries: Summaries) -> list[Path]:
    """They were taken in the schema's order, until the columns so far were too many."""
    near, far = summaries.widths()
    paths: list[Path] = []
    for path in far:
        taken = sum(width for first, width in near.items() if first <= path[0]) + sum(far[each] for each in paths)
        if taken < _MOST_COLUMNS:
            paths.append(path)
    return paths
