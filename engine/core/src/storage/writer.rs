//! The holder of a table's lock: how it comes by the table, and how it leaves it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use lalian_format::log::{self, LogId};
use lalian_format::manifest::{Checkpoint, Identity};
use lalian_format::{FORMAT_VERSION, FileId, Position, Version};

use super::claim::{begin_creation, check_is_vacant, check_may_be_vacant, make_directories, wait_for_lock};
use super::directory::{Directory, LockGuard};
use super::file_name::FileName;
use super::leftovers::{Leftovers, remove_leftovers};
use super::log::LogFile;
use super::recover::{self, Recovered};
use super::state::State;
use crate::{Error, ErrorKind, Options, Result, TableSchema};

pub(crate) struct Writer {
    /// The state that the next commit builds on.
    pub(super) tip: Arc<State>,
    /// `None` until the table is on disk, or while its last log awaits replacement.
    pub(super) log: Option<Arc<LogFile>>,
    /// Set until the table is on disk: the directories that were made for it, outermost first.
    pub(super) unborn: Option<Vec<PathBuf>>,
    /// Set until the last writer has been cleared up after.
    pub(super) leftovers: Option<Leftovers>,
    /// No file in the folder, committed or not, had this id or a higher one when the lock was taken.
    pub(super) first_free_id: FileId,
    /// When the folder was last seen to be in its place.
    pub(super) last_checked: Instant,
    _lock: LockGuard,
}

pub(super) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(ErrorKind::Io, format_args!("cannot draw a random number: {cause}")))?;
    Ok(bytes)
}

/// The state of a new table, which is on no disk yet.
pub(super) fn empty_state(directory: &Directory, schema: &TableSchema) -> Result<State> {
    let table = u64::from_le_bytes(random_bytes()?);
    let checkpoint = Checkpoint {
        identity: Identity { table, lineage: table, secret: random_bytes()? },
        definition: schema.definition().clone(),
        version: Version(0),
        time: Position::EARLIEST,
        retention: Default::default(),
        purged: Default::default(),
        commit_lists: Vec::new(),
        unflushed: Vec::new(),
        log: LogId { file: FileId(0), salt: 0, format: FORMAT_VERSION },
        next_file: FileId(1),
    };
    State::from_checkpoint(directory, checkpoint, Vec::new(), None)
}

impl Writer {
    fn new(state: State, lock: LockGuard) -> Self {
        Self {
            first_free_id: state.next_file,
            tip: Arc::new(state),
            log: None,
            unborn: None,
            leftovers: None,
            last_checked: Instant::now(),
            _lock: lock,
        }
    }

    pub(super) fn create(directory: &Directory, schema: &TableSchema, options: &Options) -> Result<Self> {
        let state = empty_state(directory, schema)?;
        let mut made = Vec::new();
        let lock = wait_for_lock(directory, options, || {
            make_directories(directory, &directory.root, &mut made)?;
            check_may_be_vacant(directory)
        })?;
        check_is_vacant(directory)?;
        let writer = Self { unborn: Some(made), ..Self::new(state, lock) };
        match begin_creation(directory) {
            Ok(()) => Ok(writer),
            Err(error) => writer.close(directory).and(Err(error)),
        }
    }

    /// Goes on from `state`, whose files are elsewhere and open, in the empty folder `scratch`.
    pub(super) fn rehearse(scratch: &Directory, state: State, options: &Options) -> Result<Self> {
        Ok(Self::new(state, wait_for_lock(scratch, options, || Ok(()))?))
    }

    /// Takes the lock, and changes nothing yet.
    pub(super) fn open(directory: &Directory, known: &State, options: &Options) -> Result<Self> {
        let lock = wait_for_lock(directory, options, || directory.read(FileName::Manifest, 0, 0).map(drop))?;
        let recovered = recover::load(directory, Some(known))?;
        let present = directory.own_files()?;
        let leftovers = Leftovers::find(directory, &recovered, &present)?;
        let log = log_to_continue(directory, &recovered)?;
        let past_each_file = present.iter().filter_map(|name| name.id()).filter_map(|id| id.0.checked_add(1));
        let first_free_id = past_each_file.map(FileId).fold(recovered.state.next_file, FileId::max);
        Ok(Self { log, leftovers: Some(leftovers), first_free_id, ..Self::new(recovered.state, lock) })
    }

    pub(super) fn close(self, directory: &Directory) -> Result<()> {
        if let Some(made) = &self.unborn {
            remove_leftovers(directory, |name| matches!(name, FileName::Lock | FileName::Creating))?;
            // The marker goes last, or a power cut could leave files that pass for a table with no manifest.
            directory.sync()?;
            directory.remove(FileName::Creating)?;
            directory.remove(FileName::Lock)?;
            // Another process may be creating the table by now, and then the directory rightly stays.
            for path in made.iter().rev() {
                drop(directory.fs.remove_dir(path));
            }
        }
        let Some(log) = self.log.as_ref().filter(|log| log.check().is_ok()) else { return Ok(()) };
        log.sync_through(self.tip.log_end)?;
        write_seal(directory, &log::encode_seal(self.tip.log, self.tip.log_end))
    }
}

/// The log, if records can be added to it. Otherwise a checkpoint must replace it first.
fn log_to_continue(directory: &Directory, recovered: &Recovered) -> Result<Option<Arc<LogFile>>> {
    let state = &recovered.state;
    if !recovered.is_sealed || state.log.format < FORMAT_VERSION {
        return Ok(None);
    }
    let file = directory.reopen(FileName::Log(state.log.file))?;
    // A copy that shares the file would gain records that name segments which it lacks.
    if file.has_other_links()? {
        return Ok(None);
    }
    Ok(Some(Arc::new(LogFile::new(state.log, file, state.log_end))))
}

/// A seal that is lost or torn costs the next writer a checkpoint, and nothing else, so it needs no sync.
fn write_seal(directory: &Directory, seal: &[u8]) -> Result<()> {
    match directory.reopen(FileName::Seal) {
        Ok(file) if !file.has_other_links()? => return file.write_at(0, seal),
        Ok(_) => directory.remove(FileName::Seal)?,
        Err(error) if error.file_is_missing() => {}
        Err(error) => return Err(error),
    }
    directory.create(FileName::Seal, seal).map(drop)
}
