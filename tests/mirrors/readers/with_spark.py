"""Run in Spark's own environment. See tests/mirrors/test_readers.py."""

import json
import os
import sys

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.extraClassPath": f"{sys.prefix}/libs/*",
    # Starting takes longer than the work, so compile as little as possible.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}

answers = []
with SparkSession.builder.config(map=SETTINGS).getOrCreate() as spark:
    for ask in json.load(sys.stdin):
        table = spark.read.format("iceberg").load(ask["table"]).where(ask["where"])
        table.write.mode("append").parquet(ask["out"])
        totals = ["count(*)", *(f"sum(`{name}`)" for name in ask["sums"])]
        answers.append(table.selectExpr(*(f"string({each})" for each in totals)).first())
print(json.dumps(answers))
