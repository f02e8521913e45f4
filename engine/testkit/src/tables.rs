//! Small tables and rows, written and shown as text.

use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, RecordBatch, StringArray};
use lalian::internal::Printer;
use lalian::{Batches, ColumnType, Mode, Options, ScanOptions, Snapshot, Table, TableSpec, WriteOptions};

use crate::TestDisk;

pub const MODES: [Mode; 3] = [Mode::MergeOnWrite, Mode::MergeOnRead, Mode::CopyOnWrite];

/// A row in its printed form. `None` is NULL.
pub type Cells = Vec<Option<String>>;

pub fn cells_of(batch: &RecordBatch) -> Vec<Cells> {
    let printers: Vec<_> = batch.columns().iter().map(|column| Printer::new(column).unwrap()).collect();
    let cell = |printer: &Printer, row| {
        let mut text = Vec::new();
        printer.write(row, &mut text);
        (!printer.is_null(row)).then(|| String::from_utf8(text).unwrap())
    };
    (0..batch.num_rows()).map(|row| printers.iter().map(|printer| cell(printer, row)).collect()).collect()
}

pub fn cells(batches: lalian::Result<Batches>) -> Vec<Cells> {
    batches.unwrap().flat_map(|batch| cells_of(&batch.unwrap())).collect()
}

/// Rows as `1,a 2,b`, with nothing for NULL.
pub fn shown(batches: lalian::Result<Batches>) -> String {
    let row = |cells: Cells| cells.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join(",");
    cells(batches).into_iter().map(row).collect::<Vec<_>>().join(" ")
}

pub fn scan(snapshot: &Snapshot) -> String {
    shown(snapshot.scan(&ScanOptions::new()))
}

pub fn present(table: &Table) -> String {
    scan(&table.snapshot().unwrap())
}

/// The inverse of [`shown`], as text for the table to read. The first row names the columns.
pub fn rows(text: &str) -> RecordBatch {
    let lines: Vec<Vec<&str>> = text.split_whitespace().map(|line| line.split(',').collect()).collect();
    let column = |index: usize| {
        lines[1..].iter().map(|line| Some(line[index]).filter(|cell| !cell.is_empty())).collect::<StringArray>()
    };
    RecordBatch::try_from_iter(
        lines[0].iter().enumerate().map(|(index, name)| (name, Arc::new(column(index)) as ArrayRef)),
    )
    .unwrap()
}

pub fn upsert(table: &Table, text: &str) -> lalian::Commit {
    table.upsert([rows(text)], &WriteOptions::new()).unwrap()
}

/// An integer key `k` and a string `v`.
pub fn key_and_value(mode: Mode) -> TableSpec {
    TableSpec::new().column("k", ColumnType::Int64).column("v", ColumnType::String).key(["k"]).mode(mode)
}

/// A new table on a [`TestDisk`], its options, and the folder that holds it.
pub fn scratch_with(spec: &TableSpec, tune: impl FnOnce(Options) -> Options) -> (Table, Options, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let options = tune(TestDisk::options().1);
    (options.create(folder.path().join("t"), spec).unwrap(), options, folder)
}

pub fn scratch(spec: &TableSpec) -> (Table, Options, tempfile::TempDir) {
    scratch_with(spec, |options| options)
}

/// The seeds that `LALIAN_SEEDS=FIRST..END` names, or else `default`.
pub fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let given = std::env::var("LALIAN_SEEDS").ok();
    let bounds = given.as_deref().and_then(|text| text.split_once(".."));
    bounds.map_or(default, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

pub fn file_count(table: &Table) -> usize {
    std::fs::read_dir(table.path()).unwrap().count()
}

/// Each type, with two values in ascending order.
pub const TYPES: [(&str, &str, &str); 21] = [
    ("bool", "false", "true"),
    ("int8", "-128", "127"),
    ("int16", "-32768", "32767"),
    ("int32", "-2147483648", "2147483647"),
    ("int64", "-9223372036854775808", "9223372036854775807"),
    ("uint8", "0", "255"),
    ("uint16", "0", "65535"),
    ("uint32", "0", "4294967295"),
    ("uint64", "0", "18446744073709551615"),
    ("float32", "-inf", "0.1"),
    ("float64", "1e300", "NaN"),
    ("decimal(5,2)", "-999.99", "0.50"),
    ("decimal(38,0)", "-99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
    ("date", "0001-01-01", "9999-12-31"),
    ("time", "00:00:00", "23:59:59.999999"),
    ("timestamp", "1969-12-31T23:59:59.999999", "9999-12-31T23:59:59"),
    ("timestamptz", "1970-01-01T08:00:00+08:00", "2024-01-31T08:00:00.000001+08:00"),
    ("string", "", "铜管\0"),
    ("binary", "", "00ff"),
    ("list<struct<a:timestamptz>>", "[]", r#"[null,{"a":null},{"a":"2024-01-31T00:00:00+08:00"}]"#),
    ("struct<a:list<float32>,b:binary>", r#"{"a":null,"b":null}"#, r#"{"a":["NaN",1.5],"b":"00"}"#),
];
