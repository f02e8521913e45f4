//! The table workload on Lalian and its peers. Our writes are timed as whole commands, and our reads in the library.

mod chart;
mod data;

use std::path::{Path, PathBuf};

use lalian::{HistoryOptions, Mode, Table, Value};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use self::data::{Answers, Key, ROUNDS};
use crate::Result;
use crate::command::Lalian;
use crate::measure::{disk_use, ensure, figure, markdown, mean, median_ms, quantile, scan, scratch};
use crate::peers::{self, Figures};
use crate::workload::{BASE_COLUMNS, KeyKind, Totals};

const SCANS: usize = 7;

#[derive(clap::Args)]
pub struct Args {
    /// The customers in the first load
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    /// The rows of each upsert [default: a hundredth of --rows]
    #[arg(long)]
    upsert_rows: Option<u64>,
    /// The kind of key
    #[arg(long, value_enum, default_value = "integer")]
    key: KeyKind,
    /// The columns of the table
    #[arg(long, default_value_t = BASE_COLUMNS as u64, value_parser = clap::value_parser!(u64).range(BASE_COLUMNS as u64..))]
    columns: u64,
    /// Give every load as CSV, and not as Parquet
    #[arg(long)]
    csv: bool,
    /// The modes to run
    #[arg(long, default_value = "mow", value_delimiter = ',')]
    modes: Vec<Mode>,
    /// Run everything this many times, in turns, and report the medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// The peers to run. Ratios are against the first, and a bare --peers runs none
    #[arg(long, value_enum, default_value = "duckdb", value_delimiter = ',', num_args = 0..)]
    peers: Vec<Peer>,
    /// Also draw the first mode beside the first peer, as this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Peer {
    Duckdb,
    Delta,
    Lance,
}

impl Peer {
    fn name_and_script(self) -> (&'static str, &'static str) {
        match self {
            Self::Duckdb => ("DuckDB", "duckdb_scd2.py"),
            Self::Delta => ("delta-rs", "delta_merge.py"),
            Self::Lance => ("Lance", "lance_merge.py"),
        }
    }
}

/// Each line of the report: its name, our figure, and a peer's to hold it against.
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

const CHARTED: [(&str, &str); 7] = [
    ("First load", "load"),
    ("Upsert", "upsert"),
    ("Sync of a full snapshot", "sync"),
    ("Scan", "scan"),
    ("Scan as of a past time", "as_of"),
    ("One key", "get"),
    ("One key's history", "history"),
];

pub fn run(args: &Args) -> Result<()> {
    let lalian = Lalian::build()?;
    let folder = scratch()?;
    eprintln!("writing the workload");
    let answers = data::generate(folder.path(), args)?;
    let mut peer_runs = vec![(String::new(), Vec::new()); args.peers.len()];
    let mut own_runs = vec![Vec::new(); args.modes.len()];
    for run in 1..=args.runs {
        for (peer, (title, runs)) in args.peers.iter().zip(&mut peer_runs) {
            let (name, script) = peer.name_and_script();
            eprintln!("run {run} of {}: {name}", args.runs);
            let report = peers::run(script, folder.path())?;
            *title = format!("{name} {}", report.version);
            runs.push(report.figures);
        }
        for (&mode, runs) in args.modes.iter().zip(&mut own_runs) {
            eprintln!("run {run} of {}: {mode}", args.runs);
            runs.push(measure(&lalian, folder.path(), &answers, mode)?);
        }
    }
    let median =
        |runs: &[Figures], name: &str| quantile(runs.iter().filter_map(|run| run.get(name).copied()).collect(), 0.5);
    let row = |(title, own, peer): (&str, &str, &str)| {
        let theirs: Vec<f64> = peer_runs.iter().map(|(_, runs)| median(runs, peer)).collect();
        let cell = |runs: &Vec<Figures>| match (median(runs, own), theirs.first()) {
            (ours, Some(first)) if first.is_finite() => format!("{} ({:.2}×)", figure(ours), first / ours),
            (ours, _) => figure(ours),
        };
        [title.to_owned()]
            .into_iter()
            .chain(theirs.iter().copied().map(figure))
            .chain(own_runs.iter().map(cell))
            .collect()
    };
    let header = [format!("{} rows", args.rows)].into_iter().chain(peer_runs.iter().map(|(title, _)| title.clone()));
    print!("{}", markdown(header.chain(args.modes.iter().map(Mode::to_string)).collect(), LINES.map(row)));
    let Some(path) = &args.chart else { return Ok(()) };
    let ((peer, theirs), ours) = peer_runs.first().zip(own_runs.first()).ok_or("a chart needs a peer")?;
    chart::draw(peer, &CHARTED.map(|(title, name)| (title, [median(theirs, name), median(ours, name)])), path)
}

fn measure(lalian: &Lalian, data: &Path, answers: &Answers, mode: Mode) -> Result<Figures> {
    let folder = scratch()?;
    let mut figures = Figures::new();
    let mut note = |name: &str, value: f64| figures.insert(name.to_owned(), value);
    let path = folder.path().join("customers");
    let mode_name = mode.to_string();
    let key = answers.keys[0].keys().cloned().collect::<Vec<_>>().join(",");
    let create = ["--key", &key, "--mode", &mode_name];
    let load_file = |load: usize| data.join(&answers.loads[load]);
    note("csv", lalian.write("sync", &path, &data.join("initial.csv"), &create)?.ms);
    ensure(Totals::of(&scan(&Table::open(&path)?.snapshot()?)?) == answers.totals[0], "the CSV file loaded wrongly")?;
    std::fs::remove_dir_all(&path)?;

    let load = lalian.write("sync", &path, &load_file(0), &create)?;
    note("load", load.ms);
    note("load_heap", load.heap_megabytes);
    let upsert = |round: usize| Ok(lalian.write("upsert", &path, &load_file(round), &[])?.ms);
    note("upsert", mean(&(1..=ROUNDS).map(upsert).collect::<Result<Vec<_>>>()?));

    let table = Table::open(&path)?;
    for (name, round) in [("scan", ROUNDS), ("as_of", ROUNDS / 2)] {
        let time = table.snapshot()?.commit(1 + round as u64)?.at().ok_or("a load has no time")?;
        let read = |_: &usize| scan(&table.snapshot()?.as_of(time)?);
        note(name, median_ms(0..SCANS, read, |_, batches| Totals::of(&batches) == answers.totals[round])?);
    }
    if mode != Mode::CopyOnWrite {
        let stored_rows = table.snapshot()?.storage()?.stored_rows;
        let width = table.schema()?.columns().count();
        note(
            "plain_scan",
            median_ms(0..SCANS, |_| plain_scan(&path, width), |_, batches| Totals::of(&batches).rows == stored_rows)?,
        );
    }

    let sync = lalian.write("sync", &path, &load_file(ROUNDS + 1), &[])?;
    note("sync", sync.ms);
    note("sync_heap", sync.heap_megabytes);
    // This one is timed with no upkeep, as the peers' is.
    note("half_unchanged", lalian.write("upsert", &path, &load_file(ROUNDS + 2), &["--no-compact"])?.ms);
    lalian.output(folder.path(), &["compact", "customers"])?;

    // A new handle, so that no page is in its cache.
    let table = Table::open(&path)?;
    note("get", median_ms(&answers.keys, |key| Ok(table.snapshot()?.get(values_of(key))?), |_, row| row.is_some())?);
    let history = |(key, _): &&(Key, usize)| {
        Ok(table.snapshot()?.history(&HistoryOptions::new().key(values_of(key)))?.concat()?)
    };
    note("history", median_ms(&answers.busiest, history, |(_, versions), rows| rows.num_rows() == *versions)?);
    table.compact_full()?;
    ensure(Some(&Totals::of(&scan(&table.snapshot()?)?)) == answers.totals.last(), "the last state is wrong")?;
    note("megabytes", disk_use(&path)?.1);
    Ok(figures)
}

fn values_of(key: &Key) -> impl Iterator<Item = Value> {
    key.values().map(|part| part.as_i64().map_or_else(|| part.as_str().unwrap_or_default().into(), Value::from))
}

/// The user's columns of every segment, through the parquet crate alone, on every core.
fn plain_scan(table: &Path, width: usize) -> Result<Vec<lalian::arrow_array::RecordBatch>> {
    let mut files: Vec<_> = table.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    let files = std::sync::Mutex::new(files);
    let work = || {
        let mut batches = Vec::new();
        while let Some(path) = files.lock().ok().and_then(|mut files| files.pop()) {
            let bytes = lalian::fs::Filesystem::map(&lalian::fs::Disk, &path)?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
            let columns = ProjectionMask::roots(reader.parquet_schema(), 0..width);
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
