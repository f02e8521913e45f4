//! SQL must give the library's answers, and write as the library does.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::path::Path;
use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lalian::{
    Batches, ColumnType, Comparison, ErrorKind, HistoryOptions, Mode, Options, ScanOptions, Table, TableSpec,
    WriteOptions,
};
use lalian_io::{Format, Output};
use lalian_sql::{Job, Outcome};

fn csv(rows: Batches) -> lalian::Result<String> {
    let mut text = Vec::new();
    Output::new(Format::Csv).header(false).write(rows, &mut text, "memory").map(|_| String::from_utf8(text).unwrap())
}

/// What the steps print, with the version of each write.
fn run(job: &Job, script: &str) -> lalian::Result<String> {
    let mut printed = String::new();
    job.run(script, |outcome| {
        printed += &match outcome {
            Outcome::Commit { commit, .. } => {
                format!("{}{}\n", if commit.skipped() { "skipped " } else { "version " }, commit.version())
            }
            Outcome::Rows(rows) => csv(rows)?,
            _ => String::new(),
        };
        Ok(())
    })?;
    Ok(printed)
}

/// Several segments under deltas, the last of them only in the log.
fn table(folder: &Path, mode: Mode) -> (Table, Job) {
    let spec = TableSpec::new()
        .column("id", ColumnType::Int64)
        .column("city", ColumnType::String)
        .column("n", ColumnType::Int8);
    let table = Options::new()
        .segment_rows(50)
        .background(false)
        .create(folder.join("t"), &spec.key(["id"]).mode(mode))
        .unwrap();
    for (day, step) in [(1, 1), (2, 3), (3, 40)] {
        let ids = || (0..300).step_by(step);
        let city = |id: i64| ["Oslo", "Lima"].get(((id + day) % 3) as usize).copied();
        let rows = RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from_iter_values(ids())) as ArrayRef),
            ("city", Arc::new(ids().map(city).collect::<StringArray>())),
            ("n", Arc::new(Int64Array::from_iter_values(ids().map(|id| id % 7 + day)))),
        ]);
        table.upsert([rows], &WriteOptions::new().at(format!("2024-01-0{day}"))).unwrap();
    }
    table.delete_key([6], &WriteOptions::new().at("2024-01-04")).unwrap();
    table.clone().close().unwrap();
    (table, Job::new().table("t", folder.join("t")))
}

#[test]
fn answers_equal_the_librarys_in_every_mode() {
    for mode in [Mode::MergeOnWrite, Mode::MergeOnRead, Mode::CopyOnWrite] {
        let folder = tempfile::tempdir().unwrap();
        let ((table, job), all) = (table(folder.path(), mode), ScanOptions::new());
        let now = table.snapshot().unwrap();
        let filtered = all.clone().columns(["n", "id"]).filter("city", Comparison::NotEqual, "Oslo").filter(
            "id",
            Comparison::Less,
            200,
        );
        let cases = [
            ("SELECT * FROM t ORDER BY id", now.scan(&all)),
            ("SELECT n, id FROM t WHERE city <> 'Oslo' AND 200 > id ORDER BY id", now.scan(&filtered)),
            ("SELECT n, id FROM t WHERE lower(city) = 'lima' AND id < 199.5 ORDER BY id", now.scan(&filtered)),
            (
                "SELECT city FROM t WHERE id = 120",
                now.scan(&all.clone().columns(["city"]).filter("id", Comparison::Equal, 120)),
            ),
            ("SELECT * FROM t WHERE id = 6 OR n > 1000", now.scan(&all).map(|rows| rows.limit(0))),
            ("SELECT * FROM as_of('t', '2024-01-02') ORDER BY id", now.as_of("2024-01-02").unwrap().scan(&all)),
            ("SELECT * FROM as_of('t', DATE '2024-01-01') ORDER BY id", now.as_of("2024-01-01").unwrap().scan(&all)),
            ("SELECT * FROM at_version('t', 3) ORDER BY id", now.at_version(3).unwrap().scan(&all)),
            ("SELECT * FROM history('t') ORDER BY id, _valid_from", now.history(&HistoryOptions::new())),
            (
                "SELECT * FROM history('t') WHERE id = 120 ORDER BY _version",
                now.history(&HistoryOptions::new().key([120])),
            ),
            ("SELECT * FROM changes('t', 2)", now.changes(2)),
        ];
        for (query, wanted) in cases {
            assert_eq!(run(&job, query).unwrap(), csv(wanted.unwrap()).unwrap(), "{mode}: {query}");
        }
        let counts = "SELECT count(*) FROM t; SELECT count(*) FROM (SELECT * FROM t LIMIT 7); SELECT count(*) FROM history('t') WHERE _state = 'deleted'";
        assert_eq!(run(&job, counts).unwrap(), "299\n7\n1\n");
    }
}

#[test]
fn scan_has_several_partitions_and_a_query_for_one_key_is_one_lookup() {
    let folder = tempfile::tempdir().unwrap();
    let (table, job) = table(folder.path(), Mode::MergeOnWrite);
    let plan = |query| {
        run(&job, &format!("SET datafusion.execution.target_partitions = 3; EXPLAIN FORMAT indent {query}")).unwrap()
    };
    assert!(
        plan("SELECT city FROM t").contains("partition_sizes=3, projection=[city]"),
        "{}",
        plan("SELECT city FROM t")
    );
    let lookup = plan("SELECT city FROM t WHERE id = 299");
    assert!(lookup.contains("partition_sizes=1") && !lookup.contains("FilterExec"), "{lookup}");
    // It reads no other segment, and so does not mind that the first is damaged.
    let first = table
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|own| own == "parquet"));
    std::fs::write(first.min().unwrap(), "damaged").unwrap();
    assert_eq!(run(&job, "SELECT n FROM t WHERE id = 299").unwrap(), "6\n");
    assert_eq!(run(&job, "SELECT sum(n) FROM t").unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn job_binds_values_names_the_step_that_fails_and_skips_those_that_committed() {
    let folder = tempfile::tempdir().unwrap();
    let job = table(folder.path(), Mode::MergeOnWrite).1.label("night").var("city", "'); DROP VIEW few; --");
    let script = "CREATE TEMPORARY VIEW few AS SELECT * FROM t WHERE id < 2;\n\
        INSERT INTO t (city, id) SELECT $city, id FROM few WHERE id = 0;\n\
        INSERT INTO t SELECT id, city, $n FROM few WHERE id = 1;\n\
        SELECT * FROM few ORDER BY id";
    let error = run(&job.clone().var("n", "1.5"), script).unwrap_err();
    assert!(error.kind() == ErrorKind::Misfit && error.to_string().starts_with("step 3 (line 3): "), "{error}");
    assert_eq!(
        run(&job.clone().var("n", "9"), script).unwrap(),
        "skipped 5\nversion 6\n0,'); DROP VIEW few; --,\n1,,9\n"
    );
    let refusals = [
        (script, "step 3 (line 3): $n has no value"),
        ("INSERT OVERWRITE t SELECT * FROM t WHERE id < 9", "would delete"),
        ("INSERT INTO t SELECT 1", "1 columns for (id, city, n)"),
        ("INSERT INTO staging.t SELECT * FROM t", "no schema"),
        ("CREATE TEMPORARY VIEW t AS SELECT 1", "already exists"),
        ("CREATE TEMPORARY VIEW v AS SELECT 1; INSERT INTO v SELECT 2", "the script's own view"),
        ("CREATE OR REPLACE VIEW t AS SELECT 1; INSERT INTO T SELECT 1, 'Oslo', 1", "the script's own view"),
        ("CREATE OR REPLACE TEMPORARY TABLE t AS SELECT 1; INSERT INTO t SELECT 1, 'Oslo', 1", "the script's own view"),
        ("COPY t TO 'copy.csv'", "COPY is not run"),
        ("DELETE FROM t", "only by INSERT"),
        ("SELECT 1;\nSELEC 2", "step 2 (line 2)"),
        ("SELECT * FROM as_of('t')", "as_of('table', time)"),
    ];
    for (script, words) in refusals {
        let error = run(&job, script).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(
        run(&job, "INSERT OVERWRITE t SELECT * FROM t WHERE id > 0; SELECT count(*) FROM t").unwrap(),
        "version 7\n298\n"
    );
}

#[test]
fn files_are_read_beside_tables_as_a_load_reads_them() {
    let folder = tempfile::tempdir().unwrap();
    let ((table, job), file) = (table(folder.path(), Mode::MergeOnWrite), |name: &str| folder.path().join(name));
    std::fs::write(file("codes.csv"), "id;code\n1;007\n").unwrap();
    Output::new(Format::Parquet)
        .write_file(table.snapshot().unwrap().scan(&ScanOptions::new()).unwrap(), file("copy.parquet"))
        .unwrap();
    let query = format!(
        "SELECT code, t.n, copy.n FROM file($path) JOIN t USING (id) JOIN '{}' copy ON copy.id = t.id",
        file("copy.parquet").display()
    );
    assert_eq!(run(&job.var("path", file("codes.csv").to_str().unwrap()), &query).unwrap(), "007,2,2\n");
}
