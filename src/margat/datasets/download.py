"""Finds a data set's file in `MARGAT_DATA` or the cache, or downloads it."""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path

from margat.errors import MargatError


@cache
def _checksums() -> dict[str, str]:
    lines = Path(__file__).with_name("checksums.txt").read_text().splitlines()
    return dict(line.split() for line in lines)


def fetch(dataset: str, name: str, address: str) -> Path:
    """The file, checked against its pinned SHA-256. `ppi.zip` has none, as two editions are in use."""
    expected = _checksums().get(name)
    folder = os.environ.get("MARGAT_DATA")
    if folder and (path := Path(folder).expanduser() / dataset / name).is_file():
        if expected and hashlib.sha256(path.read_bytes()).hexdigest() != expected:
            raise MargatError(
                f"{path}: its checksum is not the published file's. Delete it, or replace it from {address}."
            )
        return path

    import pooch

    cache_folder = Path(pooch.os_cache("margat")) / dataset
    pooch.get_logger().setLevel("ERROR")
    if not (cache_folder / name).exists():
        print(f"Downloading {address}", file=sys.stderr)
    try:
        return Path(pooch.retrieve(address, expected, fname=name, path=cache_folder))
    except (OSError, ValueError) as error:
        cause = "its checksum is not the pinned one" if "SHA256" in str(error) else type(error).__name__
        raise MargatError(
            f"Could not download {address} ({cause}). Try again, or put the file at "
            f"FOLDER/{dataset}/{name} and set MARGAT_DATA=FOLDER."
        ) from error
