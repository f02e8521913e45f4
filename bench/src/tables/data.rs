//! The files of the table workload.

use std::fs::File;
use std::path::Path;

use lalian::Batches;
use lalian_io::{Format, Output};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Serialize;

use crate::Result;
use crate::workload::{BASE_COLUMNS, Customers, Skew, Totals};

pub const ROUNDS: usize = 10;

#[derive(Serialize)]
pub struct Answers {
    /// After each load, in order.
    pub totals: Vec<Totals>,
    pub keys: Vec<i64>,
    pub busiest: Vec<(i64, usize)>,
}

pub fn round_file(round: usize) -> String {
    format!("round_{round:02}.parquet")
}

/// A first load, ten upserts of which 80% are updates, a snapshot, and an upsert of which half is unchanged.
pub fn generate(folder: &Path, rows: usize, upsert_rows: usize) -> Result<Answers> {
    let (mut customers, mut totals) = (Customers::new(BASE_COLUMNS), Vec::new());
    let mut write = |name: &str, change: &dyn Fn(&mut Customers) -> Vec<usize>| {
        let places = change(&mut customers);
        totals.push(customers.totals());
        customers.write_parquet(places, &folder.join(name))
    };
    write("initial.parquet", &|customers| customers.insert(rows))?;
    (1..=ROUNDS).try_for_each(|round| {
        write(&round_file(round), &|customers| customers.round(upsert_rows, 0.8, Skew::Uniform))
    })?;
    write("snapshot.parquet", &Customers::snapshot)?;
    write("half_unchanged.parquet", &|customers| {
        let places = customers.choose(upsert_rows, Skew::Uniform);
        customers.update(&places[..upsert_rows / 2]);
        places
    })?;

    let initial = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.join("initial.parquet"))?)?;
    let (schema, csv) = (initial.schema().clone(), File::create(folder.join("initial.csv"))?);
    Output::new(Format::Csv).write(
        Batches::new(schema, initial.with_batch_size(8192).build()?.map(|batch| Ok(batch?))),
        &csv,
        "initial.csv",
    )?;
    csv.sync_all()?;

    let keys = customers.choose(200, Skew::Uniform).into_iter().map(|place| place as i64 + 1).collect();
    let answers = Answers { totals, keys, busiest: customers.busiest(20) };
    std::fs::write(folder.join("answers.json"), serde_json::to_vec(&answers)?)?;
    Ok(answers)
}
