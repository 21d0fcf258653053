"""`backtest`, and what the other commands say of a question."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from margat.cli import options
from margat.cli.options import GraphOptions, check_output, settings_of, with_graph_options
from margat.cli.output import emit, say, say_table, tell, tell_notes

_MOST_PERIODS = 16


def question_lines(about: dict[str, Any], *, has_classes: bool) -> list[str]:
    """`about` is a `Periods`: the question in words, and its times, each with its share of true answers or its mean."""
    periods = about["periods"]
    lines = [
        *filter(None, (about["sentence"], about["kept"])),
        f"It is asked at {len(periods)} past times, from {periods[0]['time']} to {periods[-1]['time']}:",
    ]
    width, step = max(len(period["time"]) for period in periods), 1 + len(periods) // _MOST_PERIODS
    for place, period in enumerate(periods):
        if place % step == 0 or period["part"] in ("val", "test"):
            rate = f"{period['rate']:.1%} {about['rate_of']}" if has_classes else f"mean {period['rate']:,.4g}"
            lines.append(
                f"  {period['time']:{width}}  {period['part'] or '':5}  {period['entities']:>9,} entities  {rate}"
            )
    return lines


def _why_no_score(periods: list[dict[str, Any]]) -> str:
    from margat.tasks.uncertainty import why_no_ranking

    size = sum(period["entities"] for period in periods)
    true = round(sum(period["entities"] * period["rate"] for period in periods))
    return why_no_ranking(*min((true, "true"), (size - true, "false")))


def rule_text(about: dict[str, Any], metrics: dict[str, Any] | None = None) -> str:
    """The best plain rule's scores on the last part, the model's beside them, and whether they really differ."""
    from margat.tasks import METRIC_NAMES
    from margat.tasks.uncertainty import Comparison

    split, scores = list(about["rule_scores"].items())[-1]
    rule, part = f"The best plain rule is {about['rule']['name']}.", split.replace("val", "validation")
    if None in scores.values():
        reason = _why_no_score([period for period in about["periods"] if period["part"] == split])
        return f"{rule} There is no score on the {part} periods, since {reason}."

    def listed(values: dict[str, Any]) -> str:
        return " and ".join(f"{METRIC_NAMES[name]} {values[name]:,.4g}" for name in scores)

    text, ours = f"{rule} On the {part} periods it has {listed(scores)}", (metrics or {}).get(split, {})
    if any(ours.get(name) is None for name in scores):
        return f"{text}."
    text = f"{text}, and the model {listed(ours)}."
    if about["comparison"] is None:
        return text
    comparison = Comparison(**about["comparison"])
    return f"{text} The model {comparison.verdict}: {comparison.figures}."


def _say_backtest(periods: list[dict[str, Any]], spreads: dict[str, dict[str, float]]) -> None:
    for name, each in spreads.items():
        say(f"{name.replace('_', ' ')}: {each['mean']:,.4g} on average, with a spread of {each['spread']:,.3g}.")
    for period in periods:
        if period.get("rule") is not None and period.get("roc_auc", 0) is None:
            say(f"There is no score from {period['time']}, since {_why_no_score([period])}.")
    if verdicts := Counter(period["verdict"] for period in periods if period.get("verdict")):
        counts = ", and ".join(f"{verdict} in {count}" for verdict, count in verdicts.most_common())
        say(f"Against the rule, by a paired test, the model {counts} of the {len(periods)} periods.")


@with_graph_options
def backtest(
    data: GraphOptions,
    periods: Annotated[
        int | None, typer.Option(min=1, help="How many periods; by default 4, if the rows allow.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table, with its plot beside it; or a .png or .svg.")
    ] = None,
    model: options.Model = None,
    preset: options.Preset = "default",
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Score each of the last few periods with a model that was trained only on what came before it."""
    from margat import NodeClassifier, NodeRegressor
    from margat.estimators import backtesting
    from margat.report.backtest import PLOTS
    from margat.tables.formats.writing import check_destination, write_table
    from margat.tasks import Numbers, task_for

    table_file = None if out is None or out.suffix.lower() in PLOTS else out
    plot = (
        out
        if table_file is None
        else table_file.with_name(table_file.name.removesuffix(check_destination(table_file)) + ".png")
    )
    params = {"preset": preset, "seed": seed, "device": device, **settings_of(model, config, assignments)}
    classifier, dataset = NodeClassifier(**params), data.load(seed)
    for path in filter(None, (table_file, plot)):
        check_output(path, dataset)
    if dataset.target.sentence is not None:
        tell(dataset.target.sentence)
    tell_notes(dataset.notes)
    table = backtesting.backtest(
        NodeRegressor(**params) if task_for(dataset.examples.labels) is Numbers else classifier,
        dataset,
        periods,
        plot=plot,
    )
    spreads = backtesting.spreads(table)
    if table_file is not None:
        write_table(table, table_file)
    if json:
        return emit(
            {"periods": table.to_dicts(), "scores": spreads, "out": out and str(out), "plot": plot and str(plot)}
        )
    say_table([name.replace("_", " ") for name in table.columns], table.rows())
    _say_backtest(table.to_dicts(), spreads)
    say("--out FILE writes the table, and a plot." if plot is None else f"The plot is in {plot}.")
