"""The table workload on DuckDB, as SCD type 2 in a native file. Prints one JSON object of milliseconds.

    python duckdb_scd2.py DATA_DIR THREADS

One table holds every version of every row. Each load is one durable transaction, which finds the rows that really
changed, closes their old versions by rowid, and appends the new ones. Loads and scans run with no index, and lookups
with one, since that is DuckDB's best for each. Every answer is checked against the workload's own.
"""

from __future__ import annotations

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.compute as pc

VALUES = ["name", "email", "city", "tier", "balance", "joined", "active"]
COLUMNS = ", ".join(["id", *VALUES])
DIFFERS = " OR ".join(f"s.{column} IS DISTINCT FROM t.{column}" for column in VALUES)
SCANS = 7


def timed(work: Callable[[], Any], check: Callable[[Any], bool] = lambda _: True) -> float:
    began = time.perf_counter()
    answer = work()
    elapsed_ms = (time.perf_counter() - began) * 1000
    if not check(answer):
        raise SystemExit(f"DuckDB gave a wrong answer to {work}")
    return elapsed_ms


def cents_of(table: Any) -> int:
    return int(pc.sum(pc.round(pc.multiply(table["balance"], 100)).cast("int64")).as_py())


def has_totals(expected: dict[str, int], table: Any) -> bool:
    return expected == {"rows": table.num_rows, "cents": cents_of(table)}


def has_length(length: int, rows: list[Any]) -> bool:
    return len(rows) == length


class Zipper:
    def __init__(self, folder: Path, threads: int) -> None:
        self.folder = folder
        self.db = duckdb.connect(folder / "scd2.duckdb", config={"threads": threads, "memory_limit": "16GB"})
        # Commits stay durable through the log. The checkpoint is paid once, and shared among the upserts.
        self.db.execute("SET preserve_insertion_order = false; SET checkpoint_threshold = '16GB'")
        self.db.execute("SET enable_progress_bar = false")

    def load(self, path: Path) -> None:
        sql = "CREATE TABLE dim AS SELECT *, 0 AS valid_from, NULL::INTEGER AS valid_to FROM read_parquet(?)"
        self.db.execute(sql, [str(path)])
        self.checkpoint()

    def apply(self, path: Path, version: int, join: str) -> None:
        """A LEFT join is an upsert, and a FULL one a sync."""
        self.db.begin()
        self.db.execute(
            f"""CREATE TEMP TABLE changed AS SELECT t.old_row, s.* FROM read_parquet(?) s
                {join} JOIN (SELECT rowid AS old_row, * FROM dim WHERE valid_to IS NULL) t ON s.id = t.id
                WHERE s.id IS NULL OR t.id IS NULL OR {DIFFERS}""",
            [str(path)],
        )
        self.db.execute("UPDATE dim SET valid_to = ? FROM changed WHERE dim.rowid = old_row", [version])
        self.db.execute(f"INSERT INTO dim SELECT {COLUMNS}, ?, NULL FROM changed WHERE id IS NOT NULL", [version])
        self.db.execute("DROP TABLE changed")
        self.db.commit()

    def checkpoint(self) -> None:
        self.db.execute("CHECKPOINT")

    def scan(self, where: str) -> Any:
        return self.db.sql(f"SELECT {COLUMNS} FROM dim WHERE {where}").to_arrow_table()

    def history(self, key: int) -> list[Any]:
        return sorted(self.db.execute(f"SELECT * FROM dim WHERE id = {key}").fetchall(), key=lambda row: row[-2])

    def get(self, key: int) -> list[Any]:
        # A filter on the key alone is what lets DuckDB use its index.
        return [row for row in self.history(key) if row[-1] is None]

    def rewrite(self, data: Path, rounds: list[Path]) -> float:
        """The mean time of an upsert as Hive does it: the whole zipper table, written again as Parquet."""
        old = self.folder / "zipper_0.parquet"
        first = "SELECT *, 0 AS valid_from, NULL::INTEGER AS valid_to FROM read_parquet($1)"
        self.db.execute(f"COPY ({first}) TO '{old.name}' (COMPRESSION zstd)", [str(data / "initial.parquet")])
        times = []
        for version, path in enumerate(rounds, 1):
            new = self.folder / f"zipper_{version}.parquet"
            sql = f"""COPY (
                WITH changed AS MATERIALIZED (
                    SELECT s.* FROM read_parquet($1) s
                    LEFT JOIN (FROM read_parquet($2) WHERE valid_to IS NULL) t USING (id)
                    WHERE t.id IS NULL OR {DIFFERS})
                SELECT t.* REPLACE (coalesce(t.valid_to, IF(c.id IS NULL, NULL, {version})) AS valid_to)
                FROM read_parquet($2) t LEFT JOIN (SELECT id FROM changed) c USING (id)
                UNION ALL SELECT *, {version}, NULL FROM changed) TO '{new.name}' (COMPRESSION zstd)"""
            times.append(timed(partial(self.db.execute, sql, [str(path), str(old)])))
            old.unlink()
            old = new
        old.unlink()
        return statistics.mean(times)


def measure(zipper: Zipper, data: Path) -> dict[str, float]:
    answers = json.loads((data / "answers.json").read_text())
    rounds, totals = sorted(data.glob("round_*.parquet")), answers["totals"]
    middle, last = len(rounds) // 2, len(rounds)
    found = {"load": timed(partial(zipper.load, data / "initial.parquet"))}
    upserts = [timed(partial(zipper.apply, path, version, "LEFT")) for version, path in enumerate(rounds, 1)]
    found["upsert"] = (sum(upserts) + timed(zipper.checkpoint)) / len(rounds)
    for name, where, version in [
        ("scan", "valid_to IS NULL", last),
        ("as_of", f"valid_from <= {middle} AND (valid_to IS NULL OR valid_to > {middle})", middle),
    ]:
        check = partial(has_totals, totals[version])
        found[name] = statistics.median(timed(partial(zipper.scan, where), check) for _ in range(SCANS))
    found["sync"] = timed(partial(zipper.apply, data / "snapshot.parquet", last + 1, "FULL"))
    found["half_unchanged"] = timed(partial(zipper.apply, data / "half_unchanged.parquet", last + 2, "LEFT"))
    timed(partial(zipper.scan, "valid_to IS NULL"), partial(has_totals, totals[-1]))
    zipper.checkpoint()
    found["megabytes"] = sum(path.stat().st_size for path in zipper.folder.iterdir() if path.is_file()) / 1e6

    zipper.db.execute("CREATE INDEX dim_id ON dim (id)")
    gets = (timed(partial(zipper.get, key), partial(has_length, 1)) for key in answers["keys"])
    found["get"] = statistics.median(gets)
    histories = (timed(partial(zipper.history, key), partial(has_length, n)) for key, n in answers["busiest"])
    found["history"] = statistics.median(histories)
    found["rewrite"] = zipper.rewrite(data, rounds[:3])
    return found


def main() -> None:
    data, threads = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    with tempfile.TemporaryDirectory(dir=data) as folder, contextlib.chdir(folder):
        zipper = Zipper(Path(folder), threads)
        print(json.dumps({"version": duckdb.__version__, "figures": measure(zipper, data)}))
        zipper.db.close()


if __name__ == "__main__":
    main()
