//! Takes a table's lock, and makes a folder ready for a new table.

use std::io::ErrorKind as IoKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::directory::{Directory, LockGuard};
use super::file_name::FileName;
use super::leftovers::remove_leftovers;
use super::recover::{has_lost_its_manifest, missing_manifest};
use crate::error::names::quoted;
use crate::{Error, ErrorKind, Options, Result, Setting};

pub(super) fn wait_for_lock(
    directory: &Directory,
    options: &Options,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<LockGuard> {
    let began = Instant::now();
    let wait = options.wait;
    let mut pause = Duration::from_millis(1);
    loop {
        prepare()?;
        match directory.try_lock() {
            Ok(Some(lock)) => return Ok(lock),
            // A refused first load of another process may have just removed the directory.
            Err(error) if !error.file_is_missing() || began.elapsed() >= wait => return Err(error),
            Ok(None) if began.elapsed() >= wait => {
                let table = directory.root.display();
                let seconds = wait.as_secs_f64();
                let message = format_args!("another writer still holds {table} after {seconds} s");
                return Err(Error::new(ErrorKind::Busy, message).suggest(
                    "wait",
                    Setting::Any("SECONDS"),
                    "waits longer",
                ));
            }
            _ => std::thread::sleep(pause),
        }
        options.report_progress("waiting", began.elapsed().as_millis() as u64, wait.as_millis() as u64)?;
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn make_directories(directory: &Directory, path: &Path, made: &mut Vec<PathBuf>) -> Result<()> {
    let mut outcome = directory.fs.create_dir(path);
    if outcome.as_ref().is_err_and(|cause| cause.kind() == IoKind::NotFound) && parent_of(path) != path {
        make_directories(directory, parent_of(path), made)?;
        outcome = directory.fs.create_dir(path);
    }
    match outcome {
        Ok(()) => made.push(std::path::absolute(path).unwrap_or_else(|_| path.to_owned())),
        Err(cause) if cause.kind() == IoKind::AlreadyExists => {}
        Err(cause) => return Err(Error::io("create", path, &cause)),
    }
    Ok(())
}

/// The same while another process may be creating a table there, or removing the folder again.
pub(super) fn check_may_be_vacant(directory: &Directory) -> Result<()> {
    match super::recover::retry_while_changing(|| check_is_vacant(directory)) {
        Err(error) if error.file_is_missing() => Ok(()),
        outcome => outcome,
    }
}

pub(super) fn check_is_vacant(directory: &Directory) -> Result<()> {
    let names = directory.list()?;
    let root = directory.root.display();
    if names.contains(&FileName::Manifest.to_string()) {
        return Err(Error::new(ErrorKind::AlreadyExists, format_args!("there is a table at {root} already")));
    }
    match names.iter().find(|name| FileName::parse(name).is_none()) {
        _ if has_lost_its_manifest(&names) => Err(missing_manifest(directory)),
        Some(name) => Err(Error::invalid(format_args!(
            "{root} is not a table and is not empty (it holds {}): a new table needs a folder of its own",
            quoted(name)
        ))),
        None => Ok(()),
    }
}

pub(super) fn begin_creation(directory: &Directory) -> Result<()> {
    remove_leftovers(directory, |name| matches!(name, FileName::Lock | FileName::Creating))?;
    if !directory.list()?.contains(&FileName::Creating.to_string()) {
        directory.create(FileName::Creating, &[])?;
    }
    directory.sync()?;
    // Any directory on the way may be the unsynced work of a creation that was killed, unless it is closed to us.
    let is_closed = |cause: &std::io::Error| {
        matches!(cause.kind(), IoKind::PermissionDenied | IoKind::InvalidInput | IoKind::ReadOnlyFilesystem)
    };
    for outer in directory.root.ancestors().filter(|path| path.file_name().is_some()).map(parent_of) {
        let synced = directory.fs.sync_dir(outer).or_else(|cause| if is_closed(&cause) { Ok(()) } else { Err(cause) });
        synced.map_err(|cause| Error::io("sync", outer, &cause))?;
    }
    Ok(())
}
