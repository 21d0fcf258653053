"""Expressions over the cells of one row: a table's `where`, and a label that is worked out."""

from collections.abc import Mapping

import polars as pl
from sqlglot import exp

from margat.errors import choices
from margat.tables.columns.parsing import Parser
from margat.tables.columns.types import ColumnFormat
from margat.tables.expressions import sql
from margat.tables.expressions.cells import cells_of, format_of
from margat.tables.expressions.errors import ExpressionError
from margat.tables.expressions.evaluation import Evaluator, is_number, is_text
from margat.tables.expressions.uses import Use
from margat.tables.names import find


def parse(text: str) -> exp.Expr:
    tree = sql.tree_of(text)
    for node in tree.walk():
        sql.check_node(node)
    return tree


def names_in(tree: exp.Expr) -> list[str]:
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column)))


def _chooses_a_constant(tree: exp.Expr) -> bool:
    if not isinstance(tree, exp.Case | exp.If):
        return False
    choices = [each.args.get("true") for each in tree.args.get("ifs", [tree])]
    choices += [tree.args.get("default"), tree.args.get("false")]
    return not any(each.find(exp.Column) for each in choices if each is not None)


class OwnCells(Evaluator):
    """`types` are those that the user chose. `formats` gains those of the columns that are read."""

    def __init__(
        self, parser: Parser, types: Mapping[str, str], formats: Mapping[str, ColumnFormat], zone: str
    ) -> None:
        super().__init__(parser.table.frame.height, zone)
        self.parser, self.types, self.formats = parser, types, dict(formats)

    def _read(self, column: exp.Column, use: Use) -> exp.Expr:
        columns = self.parser.table.columns
        if (name := find(columns, column.name)) is None:
            raise ExpressionError(f"names {column.sql()}, and there is no such column. {choices(column.name, columns)}")
        if name not in self.formats:
            self.formats[name] = format_of(self.parser, name, self.types.get(name))
        return self.added(cells_of(self.parser, name, self.formats[name], use), use)

    def as_labels(self, tree: exp.Expr) -> tuple[pl.Series, str]:
        """Its value for each row, and whether that is a "number" or a "category"."""
        kind = self.type_of(tree)
        if kind.is_type("boolean"):
            return self.of_rows(tree, "boolean"), "category"
        if is_text(kind) or _chooses_a_constant(tree):
            return self.texts(tree), "category"
        if not is_number(kind):
            raise ExpressionError(
                f"has the type {sql.shown(kind)}, and a label must be a number, text, or true or false"
            )
        return self.of_rows(tree, "double"), "number"
