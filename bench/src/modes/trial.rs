//! One mode on one workload.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lalian::arrow_array::{Array, RecordBatch};
use lalian::{
    Batches, Comparison, HistoryOptions, Mode, Options, ScanOptions, Snapshot, Table, TableSpec, Value, WriteOptions,
};
use lalian_io::{Format, Load, Output};
use serde::Serialize;

use super::counting::CountingDisk;
use crate::Result;
use crate::measure::{disk_use, mean, median_ms, scan, scratch, timed};

pub const METRICS: [&str; 8] = [
    "Write, ms",
    "Full scan, ms",
    "Filtered scan, ms",
    "As-of scan, ms",
    "Get, µs",
    "Key history, µs",
    "Written, MB",
    "On disk, MB",
];
const SCANS: usize = 5;
const KEYS: usize = 100;

pub enum Loads {
    Generated { loads: Vec<Vec<RecordBatch>>, segment_rows: usize },
    Files { files: Vec<PathBuf>, key: Vec<String>, are_snapshots: bool },
}

#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    pub mode: String,
    pub compacts: bool,
    pub figures: BTreeMap<&'static str, f64>,
    /// A hash of what each kind of read gave.
    #[serde(skip)]
    pub answers: u64,
}

/// Given times make the histories of all the modes equal to the byte.
fn time_of(load: usize) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(86_400 * load as u64)
}

impl Loads {
    fn len(&self) -> usize {
        match self {
            Self::Generated { loads, .. } => loads.len(),
            Self::Files { files, .. } => files.len(),
        }
    }

    fn apply(&self, load: usize, open: Option<Table>, path: &Path, options: &Options, mode: Mode) -> Result<Table> {
        let write = WriteOptions::new().at(time_of(load));
        match self {
            Self::Generated { loads, segment_rows } => {
                let spec = TableSpec::from_arrow(&loads[0][0].schema())?.key(["id"]).mode(mode);
                let table = open.map_or_else(|| options.clone().segment_rows(*segment_rows).create(path, &spec), Ok)?;
                if load == 0 {
                    table.sync(loads[0].clone(), &write)
                } else {
                    table.upsert(loads[load].clone(), &write)
                }?;
                Ok(table)
            }
            Self::Files { files, key, are_snapshots } => {
                drop(open);
                let load = if *are_snapshots { Load::sync([&files[load]]) } else { Load::upsert([&files[load]]) };
                let load = load.spec(TableSpec::new().key(key).mode(mode)).options(options.clone());
                Ok(load.write(write.max_delete_percent(100.0)).run(path, |_, _| Ok(()))?)
            }
        }
    }
}

pub fn run(loads: &Loads, mode: Mode, compacts: bool) -> Result<Trial> {
    let folder = scratch()?;
    let disk = Arc::new(CountingDisk::default());
    let path = folder.path().join("table");
    let options = Options::new().background(false).filesystem(disk.clone());
    let mut table = loads.apply(0, None, &path, &options, mode)?;
    let first_load_bytes = disk.bytes_written();
    let mut writes = Vec::new();
    for load in 1..loads.len() {
        let ms;
        (ms, table) = timed(|| {
            let table = loads.apply(load, Some(table), &path, &options, mode)?;
            compacts.then(|| table.compact()).transpose().map(|_| Ok(table))?
        })?;
        writes.push(ms);
    }

    let now = table.snapshot()?;
    let middle = time_of((loads.len() - 1) / 2);
    let (keys, filter) = probes(&now)?;
    let filtered = |unordered| now.scan(&filter.clone().unordered(unordered));
    let history = |key: &[Value]| now.history(&HistoryOptions::new().key(key.iter().cloned()));
    let rows = |batches: Vec<RecordBatch>| batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u64;
    let present_rows = now.count()?;
    let past_rows = now.as_of(middle)?.count()?;
    let figures = [
        mean(&writes),
        median_ms(0..SCANS, |_| scan(&now), |_, batches| rows(batches) == present_rows)?,
        median_ms(
            0..SCANS,
            |_| Ok(filtered(true)?.collect::<lalian::Result<Vec<_>>>()?),
            |_, batches| rows(batches) > 0,
        )?,
        median_ms(0..SCANS, |_| scan(&now.as_of(middle)?), |_, batches| rows(batches) == past_rows)?,
        1e3 * median_ms(keys.iter().step_by(2), |key| Ok(now.get(key.iter().cloned())?), |_, row| row.is_some())?,
        1e3 * median_ms(
            keys.iter().skip(1).step_by(2),
            |key| Ok(history(key)?.concat()?),
            |_, rows| rows.num_rows() > 0,
        )?,
        (disk.bytes_written() - first_load_bytes) as f64 / 1e6,
        disk_use(&path)?.1,
    ];

    let mut answers = Hashing(DefaultHasher::new());
    let whole = [now.scan(&ScanOptions::new()), filtered(false), now.as_of(middle)?.scan(&ScanOptions::new())];
    let got =
        |key: &Vec<Value>| Ok(Batches::new(now.schema().arrow(), now.get(key.iter().cloned())?.into_iter().map(Ok)));
    for rows in whole.into_iter().chain(keys.iter().flat_map(|key| [got(key), history(key)])) {
        Output::new(Format::JsonLines).write(rows?, &mut answers, "a hash")?;
    }
    Ok(Trial {
        mode: mode.to_string(),
        compacts,
        figures: METRICS.into_iter().zip(figures).collect(),
        answers: answers.0.finish(),
    })
}

/// Keys spread over the table, and a filter: `city`, or else the first plain value column, equal to a value of it.
fn probes(now: &Snapshot) -> Result<(Vec<Vec<Value>>, ScanOptions)> {
    let schema = now.schema();
    let batches = now.scan(&ScanOptions::new())?.collect::<lalian::Result<Vec<_>>>()?;
    let rows = || batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    let key = |(batch, row): (&RecordBatch, usize)| {
        schema.key().into_iter().filter_map(|name| Value::from_arrow(&batch[name], row)).collect()
    };
    let values =
        schema.columns().filter(|(name, ty)| !ty.is_nested() && !schema.key().contains(name)).map(|(name, _)| name);
    let filter_on = |name: &str| {
        let (batch, row) = rows().find(|(batch, row)| batch[name].is_valid(*row))?;
        Some(ScanOptions::new().filter(name, Comparison::Equal, Value::from_arrow(&batch[name], row)?))
    };
    let filter = values.clone().filter(|&name| name == "city").chain(values).chain(schema.key()).find_map(filter_on);
    Ok((
        rows().step_by(rows().count().div_ceil(2 * KEYS).max(1)).map(key).collect(),
        filter.ok_or("the table has no rows")?,
    ))
}

struct Hashing(DefaultHasher);

impl std::io::Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // Line by line, since where the writes part differs from mode to mode.
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.write(line);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
