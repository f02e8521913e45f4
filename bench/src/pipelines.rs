//! The point-in-time join beside DuckDB's, and the price of a sequence column.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use lalian::arrow_array::cast::AsArray;
use lalian::arrow_array::types::Float64Type;
use lalian::arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use lalian::{HistoryOptions, JoinOptions, Table};
use lalian_io::{Format, Output, ReadOptions, join_file};

use crate::command::Lalian;
use crate::measure::{figure, markdown, mean, median_ms, quantile, scratch};
use crate::workload::{BASE_COLUMNS, Customers, Skew, write_parquet};
use crate::{Result, peers};

const ROUNDS: i64 = 10;
const DAY_MICROS: i64 = 86_400_000_000;
const FACT_BATCH_ROWS: usize = 125_000;

#[derive(clap::Args)]
pub struct Args {
    /// The customers in the first load
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    /// The facts to join
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    facts: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let lalian = Lalian::build()?;
    let folder = scratch()?;
    let rows = args.rows as usize;
    let path = |name: &str| folder.path().join(name);
    eprintln!("loading a plain table and a sequence table from the same files");
    let mut customers = Customers::new(BASE_COLUMNS);
    let mut upserts = [Vec::new(), Vec::new()];
    for day in 0..=ROUNDS {
        customers.set_time(day * DAY_MICROS);
        let indexes = if day == 0 { customers.insert(rows) } else { customers.round(rows / 100, 0.8, Skew::Uniform) };
        customers.write_parquet(indexes, &path("load.parquet"))?;
        let at = format!("1970-01-{:02}", day + 1);
        for ((table, flags), times) in
            [("plain", &[][..]), ("sequence", &["--sequence", "changed"])].into_iter().zip(&mut upserts)
        {
            let cost = lalian.write(
                "upsert",
                &path(table),
                &path("load.parquet"),
                &[&["--key", "id", "--at", &at], flags].concat(),
            )?;
            times.extend((day > 0).then_some(cost.ms));
        }
    }
    let [plain, sequence] = upserts.map(|times| [mean(&times), quantile(times, 0.5)]);

    eprintln!("joining");
    let now = Table::open(path("plain"))?.snapshot()?;
    Output::new(Format::Parquet).write_file(now.history(&HistoryOptions::new())?, path("history.parquet"))?;
    File::open(path("history.parquet"))?.sync_all()?;
    write_facts(args.facts as usize, customers.present().count() as i64, &path("facts.parquet"))?;
    let peer = peers::run("duckdb_asof.py", folder.path())?;
    let join = |_: &usize| {
        let options = JoinOptions::new(["customer"], "placed");
        Ok(join_file(&now, path("facts.parquet"), &lalian::TableSpec::new(), &ReadOptions::new(), &options)?
            .collect::<lalian::Result<Vec<_>>>()?)
    };
    let agrees = |_: &usize, batches: Vec<RecordBatch>| {
        let balances = || batches.iter().flat_map(|batch| batch["balance"].as_primitive::<Float64Type>());
        let cents: i64 = balances().flatten().map(|balance| (balance * 100.0).round() as i64).sum();
        (balances().count() as u64, Some(&(cents as f64))) == (args.facts, peer.figures.get("cents"))
    };
    let ours = median_ms(0..3, join, agrees)?;
    let theirs = peer.figures.get("join").copied().unwrap_or(f64::NAN);

    let line =
        |name: String, ours: f64, other: f64| vec![name, figure(ours), figure(other), format!("{:.2}×", ours / other)];
    let lines = [
        line(format!("Join of {} facts, against DuckDB {}", args.facts, peer.version), ours, theirs),
        line("Upsert to a sequence table, against a plain one: mean".into(), sequence[0], plain[0]),
        line("The same: median".into(), sequence[1], plain[1]),
    ];
    print!(
        "{}",
        markdown(
            [&format!("{rows} rows, ms"), "Ours", "The other", "Our time over its"].map(String::from).into(),
            lines
        )
    );
    Ok(())
}

/// Random customers at random times, so that some are from before their customer.
fn write_facts(count: usize, customers: i64, path: &Path) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(5);
    let mut batch = |ids: std::ops::Range<usize>| {
        let placed =
            TimestampMicrosecondArray::from_iter_values(ids.clone().map(|_| random.i64(0..(ROUNDS + 1) * DAY_MICROS)));
        let columns: [(&str, ArrayRef); 4] = [
            ("order_id", Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id as i64)))),
            ("customer", Arc::new(Int64Array::from_iter_values(ids.clone().map(|_| random.i64(1..=customers))))),
            ("placed", Arc::new(placed.with_timezone("UTC"))),
            ("amount", Arc::new(Float64Array::from_iter_values(ids.map(|_| f64::from(random.u16(..)) / 100.0)))),
        ];
        Result::Ok(RecordBatch::try_from_iter(columns)?)
    };
    write_parquet(
        batch(0..0)?.schema(),
        (0..count).step_by(FACT_BATCH_ROWS).map(|start| batch(start..count.min(start + FACT_BATCH_ROWS))),
        path,
    )
}
