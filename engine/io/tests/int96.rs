//! The timestamps that Hive and Spark write.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::sync::Arc;

use lalian::{ScanOptions, TableSpec};
use lalian_io::{Format, Load, Output};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

/// The table that a file of one such timestamp loads as.
fn loaded(julian_day: u32, nanos_of_day: u32) -> lalian::Result<String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hive.parquet");
    let schema = parse_message_type("message m { required int96 at; }").unwrap();
    let mut file =
        SerializedFileWriter::new(std::fs::File::create(&path).unwrap(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![nanos_of_day, 0, julian_day])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.close().unwrap();

    let table = Load::sync([path]).spec(TableSpec::new().key(["at"])).run(folder.path().join("t"), |_, _| Ok(()))?;
    let mut text = Vec::new();
    Output::new(Format::Csv).write(table.snapshot()?.scan(&ScanOptions::new())?, &mut text, "memory")?;
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn far_date_does_not_wrap_around_and_no_nanosecond_is_dropped() {
    assert_eq!(loaded(5_373_484, 1000).unwrap(), "at\n9999-12-31T00:00:00.000001\n");
    assert!(loaded(2_460_311, 1).unwrap_err().to_string().contains("finer than a microsecond"));
}
