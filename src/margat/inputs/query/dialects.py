"""What the engines spell differently. Times are seconds since 1970 on a wall clock, whatever the session's zone."""

from typing import ClassVar

from sqlglot import ErrorLevel, exp
from sqlglot.errors import UnsupportedError

from margat.errors import MargatError, choices
from margat.inputs.query.terms import NotInSqlError, Term, call, cast, double, joined_text, term, when

_TIGHTNESS: dict[type, int] = {exp.Add: 1, exp.Sub: 1, exp.Mul: 2, exp.Div: 2, exp.Mod: 2}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_PLAIN_FIELDS = ("YEAR", "QUARTER", "MONTH", "DAY", "HOUR", "MINUTE")


def _epoch() -> Term:
    return cast("1970-01-01", "timestampntz")


def _in_zone(time: Term, zone: str) -> Term:
    return exp.AtTimeZone(this=term(time), zone=term(zone))


def _bracket(tree: exp.Expr) -> None:
    """Leaves those that arithmetic needs. sqlglot writes `a - (b - c)` without its own, unless the tree has them."""
    for node in list(tree.find_all(exp.Paren)):
        if type(node.this) in _TIGHTNESS and isinstance(node.parent, (*_TIGHTNESS, *_COMPARISONS)):
            node.replace(node.this)
    for operator in [each for each in tree.walk() if type(each) in _TIGHTNESS]:
        for key, needed in (("this", _TIGHTNESS[type(operator)]), ("expression", _TIGHTNESS[type(operator)] + 1)):
            if _TIGHTNESS.get(type(side := operator.args[key]), needed) < needed:
                operator.set(key, exp.Paren(this=side))


class Dialect:
    """DuckDB's, in which a question's own SQL is written."""

    name: ClassVar[str] = "duckdb"

    def seconds(self, time: Term) -> Term:
        """Of a date, or a time with no zone."""
        return call("EPOCH", cast(time, "timestampntz"))

    def utc_seconds(self, time: Term) -> Term:
        """Of a time with a zone."""
        return call("EPOCH", cast(time, "timestamptz"))

    def timestamp(self, seconds: Term) -> Term:
        return call("MAKE_TIMESTAMP", cast(seconds * 1_000_000, "bigint"))

    def from_utc(self, seconds: Term, zone: str) -> Term:
        return self.seconds(_in_zone(call("TO_TIMESTAMP", seconds), zone))

    def to_utc(self, seconds: Term, zone: str) -> Term:
        return self.utc_seconds(_in_zone(self.timestamp(seconds), zone))

    def months_later(self, seconds: Term, months: Term | int) -> Term:
        month = exp.Interval(this=term("1"), unit=exp.var("MONTH"))
        return self.seconds(self.timestamp(seconds) + cast(months, "int") * month)

    def months_since_1970(self, seconds: Term) -> Term:
        year, month = (
            exp.Extract(this=exp.var(each), expression=self.timestamp(seconds)) for each in ("YEAR", "MONTH")
        )
        return (year - 1970) * 12 + month - 1

    def decay(self, exponent: Term) -> Term:
        """e to a power that may be far below zero."""
        return call("EXP", exponent)

    def differs(self, node: exp.Expr) -> bool:
        """Whether a part of the user's SQL would mean something else here than in DuckDB."""
        return False

    def _mend(self, tree: exp.Expr) -> None:
        """Changes what this engine would misread."""

    def text(self, query: exp.Select) -> str:
        _bracket(query := query.copy())
        self._mend(query)
        try:
            return (
                query.sql(self.name, copy=False, pretty=True, max_text_width=120, unsupported_level=ErrorLevel.RAISE)
                + "\n"
            )
        except UnsupportedError as error:
            raise NotInSqlError(f"this run's own SQL in {self.name} ({error})", "Use --sql duckdb.") from None


def _is_particular_to_duckdb(node: exp.Expr) -> bool:
    is_odd_field = isinstance(node, exp.Extract) and node.name.upper() not in _PLAIN_FIELDS
    return is_odd_field or isinstance(node, exp.DateDiff)


class Postgres(Dialect):
    name = "postgres"

    def seconds(self, time: Term) -> Term:
        return call("DATE_PART", "epoch", cast(time, "timestampntz"))

    def utc_seconds(self, time: Term) -> Term:
        return call("DATE_PART", "epoch", cast(time, "timestamptz"))

    def timestamp(self, seconds: Term) -> Term:
        return exp.Paren(this=_in_zone(call("TO_TIMESTAMP", seconds), "UTC"))

    def decay(self, exponent: Term) -> Term:
        """It refuses a result that is too small for a float."""
        return when(exponent > -700, call("EXP", exponent), 0)

    def differs(self, node: exp.Expr) -> bool:
        return _is_particular_to_duckdb(node)

    def _mend(self, tree: exp.Expr) -> None:
        for node in list(tree.find_all(exp.Round, exp.Mod)):  # which round halves alike, or exist, only for decimals
            node.set("this", exp.Cast(this=node.this, to=exp.DataType.build("decimal")))


class Spark(Dialect):
    name = "spark"

    def seconds(self, time: Term) -> Term:
        return double(cast(cast(time, "timestampntz") - _epoch(), "decimal(18, 6)"))

    def utc_seconds(self, time: Term) -> Term:
        return double(call("UNIX_MICROS", cast(time, "timestamptz"))) / 1_000_000

    def timestamp(self, seconds: Term) -> Term:
        return _epoch() + call("MAKE_DT_INTERVAL", 0, 0, 0, cast(seconds, "decimal(18, 6)"))

    def from_utc(self, seconds: Term, zone: str) -> Term:
        return self.seconds(call("CONVERT_TIMEZONE", "UTC", zone, self.timestamp(seconds)))

    def to_utc(self, seconds: Term, zone: str) -> Term:
        return self.seconds(call("CONVERT_TIMEZONE", zone, "UTC", self.timestamp(seconds)))

    def differs(self, node: exp.Expr) -> bool:
        cuts_off = isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES)  # where DuckDB rounds
        return cuts_off or _is_particular_to_duckdb(node)

    def _mend(self, tree: exp.Expr) -> None:
        """Spark replaces `${name}` with a setting, anywhere in the text. It materializes no step."""
        for step in tree.find_all(exp.CTE):
            step.set("materialized", None)
        for node in list(tree.walk()):
            node.comments = node.comments and [each.replace("${", "$ {") for each in node.comments]
            if isinstance(node, exp.Identifier) and "${" in node.name:
                raise NotInSqlError(f"the name {node.name!r} to Spark", "Rename it.")
            if isinstance(node, exp.Literal) and "${" in node.name:
                first, *others = node.name.split("${")
                parts = [first, *(part for each in others for part in ("$", "{" + each))]
                node.replace(exp.Paren(this=joined_text(*parts)))


DIALECTS = {each.name: each for each in (Dialect, Postgres, Spark)}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise MargatError(f"There is no dialect {name!r} (--sql). {choices(str(name), DIALECTS)}")
    return DIALECTS[name]()
