"""A table's path, which may go on to name a sheet of a workbook: `book.xlsx#Orders`."""

import os
from pathlib import Path


def file_and_sheet(name: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """A `#` may also be a part of the file's name, or of the sheet's. The longest name that exists is the file's."""
    path = Path(name).expanduser()
    if not path.exists():
        file = path.name
        while file := file.rpartition("#")[0]:
            if (path.parent / file).is_file():
                return path.parent / file, path.name.removeprefix(f"{file}#")
    return path, None


def file_of(name: str | os.PathLike[str]) -> Path:
    return file_and_sheet(name)[0]


def table_name(name: str | os.PathLike[str]) -> str:
    """The sheet's name, or else the file's without its extensions."""
    file, sheet = file_and_sheet(name)
    return sheet or file.name.partition(".")[0]
