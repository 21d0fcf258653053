"""`audit --cleaned` cuts only what is more likely false than true."""

import shutil

import numpy as np
import polars as pl
import pytest
from helpers import command, frames, write_tables

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]


def cleaned(run, folder, *options):
    return command("audit", run, "--out", folder / "audit.csv", "--cleaned", folder / "clean.csv", *options)


def test_links_are_not_cut_without_verdicts(club_run, tmp_path):
    said = cleaned(club_run[0] / "run", tmp_path)
    assert said.status == 2 and "--reviewed" in said.err and not (tmp_path / "clean.csv").exists()


def test_verdicts_on_the_top_of_the_list_cut_false_links_and_spare_true_ones(club_run, tmp_path):
    folder, edges, _ = club_run
    run = shutil.copytree(folder / "run", tmp_path / "run")
    command("audit", run, "--out", tmp_path / "audit.csv")
    ranked = (
        pl.read_csv(tmp_path / "audit.csv").drop("false").join(edges, on=["source", "target"], maintain_order="left")
    )

    def cut_after(verdicts):
        verdicts.write_csv(tmp_path / "reviewed.csv")
        assert cleaned(run, tmp_path, "--reviewed", tmp_path / "reviewed.csv").status == 0
        return edges.join(pl.read_csv(tmp_path / "clean.csv"), on=["source", "target"], how="anti")["false"]

    cut = cut_after(ranked.head(15))
    assert cut.sum() >= 15 and (~cut).sum() < 0.01 * len(edges)
    cut = cut_after(ranked.gather_every(3))
    assert cut.sum() >= 0.8 * edges["false"].sum() and (~cut).sum() < 0.01 * len(edges)


def test_edges_that_the_audit_cannot_tell_from_random_ones_are_not_cut(tmp_path):
    nodes, edges = frames()
    write_tables(tmp_path, (nodes, edges.with_columns(target=np.random.default_rng(0).choice(nodes["id"], len(edges)))))
    assert command("train", tmp_path, "--model", "trees", "--out", tmp_path / "run").status == 0
    said = cleaned(tmp_path / "run", tmp_path)
    assert said.status == 2 and "random ones" in said.err and not (tmp_path / "clean.csv").exists()
