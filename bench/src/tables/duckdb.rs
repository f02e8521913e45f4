//! Installs DuckDB in a virtual environment, and runs one of the scripts in `peers/` on it.

use std::path::Path;
use std::process::{Command, Stdio};

use super::Figures;
use crate::Result;
use crate::measure::{build_folder, ensure, workspace};

#[derive(serde::Deserialize)]
pub struct Report {
    pub version: String,
    pub figures: Figures,
}

fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let done = command.stderr(Stdio::inherit()).output().map_err(|cause| format!("cannot run {command:?}: {cause}"))?;
    ensure(done.status.success(), &format!("{command:?} failed")).map(|()| done.stdout)
}

pub fn run(script: &str, data: &Path) -> Result<Report> {
    let (environment, peers) = (build_folder()?.join("../peers-venv"), workspace().join("bench/peers"));
    let python = environment.join("bin/python");
    if !python.exists() {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"];
    output_of(Command::new(&python).args(install).arg(peers.join("requirements.txt")))?;
    let threads = std::thread::available_parallelism()?.to_string();
    Ok(serde_json::from_slice(&output_of(Command::new(&python).arg(peers.join(script)).arg(data).arg(threads))?)?)
}
