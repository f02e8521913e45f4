//! The three modes on one engine, one file format and one workload. Each sweep varies one thing from a baseline.

mod charts;
mod counting;
mod trial;

use std::path::PathBuf;

use lalian::Mode;
use serde::Serialize;

use self::trial::{Loads, METRICS, Trial};
use crate::Result;
use crate::measure::{ensure, figure, markdown};
use crate::workload::{BASE_COLUMNS, Customers, Skew};

const MODES: [Mode; 3] = [Mode::MergeOnWrite, Mode::MergeOnRead, Mode::CopyOnWrite];
/// As in a table of two million rows with the default segments, so that a small run shows the same shapes.
const SEGMENTS_IN_THE_TABLE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// A smaller table, for a run of about a minute
    #[arg(long, conflicts_with = "rows")]
    quick: bool,
    /// The rows of the first load
    #[arg(long, default_value_t = 400_000, value_parser = clap::value_parser!(u64).range(1000..))]
    rows: u64,
    /// Where to write results.md, results.json and the charts
    #[arg(long, default_value = "target/modes")]
    out: PathBuf,
    /// Your own files instead, each of them one load, in order
    #[arg(long, num_args = 2.., requires = "key", conflicts_with_all = ["quick", "rows"])]
    files: Vec<PathBuf>,
    /// The key columns of your files
    #[arg(long, value_delimiter = ',', requires = "files")]
    key: Vec<String>,
    /// Your files are whole snapshots, not upserts
    #[arg(long, requires = "files")]
    sync: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Scenario {
    batch_rows: usize,
    update_share: f64,
    skew: Skew,
    columns: usize,
    loads: usize,
}

/// One setting of a sweep, in each mode, with compaction and without.
#[derive(Serialize, Clone)]
struct Point {
    setting: String,
    trials: Vec<Trial>,
}

#[derive(Serialize)]
struct Sweep {
    name: &'static str,
    title: String,
    points: Vec<Point>,
}

/// A sweep's file name and title, and each of its settings.
type Plan = (&'static str, &'static str, Vec<(String, Scenario)>);

fn sweeps(rows: usize) -> Vec<Plan> {
    let base =
        Scenario { batch_rows: rows / 100, update_share: 0.8, skew: Skew::Uniform, columns: BASE_COLUMNS, loads: 10 };
    let skews = [("uniform", Skew::Uniform), ("Zipf", Skew::Zipf), ("recent", Skew::Recent)];
    vec![
        (
            "batch",
            "Rows in each load",
            [1, rows / 1000, rows / 100, rows / 10].map(|n| (n.to_string(), Scenario { batch_rows: n, ..base })).into(),
        ),
        (
            "updates",
            "Share of updates",
            [0.0, 0.8, 1.0]
                .map(|share| (format!("{}%", share * 100.0), Scenario { update_share: share, ..base }))
                .into(),
        ),
        ("skew", "Which keys change", skews.map(|(name, skew)| (name.to_owned(), Scenario { skew, ..base })).into()),
        (
            "width",
            "Columns",
            [BASE_COLUMNS, 32].map(|columns| (columns.to_string(), Scenario { columns, ..base })).into(),
        ),
        ("loads", "Number of loads", [1, 10, 50].map(|loads| (loads.to_string(), Scenario { loads, ..base })).into()),
    ]
}

fn generate(rows: usize, scenario: Scenario) -> Result<Loads> {
    let mut customers = Customers::new(scenario.columns);
    let mut loads = Vec::new();
    for load in 0..=scenario.loads {
        let indexes = if load == 0 {
            customers.insert(rows)
        } else {
            customers.round(scenario.batch_rows, scenario.update_share, scenario.skew)
        };
        loads.push(customers.batches(indexes).collect::<Result<_>>()?);
    }
    Ok(Loads::Generated { loads, segment_rows: rows.div_ceil(SEGMENTS_IN_THE_TABLE) })
}

fn compare(loads: &Loads) -> Result<Vec<Trial>> {
    let settings = [true, false].into_iter().flat_map(|compacts| MODES.map(|mode| (mode, compacts)));
    let trials = settings.map(|(mode, compacts)| trial::run(loads, mode, compacts)).collect::<Result<Vec<_>>>()?;
    ensure(trials.iter().all(|trial| trial.answers == trials[0].answers), "the modes disagree").map(|()| trials)
}

fn generated_sweeps(rows: usize) -> Result<Vec<Sweep>> {
    let plan = sweeps(rows);
    let mut known = Vec::<(Scenario, Vec<Trial>)>::new();
    let mut done = Vec::new();
    let total = plan.iter().map(|sweep| sweep.2.len()).sum::<usize>();
    let mut step = 0;
    for (name, title, settings) in plan {
        let mut points = Vec::new();
        for (setting, scenario) in settings {
            step += 1;
            eprintln!("[{step}/{total}] {title}: {setting}");
            if known.iter().all(|(other, _)| *other != scenario) {
                known.push((scenario, compare(&generate(rows, scenario)?)?));
            }
            let trials = known.iter().find(|(other, _)| *other == scenario).map(|(_, trials)| trials.clone());
            points.push(Point { setting, trials: trials.unwrap_or_default() });
        }
        done.push(Sweep { name, title: format!("{title}, on a table of {rows} rows"), points });
    }
    Ok(done)
}

fn table(sweep: &Sweep) -> String {
    let header = ["", "Mode", "Compaction"].into_iter().chain(METRICS).map(String::from).collect();
    let line = |setting: &String, trial: &Trial| {
        let labels = [setting.clone(), trial.mode.clone(), if trial.compacts { "on" } else { "off" }.into()];
        labels.into_iter().chain(METRICS.map(|metric| figure(trial.figures[metric]))).collect()
    };
    let lines = sweep.points.iter().flat_map(|point| point.trials.iter().map(|trial| line(&point.setting, trial)));
    format!("## {}\n\n{}\n", sweep.title, markdown(header, lines))
}

pub fn run(args: &Args) -> Result<()> {
    let sweeps = if args.files.is_empty() {
        generated_sweeps(if args.quick { 50_000 } else { args.rows as usize })?
    } else {
        eprintln!("loading {} files in each mode, with compaction and without", args.files.len());
        let trials =
            compare(&Loads::Files { files: args.files.clone(), key: args.key.clone(), are_snapshots: args.sync })?;
        vec![Sweep {
            name: "files",
            title: "Your files".into(),
            points: vec![Point { setting: format!("{} loads", args.files.len()), trials }],
        }]
    };
    let tables: String = sweeps.iter().map(table).collect();
    std::fs::create_dir_all(&args.out)?;
    std::fs::write(args.out.join("results.md"), &tables)?;
    std::fs::write(args.out.join("results.json"), serde_json::to_vec_pretty(&sweeps)?)?;
    sweeps.iter().try_for_each(|sweep| charts::draw(sweep, &args.out.join(format!("{}.svg", sweep.name))))?;
    println!("{tables}The modes gave the same answers. The table, JSON and charts are in {}.", args.out.display());
    Ok(())
}
