"""A query as named steps. Each gains the columns and joins that are asked of it, and so has no others."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import count

from sqlglot import exp

from margat.inputs.query.terms import TRUE, NotInSqlError, Term, all_of

_LONGEST = 50  # characters of a name, before any number that tells it from another
_KEYWORDS = ("current_", "session_", "system_", "try_", "pivot_")  # begin the only reserved words with an underscore


def circle() -> NotInSqlError:
    return NotInSqlError("the times or the filters of tables whose links lead in a circle", "Give each a `time`.")


def identifier(name: str) -> exp.Identifier:
    needs_no_quotes = re.fullmatch(r"[a-z][a-z0-9]*_[a-z0-9_]*", name) and not name.startswith(_KEYWORDS)
    return exp.Identifier(this=name, quoted=not needs_no_quotes)


def column(name: str, table: str) -> exp.Column:
    return exp.Column(this=identifier(name), table=identifier(table))


def seen_as(given: Term, alias: str) -> exp.Column:
    """A column of a step, where that is joined under this alias."""
    return column(given.name, alias)


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {name.lower() for name in taken}

    def new(self, hint: str) -> str:
        stem = "_".join(re.findall(r"[a-z0-9]+", hint.lower()))[:_LONGEST].strip("_") or "column"
        name = next(each for n in count(1) if (each := stem if n == 1 else f"{stem}_{n}") not in self.taken)
        self.taken.add(name)
        return name


def _table(name: str, alias: str) -> exp.Table:
    own = None if alias == name else exp.TableAlias(this=identifier(alias))
    return exp.Table(this=identifier(name), alias=own)


def _unqualified(select: exp.Select) -> exp.Select:
    for each in () if select.args.get("joins") else select.find_all(exp.Column):
        each.set("table", None)
    return select


class Step:
    """One SELECT. A column that is made of its own columns goes in a further SELECT over it."""

    def __init__(self, statement: "Statement", name: str, source: str | None) -> None:
        self.statement, self.name, self.source = statement, name, source
        self.columns: dict[str, tuple[Term, int]] = {}  # each with its depth
        # Whether each reader is to work it out anew. On 50 million rows that is quicker than keeping them all.
        self.is_streamed = False
        self._names, self._by_text = Names(), dict[str, str]()
        self._aliases: dict[Hashable, str] = {}
        self._joins: list[exp.Join] = []
        self._conditions: list[Term] = []
        self._groups: list[Term] = []
        self._reads: list[str] = [source] if source else []

    def put(self, name: str, value: Term) -> exp.Column:
        """Under this very name."""
        self._names.taken.add(name)
        self.columns[name] = (value, 0)
        self._by_text.setdefault(value.sql(), name)
        return column(name, self.name)

    def add(self, value: Term, hint: str) -> exp.Column:
        """The column that has this value."""
        if isinstance(value, exp.Column) and value.table == self.name:
            return value.copy()
        if (text := value.sql()) not in self._by_text:
            depth = 0
            if any(each.table == self.name for each in value.find_all(exp.Column)):
                value = value.transform(
                    lambda node: self.add(node, node.name) if isinstance(node, exp.Column) else node
                )
                depth = 1 + max(self.columns[each.name][1] for each in value.find_all(exp.Column))
            self._by_text[text] = self._names.new(hint)
            self.columns[self._by_text[text]] = (value, depth)
        return column(self._by_text[text], self.name)

    def group_by(self, value: Term, hint: str) -> exp.Column:
        if value not in self._groups:
            self._groups.append(value)
        return self.add(value, hint)

    def where(self, condition: Term) -> None:
        if condition not in self._conditions:
            self._conditions.append(condition)

    def join(
        self, other: "Step", on: Callable[[str], Term] | None = None, *, hint: str = "", side: str = "LEFT"
    ) -> str:
        """The result is its alias, which `on` is given. With no `on`, every row meets each of the other's."""
        identity = (other.name, on and on("").sql())
        if identity not in self._aliases:
            is_free = not hint and other.name not in self._reads
            alias = other.name if is_free else self.statement.alias(hint or other.name, [*self._aliases.values()])
            table, self._aliases[identity] = _table(other.name, alias), alias
            self._joins.append(
                exp.Join(this=table, on=on(alias), side=side) if on else exp.Join(this=table, kind="CROSS")
            )
            self._reads.append(other.name)
        return self._aliases[identity]

    def reads(self) -> list[str]:
        return self._reads

    def _at_depth(self, depth: int) -> list[exp.Expr]:
        values = ((name, value) for name, (value, own) in self.columns.items() if own == depth)
        return [
            value.copy()
            if isinstance(value, exp.Column) and value.name == name
            else exp.Alias(this=value.copy(), alias=identifier(name))
            for name, value in values
        ]

    def selects(self) -> Iterator[tuple[str, exp.Query]]:
        """The last has the step's own name."""
        select = exp.Select(expressions=self._at_depth(0), joins=[each.copy() for each in self._joins])
        if self.source is not None:
            select = select.from_(_table(self.source, self.source), copy=False)
        if (condition := all_of(*self._conditions)) != TRUE:
            select.set("where", exp.Where(this=condition))
        if self._groups:
            select.set("group", exp.Group(expressions=[each.copy() for each in self._groups]))
        for depth in range(1, 1 + max(own for _, own in self.columns.values())):
            yield (name := self.statement.names.new(f"{self.name[: _LONGEST - 8]} part {depth}")), _unqualified(select)
            select = exp.Select(expressions=[exp.Star(), *self._at_depth(depth)]).from_(_table(name, name), copy=False)
        yield self.name, _unqualified(select)


class Union(Step):
    """The rows of some steps, one after another. Their columns meet by name, and one that a step lacks is empty."""

    parts: list[Step]

    def reads(self) -> list[str]:
        return [part.name for part in self.parts]

    def selects(self) -> Iterator[tuple[str, exp.Query]]:
        selects = []
        for part in self.parts:
            cells = [
                exp.Column(this=identifier(name))
                if name in part.columns
                else exp.Alias(this=exp.null(), alias=identifier(name))
                for name in self.parts[0].columns
            ]
            selects.append(exp.Select(expressions=cells).from_(_table(part.name, part.name), copy=False))
        yield self.name, exp.union(*selects, distinct=False, copy=False)


class Statement:
    def __init__(self, tables: Iterable[str]) -> None:
        """No step is named as one of the user's `tables` is."""
        self.names, self._steps = Names(tables), dict[str, Step]()

    def step(self, hint: str, source: Step | str | None) -> Step:
        """`source` may name one of the user's tables."""
        name = self.names.new(hint)
        self._steps[name] = Step(self, name, source.name if isinstance(source, Step) else source)
        return self._steps[name]

    def union(self, hint: str, parts: list[Step]) -> Step:
        """It has the columns of the first."""
        if len(parts) == 1:
            return parts[0]
        union = Union(self, self.names.new(hint), None)
        union.parts, self._steps[union.name] = parts, union
        return union

    def alias(self, hint: str, others: list[str]) -> str:
        return Names([*self.names.taken, *others]).new(f"its {hint}")

    def select(self, last: Step, results: list[exp.Expr]) -> exp.Select:
        """Of these `results`, which read the columns of the `last` step."""
        reads, waiting = dict[str, list[str]](), [last.name]
        for name in waiting:  # which grows as it is walked
            if name not in reads:
                reads[name] = [each for each in self._steps[name].reads() if each in self._steps]
                waiting += reads[name]
        try:
            order = list(TopologicalSorter(reads).static_order())
        except CycleError:
            raise circle() from None
        select = _unqualified(exp.Select(expressions=results).from_(_table(last.name, last.name), copy=False))
        for step in map(self._steps.__getitem__, order):
            for name, part in step.selects():
                alias, materialized = exp.TableAlias(this=identifier(name)), False if step.is_streamed else None
                select.with_(alias, part, materialized=materialized, copy=False)
        return select
