//! The table workload on Lalian and on DuckDB. Our writes are timed as whole commands, and our reads in the library.

pub mod command;
mod data;
pub mod duckdb;

use std::collections::BTreeMap;
use std::path::Path;

use lalian::{HistoryOptions, Mode, Table};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use self::command::Lalian;
use self::data::{Answers, ROUNDS};
use crate::Result;
use crate::measure::{disk_use, ensure, figure, markdown, mean, median_ms, quantile, scan, scratch};
use crate::workload::{BASE_COLUMNS, Totals};

const SCANS: usize = 7;

#[derive(clap::Args)]
pub struct Args {
    /// The customers in the first load
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    /// The rows of each upsert [default: a hundredth of --rows]
    #[arg(long)]
    upsert_rows: Option<u64>,
    /// The modes to run
    #[arg(long, default_value = "mow", value_delimiter = ',')]
    modes: Vec<Mode>,
    /// Run everything this many times, in turns, and report the medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Leave out DuckDB
    #[arg(long)]
    alone: bool,
}

type Figures = BTreeMap<String, f64>;

/// Each line of the report: its name, our figure, and DuckDB's to hold it against.
const LINES: [(&str, &str, &str); 14] = [
    ("First load, ms", "load", "load"),
    ("First load from CSV, ms", "csv", ""),
    ("Upsert, mean ms", "upsert", "upsert"),
    ("The same, against a full rewrite", "upsert", "rewrite"),
    ("Upsert with half unchanged, ms", "half_unchanged", "half_unchanged"),
    ("Sync, ms", "sync", "sync"),
    ("Scan after the upserts, ms", "scan", "scan"),
    ("Plain Parquet scan of the same files, ms", "plain_scan", ""),
    ("Scan as of round 5, ms", "as_of", "as_of"),
    ("One key, ms", "get", "get"),
    ("One key's history, ms", "history", "history"),
    ("On disk, fully compacted, MB", "megabytes", "megabytes"),
    ("Heap of the first load, MB", "load_heap", ""),
    ("Heap of the sync, MB", "sync_heap", ""),
];

pub fn run(args: &Args) -> Result<()> {
    let (lalian, folder) = (Lalian::build()?, scratch()?);
    eprintln!("writing the workload");
    let answers =
        data::generate(folder.path(), args.rows as usize, args.upsert_rows.unwrap_or(args.rows / 100) as usize)?;
    let (mut peer_runs, mut own_runs, mut peer_name) = (Vec::new(), vec![Vec::new(); args.modes.len()], String::new());
    for run in 1..=args.runs {
        if !args.alone {
            eprintln!("run {run} of {}: DuckDB", args.runs);
            let report = duckdb::run("duckdb_scd2.py", folder.path())?;
            peer_name = format!("DuckDB {}", report.version);
            peer_runs.push(report.figures);
        }
        for (&mode, runs) in args.modes.iter().zip(&mut own_runs) {
            eprintln!("run {run} of {}: {mode}", args.runs);
            runs.push(measure(&lalian, folder.path(), &answers, mode)?);
        }
    }
    let median =
        |runs: &[Figures], name: &str| quantile(runs.iter().filter_map(|run| run.get(name).copied()).collect(), 0.5);
    let row = |(title, own, peer): (&str, &str, &str)| {
        let theirs = median(&peer_runs, peer);
        let cell = |runs: &Vec<Figures>| match median(runs, own) {
            ours if theirs.is_finite() => format!("{} ({:.2}×)", figure(ours), theirs / ours),
            ours => figure(ours),
        };
        [title.to_owned(), figure(theirs)].into_iter().chain(own_runs.iter().map(cell)).collect()
    };
    let header = [format!("{} rows", args.rows), peer_name].into_iter().chain(args.modes.iter().map(Mode::to_string));
    print!("{}", markdown(header.collect(), LINES.map(row)));
    Ok(())
}

fn measure(lalian: &Lalian, data: &Path, answers: &Answers, mode: Mode) -> Result<Figures> {
    let (folder, mut figures) = (scratch()?, Figures::new());
    let mut note = |name: &str, value: f64| figures.insert(name.to_owned(), value);
    let (path, mode_name) = (folder.path().join("customers"), mode.to_string());
    let create = ["--key", "id", "--mode", &mode_name];
    note("csv", lalian.write("sync", &path, &data.join("initial.csv"), &create)?.ms);
    ensure(Totals::of(&scan(&Table::open(&path)?.snapshot()?)?) == answers.totals[0], "the CSV file loaded wrongly")?;
    std::fs::remove_dir_all(&path)?;

    let load = lalian.write("sync", &path, &data.join("initial.parquet"), &create)?;
    note("load", load.ms);
    note("load_heap", load.heap_megabytes);
    let upsert = |round: usize| Ok(lalian.write("upsert", &path, &data.join(data::round_file(round)), &[])?.ms);
    note("upsert", mean(&(1..=ROUNDS).map(upsert).collect::<Result<Vec<_>>>()?));

    let table = Table::open(&path)?;
    for (name, round) in [("scan", ROUNDS), ("as_of", ROUNDS / 2)] {
        let time = table.snapshot()?.commit(1 + round as u64)?.at().ok_or("a load has no time")?;
        let read = |_: &usize| scan(&table.snapshot()?.as_of(time)?);
        note(name, median_ms(0..SCANS, read, |_, batches| Totals::of(&batches) == answers.totals[round])?);
    }
    if mode != Mode::CopyOnWrite {
        let stored_rows = table.snapshot()?.storage()?.stored_rows;
        note(
            "plain_scan",
            median_ms(0..SCANS, |_| plain_scan(&path), |_, batches| Totals::of(&batches).rows == stored_rows)?,
        );
    }

    let sync = lalian.write("sync", &path, &data.join("snapshot.parquet"), &[])?;
    note("sync", sync.ms);
    note("sync_heap", sync.heap_megabytes);
    note("half_unchanged", lalian.write("upsert", &path, &data.join("half_unchanged.parquet"), &[])?.ms);

    // A new handle, so that no page is in its cache.
    let table = Table::open(&path)?;
    note("get", median_ms(&answers.keys, |&&key| Ok(table.snapshot()?.get([key])?), |_, row| row.is_some())?);
    let history =
        |&&(key, _): &&(i64, usize)| Ok(table.snapshot()?.history(&HistoryOptions::new().key([key]))?.concat()?);
    note("history", median_ms(&answers.busiest, history, |(_, versions), rows| rows.num_rows() == *versions)?);
    table.compact_full()?;
    ensure(Some(&Totals::of(&scan(&table.snapshot()?)?)) == answers.totals.last(), "the last state is wrong")?;
    note("megabytes", disk_use(&path)?.1);
    Ok(figures)
}

/// The user's columns of every segment, through the parquet crate alone, on every core.
fn plain_scan(table: &Path) -> Result<Vec<lalian::arrow_array::RecordBatch>> {
    let mut files: Vec<_> = table.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    let files = std::sync::Mutex::new(files);
    let work = || {
        let mut batches = Vec::new();
        while let Some(path) = files.lock().ok().and_then(|mut files| files.pop()) {
            let bytes = lalian::fs::Filesystem::map(&lalian::fs::Disk, &path)?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
            let columns = ProjectionMask::roots(reader.parquet_schema(), 0..BASE_COLUMNS);
            batches.extend(
                reader
                    .with_projection(columns)
                    .with_batch_size(8192)
                    .build()?
                    .collect::<std::result::Result<Vec<_>, _>>()?,
            );
        }
        Result::Ok(batches)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        Ok(threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| "a reader failed")?)
            .collect::<Result<Vec<_>>>()?
            .concat())
    })
}
