"""The table workload as the benchmark wrote it, and how a peer is timed and checked on it."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

SCANS = 7
Key = dict[str, int | str]


class Workload:
    """The files in one folder, and the right answers. Load 0 is the first, and each later one is the next version."""

    def __init__(self, folder: Path) -> None:
        self.answers = json.loads((folder / "answers.json").read_text())
        self.loads = [folder / name for name in self.answers["loads"]]
        self.key: list[str] = list(self.answers["keys"][0])
        self.schema = pyarrow.parquet.read_schema(folder / "initial.parquet")

    def read(self, path: Path) -> Any:
        if path.suffix == ".csv":
            return pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=self.schema))
        return pyarrow.parquet.read_table(path)


class Peer(Protocol):
    """An engine that keeps the table's history in the working directory."""

    version: str

    def load(self, path: Path) -> None: ...
    def upsert(self, path: Path, version: int) -> None: ...
    def sync(self, path: Path, version: int) -> None: ...
    def settle(self) -> None:
        """The upkeep that its writes put off, which is shared among the upserts."""

    def scan(self, version: int | None) -> Any: ...
    def prepare_lookups(self) -> None: ...
    def get(self, key: Key) -> list[Any]: ...
    def history(self, key: Key) -> list[Any]: ...
    def other_figures(self) -> dict[str, float]: ...


def timed(work: Callable[[], Any], check: Callable[[Any], bool] = lambda _: True) -> float:
    began = time.perf_counter()
    answer = work()
    elapsed_ms = (time.perf_counter() - began) * 1000
    if not check(answer):
        raise SystemExit(f"a wrong answer to {work}")
    return elapsed_ms


def cents_of(table: Any) -> int:
    return int(pc.sum(pc.round(pc.multiply(table["balance"], 100)).cast("int64")).as_py())


def condition(key: Key) -> str:
    """As SQL. The workload's texts have no quotes."""
    return " AND ".join(f"{column} = {value!r}" for column, value in key.items())


def _has_totals(expected: dict[str, int], table: Any) -> bool:
    return expected == {"rows": table.num_rows, "cents": cents_of(table)}


def _has_length(length: int, rows: list[Any]) -> bool:
    return len(rows) == length


def _measure(peer: Peer, workload: Workload) -> dict[str, float]:
    answers, (first, *rounds, snapshot, half_unchanged) = workload.answers, workload.loads
    totals, middle, last = answers["totals"], len(rounds) // 2, len(rounds)
    found = {"load": timed(partial(peer.load, first))}
    upserts = [timed(partial(peer.upsert, path, version)) for version, path in enumerate(rounds, 1)]
    found["upsert"] = (sum(upserts) + timed(peer.settle)) / len(rounds)
    for name, version in [("scan", None), ("as_of", middle)]:
        check = partial(_has_totals, totals[version or last])
        found[name] = statistics.median(timed(partial(peer.scan, version), check) for _ in range(SCANS))
    found["sync"] = timed(partial(peer.sync, snapshot, last + 1))
    found["half_unchanged"] = timed(partial(peer.upsert, half_unchanged, last + 2))
    timed(partial(peer.scan, None), partial(_has_totals, totals[-1]))
    peer.settle()
    found["megabytes"] = sum(path.stat().st_size for path in Path().rglob("*") if path.is_file()) / 1e6

    peer.prepare_lookups()
    found["get"] = statistics.median(timed(partial(peer.get, key), partial(_has_length, 1)) for key in answers["keys"])
    histories = (timed(partial(peer.history, key), partial(_has_length, n)) for key, n in answers["busiest"])
    return found | {"history": statistics.median(histories)} | peer.other_figures()


def run(start: Callable[[Workload, int], Peer]) -> None:
    """Takes DATA_DIR and THREADS from the command line, and prints one JSON object of milliseconds."""
    data, threads = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    with tempfile.TemporaryDirectory(dir=data) as folder, contextlib.chdir(folder):
        workload = Workload(data)
        peer = start(workload, threads)
        print(json.dumps({"version": peer.version, "figures": _measure(peer, workload)}))
    # So that no later measurement pays for writing back what this one left unsynced.
    os.sync()
