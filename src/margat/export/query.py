"""One SELECT that gives a run's table of inputs from the user's own tables."""

from typing import Any

from margat.errors import MargatError
from margat.export.columns import AS_OF, input_columns
from margat.export.table import check_inputs_suffice
from margat.run.run import Run
from margat.tables.formats.paths import table_name
from margat.tables.schemas.schema import Schema


def _table_names(run: Run, schema: Schema) -> dict[str, str]:
    """As the schema has them. A lone file's is its stem."""
    names, file = {name: name for name in schema.given_tables}, run.source.get("nodes")
    return dict.fromkeys(names, table_name(file)) if len(names) == 1 and isinstance(file, str) else names


def query_text(run: Run, dialect: str, as_of: Any = None) -> str:
    from margat.inputs.query.dialects import dialect_named  # which loads sqlglot
    from margat.inputs.query.terms import NotInSqlError
    from margat.inputs.query.trained import Trained

    engine, ask = dialect_named(dialect), run.target.ask(as_of)
    check_inputs_suffice(run)
    if run.schema is None or run.encoder is None:
        raise MargatError("This run was trained on arrays, and so knows no tables to query. Train it on tables.")
    if run.data is None or run.data.storage is None:
        raise NotInSqlError(
            "the inputs of a run from an earlier release, or from a graph's store", "Train it again on the tables."
        )
    if run.trust.aside or run.trust.known or any(each.is_learned for each in run.used_inputs):
        raise NotInSqlError("this run's doubt in its links", "Train with --set screening=false for a run without it.")
    trained = Trained(run.schema, run.encoder, run.task, run.data.storage, _table_names(run, run.schema), engine)
    query, columns = run.target.query(trained, ask), input_columns(run)
    inputs, sentences = {each.name: each.input for each in columns}, {each.name: each.sentence for each in columns}
    select = query.select(inputs, sentences, AS_OF)
    if run.refit is not None and AS_OF not in select.named_selects:
        raise NotInSqlError(
            "the date by which this run answers later rows", "Train with --time in place of --split-by."
        )
    return engine.text(select)
