"""DuckDB's ASOF JOIN of a Parquet file of facts to a zipper table in a native file, into Arrow and in any order.

    python duckdb_asof.py DATA_DIR THREADS

Prints one JSON object: the median milliseconds, and a sum for the caller to compare with its own.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from pathlib import Path

import duckdb
from workload import cents_of

RUNS = 3


def main() -> None:
    data, threads = Path(sys.argv[1]), int(sys.argv[2])
    db = duckdb.connect(data / "asof.duckdb", config={"threads": threads, "memory_limit": "16GB"})
    db.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    db.execute("CREATE TABLE dim AS FROM read_parquet(?)", [str(data / "history.parquet")])
    db.execute("CHECKPOINT")
    db.read_parquet(str(data / "facts.parquet")).create_view("facts")
    # No key is ever deleted here, so the last start at or before a fact is enough.
    sql = """SELECT f.*, d.* EXCLUDE (id, _valid_to, _state, _version) FROM facts f
             ASOF LEFT JOIN dim d ON f.customer = d.id AND f.placed >= d._valid_from"""
    times, cents = [], 0
    for _ in range(RUNS):
        began = time.perf_counter()
        joined = db.sql(sql).to_arrow_table()
        times.append((time.perf_counter() - began) * 1000)
        cents = cents_of(joined)
        del joined
    print(json.dumps({"version": duckdb.__version__, "figures": {"join": statistics.median(times), "cents": cents}}))


if __name__ == "__main__":
    main()
