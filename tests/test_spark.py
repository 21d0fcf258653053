"""The query on Spark, in local mode with two workers. `make spark` installs it and runs these."""

import os
import runpy
import sys

import polars as pl
import pytest
from helpers import ROOT
from polars.testing import assert_frame_equal
from worlds import assert_same_table, drawn_label, drawn_question, every_input, frames_of, trained

from margat.datasets.example import orders

pytestmark = [
    pytest.mark.skipif(not os.environ.get("MARGAT_TEST_SPARK"), reason="`make spark` runs it"),
    pytest.mark.filterwarnings("ignore::margat.MargatWarning"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/New_York",  # which must not matter
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


def test_the_manuals_program_gives_the_predictions_that_predict_gives(spark, monkeypatch, tmp_path):
    file, run, out = (tmp_path / name for name in ("orders.parquet", "run", "leaving"))
    orders(200).with_columns(pl.col("delivery").replace("late", "${env:HOME} \\ '")).write_parquet(file)
    model = trained(file, time="placed", for_each="customer", predict="count(*) = 0", within="30d")
    model.save(run)
    monkeypatch.setattr(sys, "argv", ["", str(run), str(file), str(out)])
    runpy.run_path(str(ROOT / "examples" / "score_on_spark.py"), run_name="__main__")
    assert_frame_equal(
        pl.read_parquet(out / "*.parquet").sort("id"), model.predict_table(file).select("id", "p_true"), abs_tol=1e-5
    )


@pytest.mark.parametrize(("drawn", "seed"), [(drawn_label, 8), (drawn_question, 3), (drawn_question, 4)])
def test_spark_gives_the_same_table(spark, drawn, seed, tmp_path):
    schema = drawn(seed)
    model, frames = trained(schema), frames_of(schema)
    for name, frame in frames.items():
        frame.write_parquet(file := tmp_path / f"{name}.parquet")
        spark.read.parquet(str(file)).createOrReplaceTempView(name)
    with every_input(model):
        assert_same_table(pl.from_arrow(spark.sql(model.sql("spark")).toArrow()), model.inputs(frames))
