"""Tells a database's URL from a path, and the parts of one that may be shown from those that may be secret."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from margat.errors import MargatError

if TYPE_CHECKING:
    from sqlalchemy import URL

FILE_DATABASES = ("sqlite", "duckdb")
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
# The keys of a URL's query that are kept. Drivers take secrets under too many names to list those.
_HARMLESS = (
    "application_name charset connect_timeout database dbname driver host immutable mode port role schema service "
    "sslmode sslrootcert timezone unix_socket uri user warehouse"
)


def is_database_url(source: Any) -> bool:
    """What only looks like one counts too, since an error about a path would print it."""
    return isinstance(source, str) and re.match(r"[A-Za-z][\w+:.-]+://|(\w+=\S* +)*(password|pwd)=", source) is not None


def parsed(url: str, folder: Path) -> "URL":
    """A file's relative path starts from `folder`."""
    import sqlalchemy as sql

    try:
        parts = sql.make_url(url)
    except (sql.exc.ArgumentError, ValueError):
        parts = None
    if parts is not None and parts.get_backend_name() in FILE_DATABASES and not (parts.host or parts.password):
        is_path = parts.database and "uri" not in parts.query and not parts.database.startswith(("md:", ":memory:"))
        return (
            parts.set(database=str((folder / Path(parts.database or "").expanduser()).resolve())) if is_path else parts
        )
    # After a second @, a part of the password would pass for the host or the database.
    if parts is None or url.partition("://")[2].partition(":")[2].count("@") > (parts.password is not None):
        raise MargatError(
            "The database's URL can't be read. Write it as dialect://user:password@host/name, with any @ in the "
            "password as %40."
        )
    return parts.set(drivername=_DRIVERS.get(parts.drivername, parts.drivername).replace("postgres+", "postgresql+"))


def zone_of(url: "URL") -> str | None:
    """The setting `timezone`, in which an offset's `+` has been read as a space."""
    return str(url.query["timezone"]).replace(" ", "+") if "timezone" in url.query else None


def _is_harmless(key: str, value: Any) -> bool:
    if key == "options":
        return re.fullmatch(r"-c ?search_path=[\w,]+", str(value)) is not None
    return key.lower() in _HARMLESS.split() and re.search(r"[=;]", str(value)) is None


def public_name(url: "URL") -> str:
    """Safe to print and to save."""
    hidden = [key for key, value in url.query.items() if not _is_harmless(key, value)]
    database = (
        url.database
        if url.get_backend_name() in FILE_DATABASES
        else url.database and re.split(r"[;\s]\w+=", url.database)[0]
    )
    return url.difference_update_query(hidden)._replace(password=None, database=database).render_as_string()


def without_secrets(text: str, url: "URL") -> str:
    """A driver's message may repeat any of them, or a part of one that is a list of settings."""
    values = [
        each for key, own in url.normalized_query.items() if not _is_harmless(key, url.query[key]) for each in own
    ]
    secrets = {
        url.password or "",
        quote(url.password or "", safe=""),
        *values,
        *(part for value in values for part in re.findall(r"=\s*'?([^\s;']+)", value)),
    }
    secrets |= set(re.findall(r"[;\s]\w+=([^\s;]+)", url.database or ""))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
