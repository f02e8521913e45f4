"""Sharded tables: ordinary tables side by side, and a record of which of their versions belong together.

    shards.json             the number of shards
    shard-0000/ ...         a table for each
    commits/00000001.json   one commit: its report, and the version of each shard
    pending.json            the job that has begun and is not recorded
    JOB.lock                held by the driver of a job
    shard-0000.lock ...     held by whoever loads that shard or rolls it back

Nothing here knows Spark. Whoever runs a job gives each shard its rows.
"""

import dataclasses
import fcntl
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Self, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from . import _lalian, _options, _table
from ._results import Commit, Rows
from .errors import (
    AlreadyExistsError,
    BusyError,
    ConflictError,
    InvalidError,
    NewerFormatError,
    NotFoundError,
    OutOfOrderError,
)

_COUNTS = [
    "rows",
    "inserted",
    "updated",
    "deleted",
    "unchanged",
    "duplicates",
    "late",
    "rejected",
    "warnings",
    "purged",
]
_AS_JOB: dict[str, Any] = {"sharded_job": True}
"""A shard refuses any other load, since the next job would undo it."""
_LAYOUT = {"format": 1, "hash": "spark-xxhash64"}
_WAIT_SECONDS = 60
_SHARD_OPTIONS = {*_options.TableOptions.__annotations__, "memory", "allow_missing", "partial", "op_column"}
"""Any other, such as `dry_run` or `evolve`, would leave the shards unlike their record or one another."""

Report = dict[str, Any]
"""A shard's `Commit` as JSON. Empty if the shard holds this job's label with other rows."""


@dataclasses.dataclass(frozen=True)
class Job:
    """What every task of one load is told."""

    operation: str
    label: str
    at: str
    versions: list[int]
    """Of each shard before it."""
    options: dict[str, Any]
    is_repeat: bool = False
    """Whether it is recorded already, so that its tasks only compare their rows."""


def _write_whole(path: Path, content: object) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("w") as file:
        json.dump(content, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[None]:
    deadline = time.monotonic() + wait
    with path.open("a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise BusyError(f"another job still holds {path} after {wait} s")
            time.sleep(0.05)
        yield


@contextmanager
def _spooled(batches: Iterable[pa.RecordBatch]) -> Iterator[object]:
    with tempfile.NamedTemporaryFile(prefix="shard-", suffix=".arrows") as spool:
        writer = None
        for batch in batches:
            writer = writer or pa.ipc.new_stream(spool, batch.schema)
            writer.write_batch(batch)
        if writer:
            writer.close()
            spool.flush()
        yield pa.ipc.open_stream(pa.memory_map(spool.name)) if writer else []


def _as_report(commit: Commit) -> Report:
    return dict(json.loads(json.dumps(dataclasses.asdict(commit), default=datetime.isoformat)))


def _as_commit(report: Report, **changed: Any) -> Commit:
    times = {name: datetime.fromisoformat(report[name]) for name in ("at", "committed_at")}
    fields: Report = report | times | changed
    return Commit(**fields)


def _rows(parts: Iterable[pa.Table]) -> Rows:
    whole = pa.concat_tables(parts)
    return Rows(lambda: _lalian.Stream(whole))


class ShardedTable:
    """A table whose keys are hashed into a fixed number of shards, on a filesystem that all machines share.

    Readers see only the commits that a driver has recorded, so a job that fails halfway is invisible.
    """

    def __init__(self, path: _options.Path) -> None:
        self.path = Path(path).absolute()
        if not self.exists(path):
            raise NotFoundError(f"there is no sharded table at {path}")
        layout = json.loads((self.path / "shards.json").read_text())
        if any(layout.get(name) != known for name, known in _LAYOUT.items()):
            raise NewerFormatError(f"a later release wrote {self.path / 'shards.json'}: upgrade lalian-db")
        self.shards: int = layout["shards"]

    @staticmethod
    def exists(path: _options.Path) -> bool:
        """Whether there is one at `path`."""
        return (Path(path) / "shards.json").exists()

    @classmethod
    def create(
        cls,
        path: _options.Path,
        schema: Mapping[str, str] | pa.Schema,
        *,
        shards: int,
        **options: Unpack[_options.TableOptions],
    ) -> Self:
        """Creates an empty one. It takes what `lalian.create` does."""
        if not 1 <= shards <= 9999:
            raise InvalidError("a table has from 1 to 9999 shards")
        folder = Path(path).absolute()
        if cls.exists(folder):
            raise AlreadyExistsError(f"there is a sharded table at {folder} already")
        folder.parent.mkdir(parents=True, exist_ok=True)
        # It is built beside its place, and a rename refuses to replace a folder that holds anything.
        with tempfile.TemporaryDirectory(prefix=".lalian-", dir=folder.parent) as scratch:
            draft = Path(scratch, "table")
            (draft / "commits").mkdir(parents=True)
            for number in range(shards):
                _table.create(draft / f"shard-{number:04}", schema, **options)
            _write_whole(draft / "shards.json", _LAYOUT | {"shards": shards})
            try:
                draft.rename(folder)
            except OSError as cause:
                raise InvalidError(f"a new table needs a folder of its own: {folder}: {cause.strerror}") from cause
        _sync_folder(folder.parent)
        return cls(folder)

    def shard(self, number: int) -> _table.Table:
        """One shard. Its present may hold a load that is not recorded, so read it at `shard_versions()`."""
        return _table.open(self.path / f"shard-{number:04}")

    def _records(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_text()) for path in sorted((self.path / "commits").glob("[0-9]*.json"))]

    def commits(self) -> list[Commit]:
        """The recorded commits, oldest first."""
        return [_as_commit(record["commit"]) for record in self._records()]

    def shard_versions(self, version: int | None = None) -> list[list[int]]:
        """For each shard, its version at each of this table's, from 0 to `version` or else the last."""
        records = self._records()
        if version is not None and not 0 <= version <= len(records):
            raise InvalidError(f"there is no version {version}: the last is {len(records)}")
        return [[0, *(record["versions"][number] for record in records[:version])] for number in range(self.shards)]

    def scan(self, *, as_of: _options.Position | None = None, version: int | None = None) -> Rows:
        """All the rows on this machine, shard after shard."""
        each = enumerate(self.shard_versions(version))
        return _rows(self.shard(number).scan(as_of=as_of, version=own[-1]).to_arrow() for number, own in each)

    def history(self, *, version: int | None = None) -> Rows:
        """The whole zipper table on this machine, shard after shard."""
        each = enumerate(self.shard_versions(version))
        return _rows(renumbered(self.shard(number).history(version=own[-1]).to_arrow(), own) for number, own in each)

    def _shard_lock(self, number: int, wait: float) -> AbstractContextManager[None]:
        return _locked(self.path / f"shard-{number:04}.lock", wait)

    def _pending(self) -> dict[str, Any]:
        """Empty if no job has begun."""
        with suppress(FileNotFoundError):
            return dict(json.loads((self.path / "pending.json").read_text()))
        return {}

    def _is_pending(self, job: Job) -> bool:
        pending = self._pending()
        return bool(pending) and Job(**pending["job"]) == Job(**json.loads(json.dumps(dataclasses.asdict(job))))

    def _load_shard(self, job: Job, number: int, batches: Iterable[pa.RecordBatch]) -> Report:
        """One task: loads a shard with the job's label and time, so that a retry loads it once."""
        shard = self.shard(number)
        # The shard's lock is taken only once all the rows are here.
        with _spooled(batches) as rows, self._shard_lock(number, _WAIT_SECONDS):
            # A task can outlive its job, and must not write after the next job has rolled the shard back.
            if not job.is_repeat and not self._is_pending(job):
                raise ConflictError(f"the job of this task no longer holds {self.path}")
            options = {**job.options, **_AS_JOB, "label": job.label, "at": job.at, "dry_run": job.is_repeat}
            try:
                if job.operation == "sync":
                    return _as_report(shard.sync(rows, max_delete=100, **options))
                return _as_report(shard.upsert(rows, **options))
            except OutOfOrderError:
                return {}

    def _roll_back(self, recorded: list[int], wait: float) -> list[int]:
        """Undoes whatever is not recorded, and gives the versions of the shards afterwards."""
        (self.path / "pending.json").unlink(missing_ok=True)
        versions = []
        for number, own in enumerate(recorded):
            with self._shard_lock(number, wait):
                shard = self.shard(number)
                versions.append(own if shard.version == own else shard.rollback(own, **_AS_JOB).version)
        return versions

    def _begin(
        self,
        operation: str,
        label: str | None,
        at: object,
        options: dict[str, Any],
        records: list[dict[str, Any]],
        wait: float,
    ) -> Job:
        earlier, asked = self._pending(), json.loads(json.dumps([operation, label, at, options], default=str))
        if earlier and label is not None and earlier["asked"] == asked:
            return Job(**earlier["job"])
        versions = self._roll_back(records[-1]["versions"] if records else [0] * self.shards, wait)
        # A rehearsal settles the time as a table would, or refuses it before any task runs.
        time_of_job = self.shard(0).upsert([], at=asked[2], dry_run=True, **_AS_JOB).at
        job = Job(
            operation,
            f"job {len(records) + 1}" if label is None else f"label {label}",
            str(time_of_job),
            versions,
            options,
        )
        _write_whole(self.path / "pending.json", {"asked": asked, "job": dataclasses.asdict(job)})
        return job

    def _reports(self, job: Job, run_tasks: Callable[[Job], dict[int, Report]]) -> list[Report]:
        given = run_tasks(job)
        return [given[shard] if shard in given else self._load_shard(job, shard, []) for shard in range(self.shards)]

    def _repeat(
        self,
        record: dict[str, Any],
        operation: str,
        options: dict[str, Any],
        run_tasks: Callable[[Job], dict[int, Report]],
    ) -> Commit:
        """Each shard has the label, and so skips its rows if they are the same, and refuses them if not."""
        commit = _as_commit(record["commit"], skipped=True)
        job = Job(operation, f"label {commit.label}", str(commit.at), record["versions"], options, is_repeat=True)
        if not all(self._reports(job, run_tasks)):
            raise OutOfOrderError(f"version {commit.version} has the label {commit.label!r}, and did other work")
        return commit

    def _run_job(
        self,
        operation: str,
        run_tasks: Callable[[Job], dict[int, Report]],
        *,
        at: str | date | datetime | None = None,
        label: str | None = None,
        meta: Mapping[str, str] | None = None,
        max_delete: float | None = None,
        max_change: float | None = None,
        wait: float = _WAIT_SECONDS,
        **options: Any,
    ) -> Commit:
        """The driver: `run_tasks` calls `_load_shard` for each shard that has rows, and then this records them all."""
        if unknown := options.keys() - _SHARD_OPTIONS:
            raise TypeError(f"a sharded table takes no keyword argument {min(unknown)!r}")
        with _locked(self.path / "JOB.lock", wait):
            records = self._records()
            if done := [record for record in records if label is not None and record["commit"]["label"] == label]:
                return self._repeat(done[0], operation, options, run_tasks)
            # A second try is for shards that an earlier run gave other rows.
            for _ in range(2):
                job = self._begin(operation, label, at, options, records, wait)
                reports = self._reports(job, run_tasks)
                if [report.get("version") for report in reports] == [version + 1 for version in job.versions]:
                    break
                (self.path / "pending.json").unlink()
            else:
                raise ConflictError(
                    f"the shards of {self.path} keep changing: is the input different each time it is read?"
                )
            total = {
                name: None if any(own[name] is None for own in reports) else sum(own[name] for own in reports)
                for name in _COUNTS
            }
            if operation == "sync":
                counts: Report = total
                current, limits = (
                    counts["updated"] + counts["unchanged"] + counts["deleted"],
                    {"max_delete": max_delete, "max_change": max_change},
                )
                _lalian.check_limits(current, counts["updated"], counts["deleted"], limits)
            rules = {rule for report in reports for rule in report["failed_checks"]}
            total |= {
                "failed_checks": {
                    rule: sum(own["failed_checks"].get(rule, 0) for own in reports) for rule in sorted(rules)
                }
            }
            total |= {"version": len(records) + 1, "label": label, "skipped": False, "meta": dict(meta or {})}
            commit = reports[0] | total | {"committed_at": datetime.now(UTC).isoformat()}
            record = {"commit": commit, "versions": [report["version"] for report in reports]}
            _write_whole(self.path / "commits" / f"{len(records) + 1:08}.json", record)
            (self.path / "pending.json").unlink()
            return _as_commit(commit)


def renumbered(history: Any, versions: list[int]) -> Any:
    """Rows of a shard's history with `_version` in the whole table's numbers, which its rollbacks do not count in."""
    if "_version" not in history.schema.names:
        return history
    index = history.schema.get_field_index("_version")
    numbers = pc.index_in(history.column(index), pa.array(versions, pa.int64())).cast(pa.int64())
    return history.set_column(index, history.schema.field(index), numbers)
