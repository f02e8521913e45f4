//! Installs the peers in a virtual environment, and runs one of the scripts in `bench/peers` there.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::measure::{build_folder, output_of, workspace};

pub type Figures = BTreeMap<String, f64>;

#[derive(serde::Deserialize)]
pub struct Report {
    pub version: String,
    pub figures: Figures,
}

pub fn run(script: &str, data: &Path) -> Result<Report> {
    let environment = build_folder()?.join("../peers-venv");
    let peers = workspace().join("bench/peers");
    let python = environment.join("bin/python");
    if !python.exists() {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"];
    output_of(Command::new(&python).args(install).arg(peers.join("requirements.txt")))?;
    run_on(&python, script, data)
}

/// `python` must have the script's packages.
pub fn run_on(python: &Path, script: &str, data: &Path) -> Result<Report> {
    let script = workspace().join("bench/peers").join(script);
    let threads = std::thread::available_parallelism()?.to_string();
    Ok(serde_json::from_slice(&output_of(Command::new(python).arg(script).arg(data).arg(threads))?)?)
}
