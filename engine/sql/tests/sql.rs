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
        let (table, job) = table(folder.path(), mode);
        let all = ScanOptions::new();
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
        "skipped 5\nversion 6\n0,'); DROP VIEW few; --,3\n1,,9\n"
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
    let (table, job) = table(folder.path(), Mode::MergeOnWrite);
    let file = |name: &str| folder.path().join(name);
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

fn empty_table(folder: &Path, types: &[(&str, &str)]) -> Job {
    let spec = types.iter().fold(TableSpec::new(), |spec, (name, ty)| spec.column(*name, ty.parse().unwrap()));
    Table::create(folder.join("t"), &spec.key([types[0].0])).unwrap();
    Job::new().table("t", folder.join("t"))
}

#[test]
fn insert_keeps_the_columns_that_it_does_not_list() {
    let folder = tempfile::tempdir().unwrap();
    let job = empty_table(folder.path(), &[("k", "int64"), ("a", "string"), ("b", "string")]);
    run(&job, "INSERT INTO t VALUES (1, 'a', 'b'), (2, 'c', 'd'); INSERT INTO t (k, a) VALUES (1, 'x'), (3, 'y')")
        .unwrap();
    assert_eq!(run(&job, "SELECT * FROM t ORDER BY k").unwrap(), "1,x,b\n2,c,d\n3,y,\n");
    run(&job, "INSERT OVERWRITE t (k, b) VALUES (1, 'b'), (2, 'e')").unwrap();
    assert_eq!(run(&job, "SELECT * FROM t ORDER BY k").unwrap(), "1,x,b\n2,c,e\n");
}

#[test]
fn sums_and_integer_arithmetic_are_right_or_fail() {
    let folder = tempfile::tempdir().unwrap();
    let job = empty_table(folder.path(), &[("k", "int64"), ("g", "int8"), ("n", "int64"), ("d", "decimal(38,0)")]);
    let huge = i64::MAX - 1;
    let nines = "9".repeat(38);
    run(&job, &format!("INSERT INTO t VALUES (1, 0, {huge}, '{nines}'), (2, 0, 5, '1'), (3, 1, NULL, NULL)")).unwrap();
    for query in [
        "sum(n) FROM t",
        "sum(n) FROM t GROUP BY g",
        "sum(DISTINCT n), count(DISTINCT k) FROM t",
        "sum(n) OVER (ORDER BY k) FROM t",
        "sum(n) OVER (ORDER BY k ROWS 1 PRECEDING) FROM t",
        "sum(d) FROM t",
        "n + 2 FROM t",
        "k FROM t WHERE n * 2 < 0",
    ] {
        let refusal = run(&job, &format!("SELECT {query}")).unwrap_err().to_string().to_lowercase();
        assert!(refusal.contains("too large") || refusal.contains("overflow"), "{query}: {refusal}");
    }
    for (query, answer) in [
        ("g + 1, sum(k * 2), sum(n) FILTER (WHERE k > 1) FROM t GROUP BY g + 1 ORDER BY 1", "1,6,5\n2,6,\n"),
        ("sum(DISTINCT g), count(DISTINCT k), sum(k / 2.0) FROM t", "1,3,3.0\n"),
        ("sum(k) OVER (ORDER BY k ROWS 1 PRECEDING) FROM t", "1\n3\n5\n"),
        ("sum(CAST(n AS DECIMAL(38,0))) FROM t", "9223372036854775811\n"),
    ] {
        assert_eq!(run(&job, &format!("SELECT {query}")).unwrap(), answer, "{query}");
    }
}

#[test]
fn file_for_an_insert_takes_the_types_of_its_target() {
    for query in [
        "INSERT INTO t SELECT * FROM f",
        "INSERT INTO t SELECT id, sku FROM f",
        "SELECT count(*) FROM f; INSERT INTO t (code, k) SELECT f.sku AS x, id FROM f",
        "CREATE VIEW v AS SELECT * FROM same; INSERT INTO t SELECT k, trim(code) FROM v",
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("f.csv"), "id,sku\n1,1.10\n2,1e3\n").unwrap();
        std::fs::write(folder.path().join("same.csv"), "k,code\n1,1.10\n2,1e3\n").unwrap();
        let job = empty_table(folder.path(), &[("k", "int64"), ("code", "string")]);
        let job = job.table("f", folder.path().join("f.csv")).table("same", folder.path().join("same.csv"));
        run(&job, query).unwrap();
        assert_eq!(run(&job, "SELECT * FROM t ORDER BY k").unwrap(), "1,1.10\n2,1e3\n", "{query}");
        let onto_input = job.output(folder.path().join("f.csv"));
        assert!(run(&onto_input, "SELECT * FROM f").unwrap_err().to_string().contains("is an input"));
    }
}

#[test]
fn label_skips_only_the_same_statement_with_the_same_variables_views_and_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("f.csv");
    std::fs::write(&file, "k\n1\n").unwrap();
    let job =
        empty_table(folder.path(), &[("k", "int64"), ("v", "string")]).table("f", &file).label("day").var("v", "a");
    let script = "CREATE VIEW src AS SELECT k FROM f; INSERT INTO t SELECT k, $v FROM src";
    assert_eq!(run(&job, script).unwrap(), "version 1\n");
    assert_eq!(run(&job, &script.replace("; INSERT", ";\n  -- a comment\n  insert")).unwrap(), "skipped 1\n");
    let is_refused = |job: &Job, script: &str| run(job, script).unwrap_err().kind() == ErrorKind::OutOfOrder;
    assert!(is_refused(&job.clone().var("v", "b"), script));
    assert!(is_refused(&job, &script.replace("k, $v", "k + 1, $v")));
    assert!(is_refused(&job, &script.replace("k FROM f", "2 AS k FROM f")));
    std::fs::write(&file, "k\n2\n").unwrap();
    assert!(is_refused(&job, script));
}

#[test]
fn dry_run_applies_each_step_to_the_one_before() {
    let folder = tempfile::tempdir().unwrap();
    let job = empty_table(folder.path(), &[("k", "int64")]);
    let dry = job.clone().write(WriteOptions::new().dry_run(true));
    let refusal = run(&dry, "INSERT INTO t VALUES (1), (2), (3); INSERT OVERWRITE t VALUES (1)").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TooManyDeletes);
    assert_eq!(run(&job, "SELECT count(*) FROM t").unwrap(), "0\n");
}

#[test]
fn insert_that_waits_for_the_lock_reads_what_the_holder_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let job = empty_table(folder.path(), &[("k", "int64"), ("n", "int64")]);
    run(&job, "INSERT INTO t VALUES (1, 0)").unwrap();
    let holder = Table::open(folder.path().join("t")).unwrap();
    holder.lock().unwrap();
    // The other writer commits and lets go just when the script begins to wait for it.
    let holder = std::sync::Mutex::new(Some(holder));
    let waiting = Options::new().on_progress(move |_| {
        if let Some(holder) = holder.lock().unwrap().take() {
            let row = [("k", 1), ("n", 10)].map(|(name, n)| (name, Arc::new(Int64Array::from(vec![n])) as ArrayRef));
            holder.upsert([RecordBatch::try_from_iter(row)], &WriteOptions::new())?;
        }
        Ok(())
    });
    run(&job.clone().options(waiting), "INSERT INTO t SELECT k, n + 1 FROM t").unwrap();
    assert_eq!(run(&job, "SELECT n FROM t").unwrap(), "11\n");
}
