//! Runs and times the `lalian` command.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use crate::Result;
use crate::measure::{build_folder, ensure, output_of, timed, workspace};

pub struct Lalian(PathBuf);

pub struct Cost {
    pub ms: f64,
    /// The most anonymous memory that was seen, which leaves out mapped files. Only Linux tells.
    pub heap_megabytes: f64,
}

pub fn heap_megabytes(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

impl Lalian {
    pub fn build() -> Result<Self> {
        Self::build_with("")
    }

    pub fn build_with(features: &str) -> Result<Self> {
        // Without cargo the program was started by itself, and the command is taken as it stands beside it.
        if let Some(cargo) = std::env::var_os("CARGO") {
            let built = Command::new(cargo)
                .args(["build", "--release", "--bin", "lalian", "--features", features])
                .current_dir(workspace())
                .status()?;
            ensure(built.success(), "the command does not build")?;
        }
        Ok(Self(build_folder()?.join("../release/lalian")))
    }

    /// What the command prints.
    pub fn output(&self, folder: &Path, args: &[&str]) -> Result<Vec<u8>> {
        output_of(Command::new(&self.0).args(args).current_dir(folder))
    }

    pub fn write(&self, verb: &str, table: &Path, file: &Path, flags: &[&str]) -> Result<Cost> {
        let (finished, is_finished) = mpsc::channel::<()>();
        let (ms, watcher) = timed(|| {
            let mut child =
                Command::new(&self.0).arg(verb).args([table, file]).args(flags).stdout(Stdio::null()).spawn()?;
            let process = child.id();
            let watcher = std::thread::spawn(move || {
                let is_running =
                    || is_finished.recv_timeout(Duration::from_millis(10)) == Err(mpsc::RecvTimeoutError::Timeout);
                std::iter::from_fn(|| is_running().then(|| heap_megabytes(process))).flatten().fold(f64::NAN, f64::max)
            });
            ensure(child.wait()?.success(), "a command failed").map(|()| watcher)
        })?;
        drop(finished);
        Ok(Cost { ms, heap_megabytes: watcher.join().map_err(|_| "the memory could not be read")? })
    }
}
