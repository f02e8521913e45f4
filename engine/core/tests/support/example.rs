// What the examples in the documentation start from.

/// Rows of `id` and `city`.
fn cities(rows: &[(i64, &str)]) -> lalian::arrow_array::RecordBatch {
    use lalian::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
    let ids: ArrayRef = std::sync::Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0)));
    let cities: ArrayRef = std::sync::Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1)));
    RecordBatch::try_from_iter([("id", ids), ("city", cities)]).unwrap()
}

/// 1 and 2 are in Oslo from January, and 2 moves to Lima in February.
fn customers() -> lalian::Result<(tempfile::TempDir, lalian::Table)> {
    let folder = tempfile::tempdir().unwrap();
    let spec = lalian::TableSpec::from_arrow(&cities(&[]).schema())?;
    let table = lalian::Table::create(folder.path(), &spec.key(["id"]))?;
    table.sync([cities(&[(1, "Oslo"), (2, "Oslo")])], &lalian::WriteOptions::new().at("2024-01-01"))?;
    table.upsert([cities(&[(2, "Lima")])], &lalian::WriteOptions::new().at("2024-02-01"))?;
    Ok((folder, table))
}
