"""What the rows at the end of a link are called, from the user's own names for tables and columns.

A column of ids is called after what it names. No other name is bent by more than a final s, and no pattern has a verb
that must agree with one.
"""

import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from margat.database import Database
from margat.database.index import LinkIndex
from margat.inputs.words import count_text
from margat.tables.names import thing_named

# The words by which two link columns tell which way a row goes.
_FROM = {"source", "src", "from", "sender", "payer", "origin", "caller", "follower", "citing"}
_TO = {"target", "dst", "dest", "destination", "to", "receiver", "recipient", "payee", "callee", "followee", "cited"}
# What one end did to the other, by a word of the table's name or of its first column's.
_DEEDS = {
    **dict.fromkeys(("payment", "payments", "payer"), "paid"),
    **dict.fromkeys(("citation", "citations", "cites", "citing"), "cited"),
    **dict.fromkeys(("calls", "caller"), "called"),
    **dict.fromkeys(("follows", "follower"), "followed"),
    "ratings": "rated",
}
_UNNAMED = {"nodes": "rows", "edges": "links"}
_PEOPLE = {
    "account", "applicant", "buyer", "candidate", "client", "contact", "customer", "doctor", "donor", "driver",
    "employee", "guest", "member", "patient", "people", "person", "player", "student", "subscriber", "user",
}  # fmt: skip


class Noun(NamedTuple):
    """Such as "its orders", or "the accounts that it paid"."""

    one: str
    many: str
    tail: str = ""  # that follows either, with its leading space
    article: str = "the"  # or "its", or "their"

    def narrowed(self, words: str) -> "Noun":
        return self._replace(tail=f"{self.tail} {words}") if words else self

    def described(self, word: str) -> "Noun":
        return self._replace(one=f"{word} {self.one}", many=f"{word} {self.many}")

    @property
    def bare(self) -> str:
        return self.many + self.tail

    @property
    def all(self) -> str:
        return f"{self.article} {self.bare}"

    def single(self, which: str = "") -> str:
        return " ".join(filter(None, [self.article, which, self.one])) + self.tail

    def counted(self, count: float) -> str:
        text = count_text(count) if count else "no"
        return f"{text} {self.one if text == '1' else self.many}{self.tail}"

    def saying(self, count: int, total: int, verb: Literal["be", "have"], which: str = "") -> str:
        """The start of a sentence, such as "3 of its 4 orders have". `which` may be "last"."""
        plural, singular, denied = ("are", "is", "is not") if verb == "be" else ("have", "has", "does not have")
        return (
            f"{self._some(count, total, which)} {plural if count > 1 else singular if count or total > 1 else denied}"
        )

    def _some(self, count: int, total: int, which: str) -> str:
        if total == 1:
            return self.single("one")
        article = f"{self.article} {which}".strip()
        if count < total:
            return f"{f'{count:,}' if count else 'none'} of {article} {self.counted(total)}"
        if total == 2:
            return f"both {'' if article == 'the' else f'of {article} '}{self.bare}"
        return f"all {'' if article == 'the' else f'of {article} '}{self.counted(total)}"

    def existing(self, count: float) -> str:
        """A whole sentence."""
        return (
            f"{'it has' if self.article == 'its' else 'there is' if count == 1 else 'there are'} {self.counted(count)}"
        )


def table_name(name: str) -> str:
    return name.removesuffix(" (values)")


def noun_of_name(name: str) -> Noun:
    """Of a table's rows."""
    if not re.search(r"[^sui]s$", name):
        return Noun(f"{name} row", f"{name} rows")
    return Noun(f"row of {name}" if re.search(r"[hisx]es$", name) else name[:-1], name)


def noun_of_table(database: Database, table: str) -> Noun:
    """A table that the user didn't name is called after its file, if that has a plural for a name."""
    roles = None if database.schema is None else database.schema.tables.get(table)
    if roles is not None and roles.values:  # which is named after a column
        name = ", ".join(map(thing_named, table_name(table).split(", ")))
        return Noun(name, f"{name} values" if name.endswith(tuple("hsxyz")) else f"{name}s")
    table = (roles and roles.late_of) or table
    if table in _UNNAMED and database.tables is not None and table in database.tables.given.tables:
        stem = PurePath(database.tables.given.tables[table].name).name.partition(".")[0]
        table = stem if re.fullmatch(r"[A-Za-z]+[^sui\W]s", stem) else table
    return noun_of_name(_UNNAMED.get(table, table))


def role_of(link: LinkIndex) -> str:
    """What a link column's one row is to the row that names it. A key of several columns goes by its table."""
    role = link.relation.roles[1]
    return table_name(link.tables[link.relation.types[1]].name) if "," in role else thing_named(role)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def are_people(table: str) -> bool:
    """As far as its name tells."""
    return any(word.removesuffix("s") in _PEOPLE for word in _words(table))


def _twins(database: Database, link: LinkIndex) -> list[str]:
    """The columns by which the link's rows name rows of its key's table."""
    if not link.is_link_column:
        return list(link.relation.roles) if link.owner_type == link.other_type else []
    links = {} if database.schema is None else database.schema.tables[link.relation.table].links
    return [column for column, table in links.items() if table == link.tables[link.owner_type].name]


def _own_role(link: LinkIndex) -> str:
    return link.relation.roles[link.sides[0]]


def _direction(database: Database, link: LinkIndex) -> str | None:
    """Whether the link's rows go "from" its key or "to" it, if their columns tell."""
    if link.topology is not None or (database.schema is not None and link.relation.table in database.schema.edge_lists):
        return ("from", "to")[link.sides[0]]
    own = _own_role(link)
    others = [word for column in _twins(database, link) if column != own for word in _words(column)]
    for direction, ours, theirs in (("from", _FROM, _TO), ("to", _TO, _FROM)):
        if ours.intersection(_words(own)) and theirs.intersection(others):
            return direction
    return None


def _owned(noun: Noun, owner: str) -> Noun:
    if owner in ("it", "them"):
        return noun._replace(article="its" if owner == "it" else "their")
    return noun.narrowed(f"of {owner}")


def _rows_of(database: Database, link: LinkIndex) -> Noun:
    relation = link.relation
    noun = noun_of_table(database, relation.table)
    if link.is_link_column or not relation.name.startswith(f"{relation.table} ("):
        return noun
    return noun.described(repr(relation.name[len(relation.table) + 2 : -1]))  # one kind of edge


def rows_noun(database: Database, link: LinkIndex, owner: str = "it") -> Noun:
    """Of the link's own rows. The `owner` is what its key is called."""
    if link.is_to_one:
        return _owned(Noun(role_of(link), role_of(link)), owner)
    noun = _rows_of(database, link)
    if len(link.sides) == 2 or (len(_twins(database, link)) < 2 and link.owner_type != link.other_type):
        return _owned(noun, owner)
    if direction := _direction(database, link):
        return noun.narrowed(f"{direction} {owner}")
    return noun.narrowed(f"with {owner} as {thing_named(_own_role(link))}")


def ends_noun(database: Database, link: LinkIndex, owner: str = "it") -> Noun:
    """Of the nodes that the link's rows lead to."""
    if link.is_link_column:
        return rows_noun(database, link, owner)
    table = database.schema.main if database.schema is not None and link.other_type == 0 else link.other_table
    noun, rows = noun_of_table(database, table), _rows_of(database, link)
    if link.owner_type != link.other_type:
        return _owned(noun, owner)
    if len(link.sides) == 2:
        if noun.many == "rows" and rows.many == "links":
            return _owned(Noun("neighbour", "neighbours"), owner)
        return noun.narrowed(f"linked to {owner}" + ("" if rows.many == "links" else f" by {rows.many}"))
    if (direction := _direction(database, link)) is None:
        role = thing_named(link.relation.roles[1 - link.sides[0]])
        return noun.narrowed(f"named as {role} in {rows.many} with {owner}")
    words = _words(rows.many) + _words(link.relation.roles[0])
    if (deed := next((_DEEDS[word] for word in words if word in _DEEDS), None)) is None:
        return noun.narrowed(f"with {rows.many} {direction} {owner}")
    if direction == "to":
        return noun.narrowed(f"that {deed} {owner}")
    return noun.narrowed(f"that it {deed}" if owner == "it" else f"{deed} by {owner}")


def noun_through(database: Database, first: LinkIndex, second: LinkIndex, key: str | None, *, of_ends: bool) -> Noun:
    """Of the rows two links away. `key` is the id of the node between, if there is only one."""
    between = ends_noun(database, first)
    goes_back = second.relation is first.relation and first.other_type != 0
    if not (goes_back or (first.is_to_one and second.is_link_column)):
        owner = between.single() if key is not None else between.all
        return (ends_noun if of_ends else rows_noun)(database, second, owner)
    noun = noun_of_table(database, second.other_table) if of_ends else _rows_of(database, second)
    if key is None:
        return noun.narrowed(f"with any of {between.all}")
    if first.is_to_one and len(_twins(database, second)) > 1:
        return noun.narrowed(f"whose {thing_named(_own_role(second))} is {key}")
    return noun.narrowed(f"with {between.one} {key}")
