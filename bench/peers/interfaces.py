"""A scan of a table from Python, and DuckDB's sum by group over the same rows in a native file.

    python interfaces.py DATA_DIR THREADS

Prints one JSON object: the median milliseconds, and sums for the caller to compare with its own.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
from workload import cents_of

import lalian

RUNS = 15
SUM = "SELECT city, sum(balance) AS balance FROM t GROUP BY 1"


def measure(name: str, work: Callable[[], Any]) -> dict[str, float]:
    times, cents = [], 0
    for _ in range(RUNS):
        began = time.perf_counter()
        rows = work()
        times.append((time.perf_counter() - began) * 1000)
        cents = cents_of(rows)
        del rows
    return {name: statistics.median(times), f"{name}_cents": cents}


def main() -> None:
    data, threads = Path(sys.argv[1]), int(sys.argv[2])
    figures = measure("scan", lambda: lalian.open(data / "t").scan(unordered=True).to_arrow())

    def connect() -> Any:
        db = duckdb.connect(data / "present.duckdb", config={"threads": threads})
        db.execute("SET enable_progress_bar = false")
        return db

    def open_and_sum() -> Any:
        with connect() as db:
            return db.sql(SUM).to_arrow_table()

    with connect() as db:
        db.execute("CREATE TABLE t AS FROM read_parquet(?)", [str(data / "present.parquet")])
        db.execute("CHECKPOINT")
        figures |= measure("sum", lambda: db.sql(SUM).to_arrow_table())
    figures |= measure("open_and_sum", open_and_sum)
    print(json.dumps({"version": duckdb.__version__, "figures": figures}))


if __name__ == "__main__":
    main()
