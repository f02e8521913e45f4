//! The holder of the table's lock: the only code that commits, checkpoints and removes files.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;

use lalian_format::commits::CommitRecord;
use lalian_format::log::{self, FIRST_OFFSET, LogId, Record};
use lalian_format::manifest::{self, Checkpoint, Retention};
use lalian_format::segment::SegmentMeta;
use lalian_format::{FileId, Position, Version};
use parking_lot::MappedMutexGuard;

use super::claim::{begin_creation, check_is_vacant, make_directories, remove_leftovers, wait_for_lock};
use super::directory::{Directory, Drafts, FileName};
use super::log::LogFile;
use super::recover;
use super::shared::Shared;
use super::state::State;
use crate::{Error, Options, Result, TableSchema};

/// Every opening replays the log, so a checkpoint comes when it is this long.
const LONGEST_LOG_BYTES: u64 = 1 << 20;
const MOST_LOG_RECORDS: usize = 128;

pub(crate) struct Writer {
    tip: Arc<State>,
    /// `None` until the table is on disk, or while its last log awaits replacement.
    log: Option<Arc<LogFile>>,
    /// Set until the table is on disk: the directories that were made for it, outermost first.
    unborn: Option<Vec<PathBuf>>,
    /// Set until the last writer has been cleared up after: the segments that the records of its log replaced.
    inherited: Option<Vec<FileId>>,
    _lock: Box<dyn Send + Sync>,
}

impl Writer {
    pub(super) fn create(directory: &Directory, schema: &TableSchema, options: &Options) -> Result<Self> {
        let mut made = Vec::new();
        let lock = wait_for_lock(directory, options, || {
            make_directories(directory, &directory.root, &mut made)?;
            recover::retry_while_changing(|| check_is_vacant(directory))
                .or_else(|e| if e.file_is_missing() { Ok(()) } else { Err(e) })
        })?;
        check_is_vacant(directory)?;
        let checkpoint = Checkpoint {
            table_id: RandomState::new().hash_one(std::time::SystemTime::now()),
            definition: schema.definition().clone(),
            version: Version(0),
            time: Position::EARLIEST,
            retention: Retention::default(),
            commit_lists: Vec::new(),
            unflushed: Vec::new(),
            log: LogId { file: FileId(0), salt: 0 },
            next_file: FileId(1),
        };
        let tip = Arc::new(State::from_checkpoint(directory, checkpoint, Vec::new(), None)?);
        let writer = Self { tip, log: None, unborn: Some(made), inherited: None, _lock: lock };
        match begin_creation(directory) {
            Ok(()) => Ok(writer),
            Err(error) => writer.close(directory).and(Err(error)),
        }
    }

    pub(super) fn open(directory: &Directory, known: &State, options: &Options) -> Result<Self> {
        let lock = wait_for_lock(directory, options, || directory.read(FileName::Manifest, 0, 0).map(drop))?;
        let recover::Recovered { state, is_sealed, replaced } = recover::load(directory, Some(known))?;
        let log = match is_sealed {
            true => {
                Some(Arc::new(LogFile::new(state.log, directory.reopen(FileName::Log(state.log.file))?, state.log_end)))
            }
            false => None,
        };
        Ok(Self { tip: Arc::new(state), log, unborn: None, inherited: Some(replaced), _lock: lock })
    }

    pub(super) fn tip(&self) -> &Arc<State> {
        &self.tip
    }

    pub(super) fn close(self, directory: &Directory) -> Result<()> {
        if let Some(made) = &self.unborn {
            remove_leftovers(directory, |name| matches!(name, FileName::Lock | FileName::Creating))?;
            directory.sync()?;
            [FileName::Creating, FileName::Lock].into_iter().try_for_each(|name| directory.remove(name))?;
            // Another process may be creating the table by now, and then the directory rightly stays.
            made.iter().rev().for_each(|path| drop(directory.fs.remove_dir(path)));
        }
        let Some(log) = self.log.filter(|log| log.check().is_ok()) else { return Ok(()) };
        log.sync_through(self.tip.log_end)?;
        // A seal that is lost or torn costs the next writer a checkpoint, and nothing else, so it needs no sync.
        let seal = log::encode_seal(self.tip.log, self.tip.log_end);
        match directory.reopen(FileName::Seal) {
            Err(error) if error.file_is_missing() => directory.create(FileName::Seal, &seal).map(drop),
            file => file?.write_at(0, &seal),
        }
    }
}

/// A state that has been logged, and may not be synced or published yet.
#[must_use]
pub(crate) struct Logged {
    pub(crate) state: Arc<State>,
    log: Option<Arc<LogFile>>,
}

impl Logged {
    pub(crate) fn publish(&self, shared: &Shared, durably: bool) -> Result<()> {
        self.log.iter().filter(|_| durably).try_for_each(|log| log.sync_through(self.state.log_end))?;
        shared.publish(&self.state);
        Ok(())
    }
}

/// One thread's turn with the writer.
pub(crate) struct Turn<'a> {
    pub(crate) shared: &'a Shared,
    pub(super) writer: MappedMutexGuard<'a, Writer>,
}

impl Turn<'_> {
    /// The state that the next commit builds on.
    pub(crate) fn state(&self) -> &Arc<State> {
        &self.writer.tip
    }

    pub(super) fn check(&self) -> Result<()> {
        self.writer.log.as_ref().map_or(Ok(()), |log| log.check())
    }

    /// Clears up after the last writer. If it crashed, what it left may not be durable, so it is written anew.
    pub(super) fn take_over(&mut self) -> Result<()> {
        let (directory, Some(replaced)) = (&self.shared.directory, &self.writer.inherited) else { return Ok(()) };
        if self.writer.log.is_none() {
            // Until this, a power cut could bring back an older manifest, which needs the files about to go.
            directory.sync()?;
            // No sync can vouch for a log whose last one may have failed, so what its records replaced stays until
            // the checkpoint. The rest goes first, since it may be what fills the disk.
            let mut needed = self.state().files();
            needed.extend(replaced.iter().copied().flat_map(FileName::of_segment));
            remove_leftovers(directory, |name| needed.contains(&name))?;
            self.checkpoint()?;
        }
        let needed = self.state().files();
        remove_leftovers(directory, |name| needed.contains(&name))?;
        self.writer.inherited = None;
        Ok(())
    }

    /// Makes a table that is not on disk yet a copy of `state`, which is another's and is pinned.
    pub(crate) fn become_copy_of(&mut self, state: &State) -> Result<()> {
        let drafts = Drafts::new(&self.shared.directory);
        for segment in self.shared.options.tracked("copying", state.segments.iter().collect()) {
            let (index, data) = segment?.disk_files()?;
            index.copy_to(&drafts).and_then(|()| data.copy_to(&drafts))?;
        }
        state.ledger.copy_to(&drafts)?;
        self.shared.skip_file_ids(state.next_file);
        self.replace_manifest(state, || drafts.keep(|_| true))
    }

    /// Makes `record` durable and visible, and removes the segments that it replaces.
    /// `drafts` holds its new files, which are synced, as is their directory.
    pub(crate) fn commit(&mut self, record: Record, drafts: &Drafts) -> Result<()> {
        self.checkpoint_if_due()?;
        let directory = &self.shared.directory;
        let files = |ids: &mut dyn Iterator<Item = FileId>| ids.flat_map(FileName::of_segment).collect::<Vec<_>>();
        let (added, removed) =
            (files(&mut record.added.iter().map(|meta| meta.id)), files(&mut record.removed.iter().copied()));
        let keep_added = || drafts.keep(|name| added.contains(&name));
        let mut next = State::clone(self.state());
        match self.writer.log.clone() {
            None => {
                next.apply(directory, record)?;
                self.replace_manifest(&next, keep_added)?;
            }
            Some(log) => {
                let encoded = log.encode(&record)?;
                next.apply(directory, record)?;
                keep_added();
                next.log_end = log.append(&encoded)?;
                log.sync_through(next.log_end)?;
                self.advance(next);
            }
        }
        // The commit stands whether or not these go. What stays is removed by the next writer.
        removed.into_iter().for_each(|name| drop(directory.remove(name)));
        Ok(())
    }

    /// Makes several commits at once, through a new manifest.
    pub(crate) fn commit_all(
        &mut self,
        commits: Vec<CommitRecord>,
        added: Vec<SegmentMeta>,
        drafts: &Drafts,
    ) -> Result<()> {
        let (mut next, commits) = (
            State::clone(self.state()),
            commits.into_iter().map(|commit| Record { commit: Some(commit), ..Record::default() }),
        );
        commits
            .chain([Record { added, ..Record::default() }])
            .try_for_each(|record| next.apply(&self.shared.directory, record))?;
        self.replace_manifest(&next, || drafts.keep(|_| true))
    }

    /// Leaves no file that holds anything which the table does not. No flush or compaction may be under way.
    pub(crate) fn scrub(&mut self) -> Result<()> {
        self.checkpoint()?;
        let needed = self.state().files();
        remove_leftovers(&self.shared.directory, |name| needed.contains(&name))?;
        self.shared.directory.sync()
    }

    pub(crate) fn takes_small_commits(&self) -> bool {
        self.writer.log.is_some() && !self.state().schema.rules().rewrites_on_write
    }

    /// Logs a commit that carries its rows. It is neither durable nor visible until what [`Turn::release`] gives is published.
    pub(crate) fn commit_small(&mut self, commit: CommitRecord, rows: Vec<u8>) -> Result<()> {
        self.checkpoint_if_due()?;
        let log = self.writer.log.as_ref().ok_or_else(|| Error::internal("a small commit has no log"))?;
        let record = Record { commit: Some(commit), rows: rows.into(), ..Record::default() };
        let (encoded, mut next) = (log.encode(&record)?, State::clone(&self.writer.tip));
        if self.shared.options.durable {
            log.reserve(encoded.len())?;
        }
        next.log_end = log.append(&encoded)?;
        next.apply(&self.shared.directory, record).map_err(|error| log.fail(error))?;
        self.writer.tip = Arc::new(next);
        Ok(())
    }

    /// Ends the turn. Other threads can then add their commits to the sync that this one's need.
    pub(crate) fn release(self) -> Logged {
        Logged { state: self.writer.tip.clone(), log: self.writer.log.clone() }
    }

    /// Sends new small commits to a new memtable, so that those so far can be flushed in peace.
    pub(crate) fn freeze_memtable(&mut self) {
        if self.state().memtables.last().is_some_and(|memtable| memtable.last_version().is_some()) {
            let mut next = State::clone(self.state());
            Arc::make_mut(&mut next.base).memtables.push(Arc::default());
            self.writer.tip = Arc::new(next);
        }
    }

    /// The rows that are not flushed yet do not count, since a checkpoint would only copy them.
    pub(crate) fn checkpoint_if_due(&mut self) -> Result<()> {
        let state = self.state();
        let is_long =
            state.log_end > LONGEST_LOG_BYTES && state.log_end > LONGEST_LOG_BYTES + state.unflushed_bytes() as u64;
        if is_long || state.log_records >= MOST_LOG_RECORDS { self.checkpoint() } else { Ok(()) }
    }

    fn advance(&mut self, state: State) {
        self.writer.tip = Arc::new(state);
        self.shared.publish(&self.writer.tip);
    }

    /// Writes the manifest anew, and starts an empty log.
    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        self.replace_manifest(&self.state().clone(), || ())
    }

    fn replace_manifest(&mut self, state: &State, before_commit_point: impl FnOnce()) -> Result<()> {
        let (directory, drafts) = (&self.shared.directory, Drafts::new(&self.shared.directory));
        let log_id = LogId { file: self.shared.new_file_id(), salt: RandomState::new().hash_one(state.version) };
        let unflushed = state.memtables.iter().flat_map(|memtable| memtable.commits_after(Version(0)));
        let checkpoint = Checkpoint {
            table_id: self.state().table_id,
            definition: state.schema.definition().clone(),
            version: state.version,
            time: state.time,
            retention: state.retention.clone(),
            commit_lists: state.ledger.checkpoint(state.version, self.shared.new_file_id(), &drafts)?,
            unflushed: unflushed.filter(|commit| commit.version <= state.version).collect(),
            log: log_id,
            next_file: self.shared.new_file_id(),
        };
        let bytes = manifest::encode(checkpoint, state.segments.iter().map(|s| (s.meta(), &*s.marks)))?;
        let log = drafts.create(FileName::Log(log_id.file), &log::empty())?;
        log.sync()?;
        drafts.create(FileName::ManifestDraft, &bytes)?.sync()?;
        directory.sync()?;
        let (checkpoint, segments) = manifest::decode(directory.path(FileName::Manifest).into(), bytes.into())?;
        let mut next = State::from_checkpoint(
            directory,
            Checkpoint { unflushed: Vec::new(), ..checkpoint },
            segments,
            Some(state),
        )?;
        Arc::make_mut(&mut next.base).memtables = state.memtables.clone();

        before_commit_point();
        drafts.keep(|_| true);
        let log = self.writer.log.insert(Arc::new(LogFile::new(log_id, log, FIRST_OFFSET))).clone();
        self.writer.unborn = None;
        let needed = next.files();
        let replaced = state.ledger.files().chain([FileName::Creating]).filter(|name| !needed.contains(name));
        let swap = || {
            directory.rename(FileName::ManifestDraft, FileName::Manifest)?;
            directory.sync()?;
            // Readers in other processes learn of the new log from the absence of the old one.
            directory.remove(FileName::Log(state.log.file))
        };
        swap().map_err(|error| log.fail(error))?;
        self.advance(next);
        replaced.for_each(|name| drop(directory.remove(name)));
        Ok(())
    }
}
