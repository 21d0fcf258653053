"""The manual's commands, examples and tables, and the installed package."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, command, frames, python, shop, write_tables
from link_helpers import quick_training
from test_databases import fill
from test_server import serving
from typer.main import get_command

from margat.cli import app
from margat.config import Settings
from margat.datasets.example import orders

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FEW_EPOCHS = ("--set", "epochs=3")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_lines(lines, *more):
    """Each must succeed, and must say something or write the file that it names."""
    results = []
    for line in filter(None, lines):
        arguments = shlex.split(line, comments=True)[1:]
        results.append(result := command(*arguments, *(more if arguments[0] in ("train", "tune") else ())))
        assert result.status == 0, (line, result.err)
        if "--out" in arguments:
            assert Path(arguments[arguments.index("--out") + 1]).stat().st_size > 0, line
        else:
            assert result.out, line
    assert results
    return results


def run_as_written(*pages, more=()):
    lines = [line for page in pages for block in blocks(f"docs/{page}.md", "sh") for line in block.splitlines()]
    left_out = ("margat reproduce", "margat demo", "margat serve")
    return run_lines((line for line in lines if not line.startswith(left_out)), *more)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, command("demo", "--out", folder, "--json").json


def test_the_demo_finds_what_it_planted_and_replaces_nothing(demo, tables):
    assert demo[1]["found_edges"] > 0.8 * demo[1]["planted_edges"] and demo[1]["metrics"]["test"]["roc_auc"] > 0.85
    assert "would replace" in command("demo", "--out", tables).err


def test_each_of_the_demos_tables_of_edges_is_cleaned_of_its_own_suspects(demo, tmp_path):
    files = ("--out", tmp_path / "audit.csv", "--cleaned", tmp_path / "clean.csv")
    assert command("audit", demo[0] / "run", *files).status == 0
    suspects = pl.read_csv(tmp_path / "audit.csv").filter(pl.col("suspicion") > 0.5)
    assert len(suspects.filter(table="payments"))
    for table, file in (("payments", "edges.csv"), ("logins", "logins.csv")):
        left = len(pl.read_csv(demo[0] / file)) - suspects.filter(table=table)["rows"].sum()
        assert len(pl.read_csv(tmp_path / f"clean-{table}.csv")) == left


def test_the_pages_on_data_audits_and_decisions_run_as_written(monkeypatch, demo, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo[0], "example")
    run_as_written("your-data", "audit", "decisions", more=FEW_EPOCHS)
    exec(blocks("docs/your-data.md", "python")[0], names := {})
    assert set(names["names"]) == {"fraud", "honest"} and (tmp_path / "chosen.csv").read_text().count("\n") == 11


def test_the_first_example_and_the_page_on_questions_run_as_written(monkeypatch, demo, tmp_path):
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "shop"))
    results = run_lines(blocks("README.md", "sh")[0].splitlines())
    said = "".join(each.err + each.out for each in results)
    printed = re.sub(r"\d\.\d+", "#", said)  # scores vary with the processor
    for line in re.sub(r"\d\.\d+", "#", blocks("README.md", "text")[0]).splitlines():
        assert line == "..." or line.strip() in printed
    np.testing.assert_allclose(*(pl.read_csv(each / "leaving.csv")["p_true"] for each in (Path(), demo[0])), atol=1e-5)
    monkeypatch.chdir(tmp_path)
    orders(150).write_csv("shop/orders.csv")  # since this page trains six models
    run_as_written("questions")
    exec(blocks("docs/questions.md", "python")[0], names := {})
    assert len(names["periods"]) == 2 and names["spending"]["low"].min() >= 0


def test_the_nightly_commands_run_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = orders(150)
    rows[:-50].write_csv("orders.csv"), rows[-50:].write_csv("last-night.csv")
    run_lines(blocks("docs/scaling.md", "sh")[0].splitlines())
    assert set(pl.read_csv("leaving.csv")["id"]) == set(rows["customer"])


def test_the_page_on_links_runs_as_written(monkeypatch, demo, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo[0], "shop")
    with quick_training():
        run_as_written("links", more=FEW_EPOCHS)
        exec(blocks("docs/links.md", "python")[0], names := {})
    np.testing.assert_allclose(names["scores"]["score"], names["best"]["score"], 1e-4)


def test_the_tutorial_goes_from_tables_to_a_served_model(monkeypatch, demo, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert blocks("docs/tutorial.md", "toml") == [
        (shutil.copytree(demo[0], tmp_path / "shop") / "schema.toml").read_text()
    ]
    run_as_written("tutorial", more=FEW_EPOCHS)
    with serving("model") as (_, client):
        exec(blocks("docs/tutorial.md", "python")[0].replace(":8000", f":{client.base_url.port}"), names := {})
    assert names["prediction"]["id"] == "new" and names["prediction"]["p_fraud"] + names["prediction"][
        "p_honest"
    ] == pytest.approx(1)


def test_the_readmes_commands_and_python_run_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    nodes, edges = frames()
    write_tables(tmp_path, (nodes.rename({"label": "topic"}), edges))
    fill("sqlite:///shop.db")
    payments = shop(100)["payments"].rename({"sender_id": "card", "receiver_id": "shop"})
    payments.with_columns(fraud=pl.col("card").str.contains("[05]$")).write_csv("payments.csv")
    lines = [shlex.split(line, comments=True)[1:] for line in blocks("README.md", "sh")[2].splitlines() if line]
    trainings, uses = lines[:3], [line for line in lines[3:] if line[0] != "serve"]
    for training in trainings:  # they are alternatives
        shutil.rmtree("run", ignore_errors=True)
        for line in ([*training, "--set", "epochs=5"], *uses):
            assert (result := command(*line)).status == 0, (line, result.err)
    exec(blocks("README.md", "python")[0], names := {})
    assert (len(names["predictions"]), len(names["suspects"])) == (len(nodes), names["graph"].num_edges)


def test_the_pages_on_databases_and_stores_run_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    fill("sqlite:///shop.db")
    run_lines(blocks("docs/linked-tables.md", "sh")[0].splitlines(), *FEW_EPOCHS)
    nodes, edges = frames()
    nodes.write_parquet("nodes.parquet"), edges.write_parquet("edges.parquet")
    for name in ("x.npy", "new-x.npy"):
        np.save(name, np.eye(len(nodes), 4))
    write_tables(tmp_path / "new-tables")
    shutil.rmtree("run")
    (block,) = (each for each in blocks("docs/scaling.md", "sh") if "--like" in each)
    run_lines(block.splitlines(), *FEW_EPOCHS)


@pytest.mark.data
def test_the_tuning_command_runs_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run_lines(blocks("docs/settings.md", "sh")[0].splitlines(), "--trials", "1", "--set", "epochs=2")


def test_every_command_in_the_manual_parses_and_every_benchmark_exists():
    """For those that need a GPU, `torchrun` or hours, this is the check that they are spelled right."""
    group, lines = (
        get_command(app),
        [line for page in PAGES for each in blocks(page, "sh") for line in each.split("\n")],
    )
    commands = [found[1] for line in lines if (found := re.search(r"(?:^|-m )margat +(\w.*)", line))]
    for name, *arguments in (shlex.split(each, comments=True) for each in commands):
        group.commands[name].make_context(name, arguments)
    scripts = {name for page in PAGES for name in re.findall(r"benchmarks/\w+\.py", page.read_text(encoding="utf-8"))}
    assert len(commands) > 40 and not [name for name in scripts if not (ROOT / name).exists()]


def test_the_readmes_figures_stand_in_the_manuals_tables():
    tables = "".join(
        line for page in PAGES[1:] for line in page.read_text(encoding="utf-8").splitlines() if line[:1] == "|"
    )
    figures = re.findall(r"(\d+\.\d)%", PAGES[0].read_text(encoding="utf-8"))
    assert len(figures) > 5 and not [each for each in figures if f"| {each} " not in tables]


@pytest.mark.parametrize("name", ["pandas_workflow", "pyg_training_loop"])
def test_the_examples_learn(capsys, name):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.85


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_the_stored_results_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert runpy.run_path(str(ROOT / "docs" / "tables.py"))["filled"](text) == text, "run `make docs`"
    assert not [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()]


def test_every_setting_is_described():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert not [name for name in Settings.model_fields if f"`{name}`" not in text]


@pytest.mark.skipif(not shutil.which("git") or not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_wheel_and_a_git_url_install_every_file_and_run_outside_the_checkout(demo, tmp_path):
    def files(package):
        return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}

    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    install = ("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target")
    # Both go to one place in turn, so that the second finds the kernels that the first compiled.
    site = tmp_path / "site"
    there = {"env": {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}, "cwd": tmp_path}
    wheel, committed = next(tmp_path.glob("*.whl")), f"git+{ROOT.resolve().as_uri()}"
    for source in (wheel, committed):
        python(*install, site, source)
        assert source == committed or files(site / "margat") == files(ROOT / "src" / "margat")
        assert python("-c", "import margat; print(margat.__file__)", **there).stdout.startswith(str(site))
        assert "720" in python(site / "bin" / "margat", "inspect", demo[0], **there).stdout
        shutil.rmtree(site)
