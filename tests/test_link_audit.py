"""The audit without labels, and what it learns from verdicts."""

import polars as pl
import pytest
from helpers import command
from sklearn.metrics import roc_auc_score

from margat import LinkPredictor

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


def test_the_audit_finds_false_links_and_learns_from_verdicts(club_run, tmp_path):
    folder, edges, _ = club_run
    LinkPredictor.load(folder / "run").save(run := tmp_path / "run")

    def audited(*options):
        said = command("audit", run, "--out", tmp_path / "audit.csv", *options)
        assert said.status == 0, said.err
        return pl.read_csv(tmp_path / "audit.csv").join(
            edges, on=["source", "target"], suffix=" in truth", maintain_order="left"
        )

    table = audited()
    assert len(table) == len(edges) and roc_auc_score(table["false in truth"], table["suspicion"]) > 0.98
    assert "share few" in " ".join(table["reason"][:5])
    # A person who holds the costly links to be false, whatever else is known of them.
    costs = (
        pl.read_csv(folder / "edges.csv")
        .with_columns(false=pl.col("cost") > 1)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    for part in (costs[:40], costs[40:80].rename({"source": "target", "target": "source"})):
        part.write_csv(tmp_path / "reviewed.csv")
        audited("--reviewed", tmp_path / "reviewed.csv")
    table = audited().join(costs, on=["source", "target"], suffix=" to them", maintain_order="left")
    rest, reviewed = table[:-80], table[-80:]
    assert reviewed["false"].equals(reviewed["false to them"]) and not rest["false"].count()
    assert roc_auc_score(rest["false to them"], rest["suspicion"]) > 0.95
