"""Accounts for every line of a file: it is the header, part of a row, or skipped for a reason."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

ROW = "\0row"  # the column that holds each row's line in its file


@dataclass
class Lines:
    rows: int = 0
    header: int = 0
    continued: int = 0  # further lines of values that hold line breaks
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    first_skipped: dict[str, int] = field(default_factory=dict)  # by reason, for lines among the rows

    def skip(self, reason: str, line: int, count: int = 1) -> None:
        """Record lines that were skipped below the header."""
        self.skipped[reason] += count
        self.first_skipped[reason] = min(line, self.first_skipped.get(reason, line))

    def notes(self, name: str) -> list[str]:
        return [
            f"{name}: skipped {reason} lines, {self.skipped[reason]:,} in all (first among the data: row {line})."
            for reason, line in self.first_skipped.items()
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "lines": self.header + self.rows + self.continued + self.skipped.total(),
            "header": self.header,
            "rows": self.rows,
            "continued": self.continued,
            "skipped": dict(self.skipped),
        }
