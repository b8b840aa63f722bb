#!/usr/bin/env python3
"""Runs a few servers under `funtrace watch`, exports their incidents, and queries them in SQL."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TABLES = ("incidents", "calls")
# Each release of the shop, with the hosts that run it.
DEPLOYMENTS = ((1, ("web1", "web2", "web3")), (2, ("web1", "web2")))

Query = Callable[[str], tuple[list[str], list[Any]]]


def record(folder: Path) -> None:
    """One machine plays every host, so the servers take turns."""
    for version, hosts in DEPLOYMENTS:
        shop = folder / f"shop{version}"
        compiler = ["funtrace", "cc", "gcc", "-O2", "-g", "-pthread", f"-DVERSION={version}"]
        subprocess.run([*compiler, HERE / "shop.c", "-o", shop], check=True)
        for seed, host in enumerate(hosts):
            print(f"running version {version} on {host}", flush=True)
            watch = ["funtrace", "watch", "--over", "serve=60ms", "--host", host]
            watch += ["--label", f"version={version}", "--dir", str(folder / "incidents" / host)]
            with (folder / f"{host}.log").open("a") as log:
                subprocess.run([*watch, "--", shop, str(seed)], check=True, stderr=log)


def open_duckdb(lake: Path) -> Query:
    import duckdb

    database = duckdb.connect()
    for table in TABLES:
        files = str(lake / table / "*/*/*.parquet")
        database.read_parquet(files, hive_partitioning=True).create_view(table)

    def query(sql: str) -> tuple[list[str], list[Any]]:
        result = database.sql(sql)
        return result.columns, result.fetchall()

    return query


def open_spark(lake: Path, master: str) -> Query:
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master(master).appName("funtrace fleet").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    for table in TABLES:
        spark.read.parquet(str(lake / table)).createOrReplaceTempView(table)

    def query(sql: str) -> tuple[list[str], list[Any]]:
        result = spark.sql(sql)
        return result.columns, result.collect()

    return query


def answer(query: Query, file: Path) -> None:
    """The first line of a query's file is a comment with its question."""
    sql = file.read_text("utf-8")
    columns, rows = query(sql)
    print(f"\n## {sql.splitlines()[0].removeprefix('-- ')}\n")
    for row in [columns, ["---"] * len(columns), *rows]:
        print("|", " | ".join(map(str, row)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--dir", type=Path, help="keep the files here, and reuse the incidents that it has")
    add("--engine", choices=("duckdb", "spark"), help="default: spark with --master, else duckdb")
    add("--master", help="Spark's master; a cluster's workers must be able to read --dir")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.dir or Path(temporary)).resolve()
        incidents, lake = folder / "incidents", folder / "lake"
        if not incidents.exists():
            folder.mkdir(parents=True, exist_ok=True)
            record(folder)
        subprocess.run(["funtrace", "export", incidents, "-o", lake], check=True)
        engine = args.engine or ("spark" if args.master else "duckdb")
        query = open_spark(lake, args.master or "local") if engine == "spark" else open_duckdb(lake)
        for file in sorted(HERE.glob("*.sql")):
            answer(query, file)


if __name__ == "__main__":
    main()
