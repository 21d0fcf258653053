"""The manual's commands, examples and tables, and the installed package."""

import re
import runpy
import shlex
import shutil
import tomllib

import polars as pl
import pytest
from helpers import ROOT, command, python, require, short_reports
from link_helpers import quick_training
from manual_helpers import Reader, blocks, missing_lines, shell_lines
from polars.testing import assert_frame_equal
from typer.main import get_command

from margat import MargatError
from margat.cli import app
from margat.config import Request
from margat.features.sentences.files import pinned
from margat.tables.schemas.schema_file import QuestionEntry, SchemaFile, TableEntry, checked

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(page for page in DOCS.glob("**/*.md") if page.parent.name != "results")]
TO_FOLLOW = [README, DOCS / "index.md", DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    """Giving `--set epochs` would not do, since it adds the network to a question's model."""
    resolve = Request.resolve
    with pytest.MonkeyPatch.context() as patch, quick_training(), short_reports():
        patch.setattr(Request, "resolve", lambda *given: resolve(*given).model_copy(update={"epochs": 3}))
        patch.setattr("margat.models.forest._MOST_ROUNDS", 100)
        yield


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


def test_the_command_answers_the_demos_question_as_the_demo_did_in_python(demo, tmp_path):
    question = ("--time", "placed", "--for-each", "customer", "--predict", "count(*) = 0", "--within", "30d")
    assert command("train", demo[0] / "orders.csv", *question, "--out", tmp_path / "churn").status == 0
    assert command("predict", tmp_path / "churn", "--out", tmp_path / "leaving.csv").status == 0
    assert_frame_equal(*(pl.read_csv(each / "leaving.csv") for each in (tmp_path, demo[0])), abs_tol=1e-5)


@pytest.mark.parametrize("page", TO_FOLLOW, ids=name_of)
def test_a_reader_can_follow_the_page_and_sees_what_it_shows(page, demo, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if page == README:  # it speaks of the reader's own orders, and shows the output for the demo's
        shutil.copy(demo[0] / "orders.csv", tmp_path)
    for name in re.findall(r"--set text_model=([\w/-]+)", page.read_text(encoding="utf-8")):
        try:
            pinned(name)
        except MargatError as error:
            require(False, str(error))
    with Reader(demo[0]) as reader:
        reader.follow(page)


def test_only_decimals_spaces_and_what_is_left_out_may_differ_from_the_output():
    printed = "test   62  0.935\nWrote 562 predictions to leaving.csv."
    assert not missing_lines("test 62 0.91\n...\nWrote ... to leaving.csv.", printed)
    assert missing_lines("test 63 0.935\nWrote 562 rows", printed) == ["test 63 #", "Wrote 562 rows"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_parses_and_every_script_exists(page):
    """For those that need a GPU, Spark or hours, this is the check that they are spelled right."""
    for language, text, _ in blocks(page):
        if language == "python":
            compile(text, page, "exec")
        elif language == "toml":
            checked(tomllib.loads(text), page.name)
        elif language in ("sh", "bash"):
            for found in filter(None, (re.search(r"(?:^|-m )margat +(\w.*)", line) for line in shell_lines(text))):
                name, *arguments = shlex.split(found[1], comments=True)
                get_command(app).commands[name].make_context(name, arguments)
    scripts = re.findall(r"(?:benchmarks|examples)/\w+\.py", page.read_text(encoding="utf-8"))
    assert not [name for name in scripts if not (ROOT / name).exists()]


def test_the_program_for_spark_is_the_one_that_is_tested():
    (program,) = (each.text for each in blocks(DOCS / "guides" / "inputs.md") if "pyspark" in each.text)
    assert program in (ROOT / "examples" / "score_on_spark.py").read_text()


def test_the_readmes_figures_stand_in_the_manuals_tables():
    tables = "".join(
        line for page in PAGES[1:] for line in page.read_text(encoding="utf-8").splitlines() if line[:1] == "|"
    )
    figures = re.findall(r"(\d+\.\d)%", README.read_text(encoding="utf-8"))
    assert len(figures) > 5 and not [each for each in figures if f"| {each} " not in tables]


@pytest.mark.parametrize("name", ["pandas_workflow", "pyg_training_loop"])
def test_the_examples_learn(capsys, name):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.85


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_tables_are_the_stored_results_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert runpy.run_path(str(DOCS / "tables.py"))["filled"](text) == text, "run `make docs`"
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    assert not [link for link in re.findall(r"\]\((?!http)([^)#]+)", prose) if not (page.parent / link).exists()]


def test_the_reference_is_what_the_source_says():
    maker = runpy.run_path(str(DOCS / "from_source.py"))
    for page in maker["PAGES"]:
        assert maker["made"](page) == page.read_text(encoding="utf-8"), "run `make docs`"


def test_every_key_of_a_schema_is_described():
    text = (DOCS / "reference" / "schema.md").read_text(encoding="utf-8")
    keys = {*TableEntry.model_fields, *QuestionEntry.model_fields, *SchemaFile.model_fields} - {"tables", "question"}
    assert not [key for key in keys if f"`{key}`" not in text]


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
