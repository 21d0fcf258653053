"""Scores a question's entities on Spark: `python score_on_spark.py RUN ORDERS OUT`."""

import sys

from pyspark.sql import SparkSession

import margat

run, orders, out = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
spark.read.parquet(orders).createOrReplaceTempView("orders")
inputs = spark.sql(margat.NodeClassifier.load(run).sql("spark"))


def score(batches):
    model = margat.NodeClassifier.load(run)
    for batch in batches:
        yield model.predict_inputs(batch).select("id", "p_true").to_pandas()


inputs.mapInPandas(score, "id string, p_true float").write.parquet(out)
