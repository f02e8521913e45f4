"""Orders of events between a driver and its tasks that a real cluster gives only by chance."""

import pyarrow as pa
import pytest

import lalian
from lalian._sharded import ShardedTable


def load(table, job, number, value):
    return table._load_shard(job, number, [pa.record_batch({"id": [number], "v": [value]})])


@pytest.mark.parametrize("dead_label", ["dead", "next", None])
@pytest.mark.parametrize("dead_time", ["2024-01-01", "2024-01-09"])
def test_task_that_outlives_its_job_writes_nothing(tmp_path, dead_label, dead_time):
    table = ShardedTable.create(tmp_path / "t", {"id": "int64", "v": "string"}, key=["id"], shards=2)
    dead_jobs = []

    def die(job):
        dead_jobs.append(job)
        load(table, job, 0, "dead")
        raise OSError("the machine is gone")

    def run_late_task():
        with pytest.raises(lalian.errors.ConflictError, match="no longer holds"):
            load(table, dead_jobs[0], 1, "dead")

    def run_tasks(job):
        run_late_task()
        return {number: load(table, job, number, "next") for number in range(2)}

    with pytest.raises(OSError, match="the machine is gone"):
        table._run_job("sync", die, at=dead_time, label=dead_label, key=("id",))
    assert table._run_job("sync", run_tasks, at="2024-01-05", label="next").inserted == 2
    run_late_task()
    assert [row["v"] for row in table.history()] == ["next", "next"]
    assert table.shard(1).version == 1


def loading(table, value):
    return lambda job: {number: load(table, job, number, value) for number in range(2)}


def test_label_skips_the_same_job_and_refuses_other_rows(tmp_path):
    table = ShardedTable.create(tmp_path / "t", {"id": "int64", "v": "string"}, key=["id"], shards=2)
    table._run_job("sync", loading(table, "a"), at="2024-01-01", label="day")
    assert table._run_job("sync", loading(table, "a"), at="2024-01-02", label="day").skipped
    for operation, value in [("sync", "b"), ("upsert", "a")]:
        with pytest.raises(lalian.errors.OutOfOrderError, match="did other work"):
            table._run_job(operation, loading(table, value), at="2024-01-02", label="day")
    assert [row["v"] for row in table.history()] == ["a", "a"]


def test_shard_refuses_a_write_that_is_not_from_a_job(tmp_path):
    table = ShardedTable.create(tmp_path / "t", {"id": "int64", "v": "string"}, key=["id"], shards=2)
    table._run_job("sync", loading(table, "a"), at="2024-01-01")
    shard = table.shard(0)
    for write in [lambda: shard.put({"id": 0, "v": "b"}), lambda: shard.delete(0), lambda: shard.restore(version=0)]:
        with pytest.raises(lalian.errors.InvalidError, match="shard"):
            write()
    shard.compact(full=True)
    assert shard.version == 1
