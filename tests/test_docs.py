"""The manual's commands, examples and tables, and the installed package."""

import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT, command, python

from margat.config import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_pages_on_data_and_audits_run_as_written(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    lines = [
        line
        for page in ("your-data", "audit")
        for block in blocks(f"docs/{page}.md", "sh")
        for line in block.splitlines()
    ]
    results = [command(*shlex.split(line)[1:]) for line in lines if not line.startswith("margat reproduce")]
    assert [result.status for result in results] == [0] * len(results) and len(results) > 8
    planted, found = map(
        int, re.search(r"(\d+) false payments were planted. The audit found (\d+)", results[0].out).groups()
    )
    assert found > 0.8 * planted and "synthetic" in results[0].out
    assert "would replace" in command("demo", "--out", ".").err
    exec(blocks("docs/your-data.md", "python")[0], names := {})
    assert set(names["names"]) == {"fraud", "honest"}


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
def test_a_wheel_and_a_git_url_install_and_the_demo_runs_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    for name, source in (("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+{ROOT.resolve().as_uri()}")):
        python(
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "--target",
            tmp_path / name,
            source,
        )
        env, run = {"PYTHONPATH": str(tmp_path / name)}, [tmp_path / name / "bin" / "margat", "demo"]
        assert python("-c", "import margat; print(margat.__file__)", env=env, cwd=tmp_path).stdout.startswith(
            str(tmp_path)
        )
        if name == "wheel":  # pip builds the same wheel from git
            assert "Test accuracy" in python(*run, env=env, cwd=tmp_path).stdout
        assert (tmp_path / name / "margat" / "py.typed").exists()
