//! What all the handles and threads of one open table share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use lalian_format::FileId;
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::directory::Directory;
use super::recover::{self, until_settled};
use super::state::State;
use super::writer::{Turn, Writer};
use crate::options::Budget;
use crate::{Error, Options, Result, TableSchema};

pub(crate) struct Shared {
    pub(crate) directory: Directory,
    pub(crate) options: Options,
    pub(crate) budget: Budget,
    /// Held through each compaction, so that no two pick the same segments. Taken before `writer`.
    pub(crate) compacting: Mutex<()>,
    writer: Mutex<Option<Writer>>,
    /// While this is set no other process writes, so `published` is the latest state.
    holds_lock: AtomicBool,
    published: RwLock<Arc<State>>,
    /// Lets one thread at a time follow another process's log, since states share their growing parts.
    following: Mutex<()>,
    next_file: AtomicU64,
}

impl Shared {
    fn directory(path: &Path, options: &Options) -> Directory {
        Directory { fs: options.filesystem.clone(), root: path.into() }
    }

    fn new(directory: Directory, options: &Options, state: Arc<State>, writer: Option<Writer>) -> Self {
        Self {
            directory,
            options: options.clone(),
            budget: options.budget(),
            compacting: Mutex::new(()),
            holds_lock: writer.is_some().into(),
            writer: Mutex::new(writer),
            next_file: state.next_file.0.into(),
            published: RwLock::new(state),
            following: Mutex::new(()),
        }
    }

    pub(crate) fn open(path: &Path, options: &Options) -> Result<Self> {
        let directory = Self::directory(path, options);
        let state = until_settled(|| recover::load(&directory, None))?.state;
        Ok(Self::new(directory, options, Arc::new(state), None))
    }

    pub(crate) fn create(path: &Path, schema: &TableSchema, options: &Options) -> Result<Self> {
        let directory = Self::directory(path, options);
        let writer = Writer::create(&directory, schema, options.wait)?;
        Ok(Self::new(directory, options, writer.tip().clone(), Some(writer)))
    }

    pub(crate) fn new_file_id(&self) -> FileId {
        FileId(self.next_file.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn publish(&self, state: &Arc<State>) {
        let mut published = self.published.write();
        if state.is_after(&published) {
            *published = state.clone();
        }
    }

    /// The last state that this process saw.
    pub(crate) fn published(&self) -> Arc<State> {
        self.published.read().clone()
    }

    /// The table's latest state. Its files may go at any moment.
    pub(crate) fn latest(&self) -> Result<Arc<State>> {
        if !self.holds_lock.load(Ordering::Acquire) {
            let _turn = self.following.lock();
            if !self.holds_lock.load(Ordering::Acquire)
                && let Some(state) = until_settled(|| recover::catch_up(&self.directory, &self.published()))?
            {
                self.publish(&Arc::new(state));
            }
        }
        Ok(self.published())
    }

    /// The table's latest state, with all its files open.
    pub(crate) fn pinned(&self) -> Result<Arc<State>> {
        until_settled(|| {
            let state = self.latest()?;
            state.pin().map(|()| state)
        })
    }

    /// Waits for the other threads, and for other processes if this one does not hold the table's lock yet.
    pub(crate) fn lock(&self) -> Result<Turn<'_>> {
        let mut slot = self.writer.lock();
        let is_new = slot.is_none();
        if is_new {
            let writer = Writer::open(&self.directory, &self.published(), self.options.wait)?;
            let _turn = self.following.lock();
            self.next_file.fetch_max(writer.tip().next_file.0, Ordering::Relaxed);
            *self.published.write() = writer.tip().clone();
            self.holds_lock.store(true, Ordering::Release);
            *slot = Some(writer);
        }
        let writer = MutexGuard::try_map(slot, Option::as_mut).map_err(|_| Error::internal("the writer is gone"))?;
        let mut turn = Turn { shared: self, writer };
        if is_new && let Err(error) = turn.take_over() {
            drop(turn);
            self.holds_lock.store(false, Ordering::Release);
            *self.writer.lock() = None;
            return Err(error);
        }
        turn.check().map(|()| turn)
    }

    /// Lets go of the table's lock, if this process holds it.
    pub(crate) fn unlock(&self) -> Result<()> {
        let (_no_compaction, mut slot) = (self.compacting.lock(), self.writer.lock());
        self.holds_lock.store(false, Ordering::Release);
        slot.take().map_or(Ok(()), |writer| writer.close(&self.directory))
    }
}
