"""Copies stored results into the manual, between `<!-- NAME -->` and `<!-- end -->`.

NAME is a path from the repository's root: a table of `margat reproduce`, or a benchmark's JSON.
"""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def table(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    rows = json.loads(text)["rows"]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([row.get(key, "") for key in columns] for row in rows)]
    cells = (
        [f"{cell:,g}" if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else cell for cell in line]
        for line in lines
    )
    return "".join("| " + " | ".join(line) + " |\n" for line in cells)


def filled(page: str) -> str:
    return re.sub(
        r"(<!-- (\S+/\S+) -->\n).*?(?=<!-- end -->)",
        lambda found: f"{found[1]}\n{table(ROOT / found[2])}\n",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in ROOT.glob("docs/**/*.md"):
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
