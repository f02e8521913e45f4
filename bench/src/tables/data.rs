//! The files of the table workload.

use std::fs::File;
use std::path::Path;

use lalian::Batches;
use lalian::arrow_array::RecordBatch;
use lalian_io::{Format, Output};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Serialize;

use super::Args;
use crate::Result;
use crate::workload::{Customers, KeyKind, Skew, Totals};

pub const ROUNDS: usize = 10;

/// The value of each key column, by its name.
pub type Key = serde_json::Map<String, serde_json::Value>;

#[derive(Serialize)]
pub struct Answers {
    /// The first load, the upserts, the snapshot, and an upsert of which half is unchanged.
    pub loads: Vec<String>,
    /// After each load.
    pub totals: Vec<Totals>,
    pub keys: Vec<Key>,
    /// The keys with the most versions, and how many.
    pub busiest: Vec<(Key, usize)>,
}

pub fn generate(folder: &Path, args: &Args) -> Result<Answers> {
    let rows = args.rows as usize;
    let upsert_rows = args.upsert_rows.unwrap_or(args.rows / 100) as usize;
    let mut customers = Customers::new(args.columns as usize).keyed_by(args.key);
    let mut loads = Vec::new();
    let mut totals = Vec::new();
    let mut write = |name: &str, change: &dyn Fn(&mut Customers) -> Vec<usize>| {
        let indexes = change(&mut customers);
        let parquet = folder.join(name).with_extension("parquet");
        customers.write_parquet(indexes, &parquet)?;
        if args.csv || loads.is_empty() {
            copy_as_csv(&parquet)?;
        }
        loads.push(format!("{name}.{}", if args.csv { "csv" } else { "parquet" }));
        totals.push(customers.totals());
        Result::Ok(())
    };
    write("initial", &|customers| customers.insert(rows))?;
    for round in 1..=ROUNDS {
        write(&format!("round_{round:02}"), &|customers| customers.round(upsert_rows, 0.8, Skew::Uniform))?;
    }
    write("snapshot", &Customers::snapshot)?;
    write("half_unchanged", &|customers| {
        let indexes = customers.choose(upsert_rows, Skew::Uniform);
        customers.update(&indexes[..upsert_rows / 2]);
        indexes
    })?;

    let keys = keys_at(args.key, &customers.choose(200, Skew::Uniform))?;
    let (busiest, versions): (Vec<_>, Vec<_>) = customers.busiest(20).into_iter().unzip();
    let answers =
        Answers { loads, totals, keys, busiest: keys_at(args.key, &busiest)?.into_iter().zip(versions).collect() };
    std::fs::write(folder.join("answers.json"), serde_json::to_vec(&answers)?)?;
    Ok(answers)
}

fn keys_at(kind: KeyKind, indexes: &[usize]) -> Result<Vec<Key>> {
    let mut lines = Vec::new();
    Output::new(Format::JsonLines).write(
        RecordBatch::try_from_iter(kind.columns(indexes))?.into(),
        &mut lines,
        "keys",
    )?;
    Ok(serde_json::Deserializer::from_slice(&lines).into_iter().collect::<serde_json::Result<_>>()?)
}

fn copy_as_csv(parquet: &Path) -> Result<()> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(parquet)?)?;
    let schema = reader.schema().clone();
    let csv = File::create(parquet.with_extension("csv"))?;
    let batches = Batches::new(schema, reader.with_batch_size(8192).build()?.map(|batch| Ok(batch?)));
    Output::new(Format::Csv).write(batches, &csv, "a CSV file")?;
    Ok(csv.sync_all()?)
}
