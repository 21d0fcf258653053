"""Tells a database's URL from a path."""

import re
from typing import Any


def is_database_url(source: Any) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+]+://", source) is not None
