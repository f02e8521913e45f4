use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lalian::{ColumnType, HistoryOptions, Options, TableSpec, WriteOptions};

fn main() -> lalian::Result<()> {
    let spec = TableSpec::new().column("id", ColumnType::Int64).column("city", ColumnType::String).key(["id"]);
    let table = Options::new().open_or_create("customers", &spec)?;
    for (day, city) in [("2024-01-01", "Oslo"), ("2024-02-01", "Lima")] {
        let rows = RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from(vec![42])) as ArrayRef),
            ("city", Arc::new(StringArray::from(vec![city]))),
        ]);
        // The label makes a rerun skip the load.
        table.upsert([rows], &WriteOptions::new().at(day).label(day))?;
    }

    let now = table.snapshot()?;
    let in_january = now.as_of("2024-01-15")?.get([42])?;
    assert!(in_january.is_some_and(|row| row["city"].as_ref() == &StringArray::from(vec!["Oslo"])));
    assert_eq!(now.history(&HistoryOptions::new().key([42]))?.concat()?.num_rows(), 2);
    Ok(())
}
