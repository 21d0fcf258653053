"""Files, questions and commands that don't suit links."""

import pytest
from helpers import clubs, command
from link_helpers import NEXT, purchases

from margat import LinkPredictor, MargatError, NodeClassifier, read_graph

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--pairs", "source,target\nn1,n2\nn1,zed\n", "'zed', row 3"),
        ("--pairs", "source,target\n", "no rows"),
        ("--pairs", "", "empty"),
        ("--pairs", "one,two,three\nx,y,z\n", "needs the columns source and target"),
        ("--reviewed", "source,target,false\nLINK,true\nREVERSE,0\n", "rows 2 and 3 contradict"),
        ("--reviewed", "source,target,false\nLINK,maybe\n", "is no verdict"),
        ("--reviewed", "source,target,correct\nLINK,true\n", "needs a column `false`"),
        ("--reviewed", "source,target,false\nn0,n0,true\n", "is no link"),
    ],
)
def test_a_bad_file_gets_its_cause_and_changes_nothing(club_run, tmp_path, option, content, cause):
    run, link = club_run[0] / "run", club_run[1].row(0)[:2]
    before = (run / "run.json").read_bytes()
    (tmp_path / "given.csv").write_text(
        content.replace("LINK", ",".join(link)).replace("REVERSE", ",".join(link[::-1]))
    )
    said = command(
        "predict" if option == "--pairs" else "audit",
        run,
        option,
        tmp_path / "given.csv",
        "--out",
        tmp_path / "out.csv",
    )
    assert said.status == 2 and cause in said.err and (run / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"predict": "list(customer)"}, "the very column"),
        ({"predict": "list(quantity + 1)"}, "no list of one column"),
        ({"predict": "list(price)"}, "no such column"),
        ({"predict": "list(product); drop table x"}, "second statement"),
        ({"within": "100d"}, "too long"),
        ({"for_each": None}, "needs --for-each"),
        ({"label": "quantity"}, "their own labels"),
    ],
)
def test_a_bad_question_gets_its_cause(keywords, cause):
    with pytest.raises(MargatError, match=cause):
        read_graph(purchases(20), **NEXT | keywords)


def test_what_does_not_suit_links_is_refused(club_run, tmp_path):
    run, small = club_run[0] / "run", read_graph(edges=clubs(12)[1], predict_links=True)
    with pytest.raises(MargatError, match="too few to hold links out"):
        LinkPredictor().fit(small)
    with pytest.raises(MargatError, match="LinkPredictor"):
        NodeClassifier().fit(small)
    with pytest.raises(MargatError, match="doesn't apply to links"):
        LinkPredictor(folds=3)
    assert "--pairs FILE" in command("predict", run, "--out", tmp_path / "out.csv").err
    assert "predicts links" in command("review", run, "--out", tmp_path / "out.csv").err
    assert "have none" in command("recommend", run, "--as-of", "2024-01-01", "--out", tmp_path / "out.csv").err
