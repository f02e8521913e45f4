//! Clocks, scratch folders and Markdown tables.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use lalian::arrow_array::RecordBatch;
use lalian::{ScanOptions, Snapshot};

use crate::Result;

/// The milliseconds that `work` takes, and its answer.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let began = Instant::now();
    work().map(|answer| (began.elapsed().as_secs_f64() * 1e3, answer))
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).or(values.last()).copied().unwrap_or(f64::NAN)
}

/// The median time of `work` over `inputs`. `check` is not timed.
pub fn median_ms<I, T>(
    inputs: impl IntoIterator<Item = I>,
    mut work: impl FnMut(&I) -> Result<T>,
    mut check: impl FnMut(&I, T) -> bool,
) -> Result<f64> {
    let mut times = Vec::new();
    for input in inputs {
        let (time, answer) = timed(|| work(&input))?;
        ensure(check(&input, answer), "a read gave a wrong answer")?;
        times.push(time);
    }
    Ok(quantile(times, 0.5))
}

pub fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let done = command.stderr(Stdio::inherit()).output().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    ensure(done.status.success(), &format!("{command:?} failed")).map(|()| done.stdout)
}

/// The whole table in memory, in any order.
pub fn scan(snapshot: &Snapshot) -> Result<Vec<RecordBatch>> {
    Ok(snapshot.scan(&ScanOptions::new().unordered(true))?.collect::<lalian::Result<_>>()?)
}

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Beside the build, since the system's temporary folder may be in memory, where a sync costs nothing.
pub fn scratch() -> Result<tempfile::TempDir> {
    Ok(tempfile::Builder::new().prefix("bench-").tempdir_in(build_folder()?)?)
}

/// Where this program is, such as `target/release`.
pub fn build_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().ok_or("the program is in no folder")?.to_owned())
}

/// How many files lie under `path`, and their megabytes.
pub fn disk_use(path: &Path) -> Result<(usize, f64)> {
    if !path.is_dir() {
        return Ok((1, path.metadata()?.len() as f64 / 1e6));
    }
    path.read_dir()?.try_fold((0, 0.0), |sum, entry| disk_use(&entry?.path()).map(|own| (sum.0 + own.0, sum.1 + own.1)))
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    match value {
        _ if !value.is_finite() => String::new(),
        0.0 => "0".into(),
        _ => format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize),
    }
}

pub fn markdown(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width =
        |index: usize| rows.iter().chain([&header]).map(|row| row[index].chars().count()).max().unwrap_or(0).max(3);
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    let line = |cells: &[String]| {
        let padded = cells.iter().zip(&widths).enumerate().map(|(index, (cell, width))| {
            if index == 0 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        format!("| {} |\n", padded.collect::<Vec<_>>().join(" | "))
    };
    let rule: Vec<_> = widths
        .iter()
        .enumerate()
        .map(|(index, &width)| "-".repeat(width - 1) + if index == 0 { "-" } else { ":" })
        .collect();
    [&header, &rule].into_iter().chain(&rows).map(|cells| line(cells)).collect()
}
