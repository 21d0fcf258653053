"""The links between two tables, or within one. A pair is an example, and no row has a label."""

from typing import ClassVar

import numpy as np

from margat.database import Database, Examples
from margat.targets.links import steps
from margat.targets.target import STORE_SERVES_ANY_RUN, Target, Work


class LinksTarget(Target):
    makes_labels = True
    refusals: ClassVar[dict[Work, str]] = Target.refusals | {
        "arrays": "This model learned its links from tables, and so needs those, or a store of them.",
        "encoded store": STORE_SERVES_ANY_RUN,
        "rows": "These tables were read to predict links. Use `margat train`, or LinkPredictor.",
    }

    infer = staticmethod(steps.infer)
    load = staticmethod(steps.load)

    def visible_rows(self, database: Database, learned: Examples) -> dict[str, np.ndarray]:
        """Those that were known before the test links."""
        tables = database.tables
        assert tables is not None and tables.schema.links is not None
        rows = {name: np.ones(table.frame.height, bool) for name, table in tables.tables.items()}
        return rows | {name: known < tables.schema.links.times[-1] for name, known in tables.known_times.items()}
