//! What all the handles and threads of one open table share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use lalian_format::FileId;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::cache::PageCache;
use super::directory::Directory;
use super::recover::{self, Follower, retry_while_changing};
use super::state::State;
use super::writer::{Turn, Writer};
use crate::runtime::budget::Budget;
use crate::{Error, Options, Result, TableSchema};

pub(crate) struct Shared {
    pub(crate) directory: Directory,
    pub(crate) options: Options,
    pub(crate) budget: Budget,
    /// Held through each compaction, so that no two pick the same segments. Taken before `writer`.
    pub(crate) compacting: Mutex<()>,
    /// The same for each flush outside a turn.
    pub(crate) flushing: Mutex<()>,
    writer: Mutex<Option<Writer>>,
    /// While this is set no other process writes, so `published` is the latest state.
    holds_lock: AtomicBool,
    published: RwLock<Arc<State>>,
    /// Lets one thread at a time follow another process's log, since states share their growing parts.
    following: Mutex<Follower>,
    news: (Mutex<()>, Condvar),
    next_file: AtomicU64,
}

impl Shared {
    fn directory(path: &Path, options: &Options) -> Directory {
        Directory {
            fs: options.filesystem.clone(),
            root: path.into(),
            anchor: std::path::absolute(path).map_or_else(|_| path.into(), Into::into),
            cache: Arc::new(PageCache::new(options.cache_bytes)),
        }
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
            following: Mutex::default(),
            news: Default::default(),
            flushing: Mutex::new(()),
        }
    }

    pub(crate) fn open(path: &Path, options: &Options) -> Result<Self> {
        let directory = Self::directory(path, options);
        let state = retry_while_changing(|| recover::load(&directory, None))?.state;
        Ok(Self::new(directory, options, Arc::new(state), None))
    }

    pub(crate) fn create(path: &Path, schema: &TableSchema, options: &Options) -> Result<Self> {
        let directory = Self::directory(path, options);
        let writer = Writer::create(&directory, schema, options)?;
        Ok(Self::new(directory, options, writer.tip().clone(), Some(writer)))
    }

    pub(crate) fn new_file_id(&self) -> FileId {
        FileId(self.next_file.fetch_add(1, Ordering::Relaxed))
    }

    /// From now on no new file gets an id below `next`.
    pub(super) fn skip_file_ids(&self, next: FileId) {
        self.next_file.fetch_max(next.0, Ordering::Relaxed);
    }

    pub(crate) fn publish(&self, state: &Arc<State>) {
        let mut published = self.published.write();
        if state.is_after(&published) {
            let _older = std::mem::replace(&mut *published, state.clone());
            // Freeing a flushed memtable takes a while, which readers should not wait out.
            drop(published);
            self.news.1.notify_all();
        }
    }

    /// The latest state once it is past `version`, or `None` if it is not by the end of `timeout`.
    pub(crate) fn wait_for(&self, version: u64, timeout: Duration) -> Result<Option<Arc<State>>> {
        /// Another process's commits ring no bell here.
        const LOOK_EVERY: Duration = Duration::from_millis(20);
        let began = Instant::now();
        while self.latest()?.version.0 <= version {
            let Some(left) = timeout.checked_sub(began.elapsed()) else { return Ok(None) };
            self.news.1.wait_for(&mut self.news.0.lock(), left.min(LOOK_EVERY));
        }
        self.pinned().map(Some)
    }

    /// The last state that this process saw.
    pub(crate) fn published(&self) -> Arc<State> {
        self.published.read().clone()
    }

    /// The table's latest state. Its files may go at any moment.
    pub(crate) fn latest(&self) -> Result<Arc<State>> {
        if !self.holds_lock() {
            let mut follower = self.following.lock();
            if !self.holds_lock()
                && let Some(state) = retry_while_changing(|| follower.catch_up(&self.directory, &self.published()))?
            {
                self.publish(&Arc::new(state));
            }
        }
        Ok(self.published())
    }

    /// The table's latest state, with all its files open.
    pub(crate) fn pinned(&self) -> Result<Arc<State>> {
        retry_while_changing(|| {
            let state = self.latest()?;
            state.pin().map(|()| state)
        })
    }

    /// Waits for the other threads, and for other processes if this one does not hold the table's lock yet.
    pub(crate) fn lock(&self) -> Result<Turn<'_>> {
        let mut slot = self.writer.lock();
        if slot.is_none() {
            if self.options.read_only {
                return Err(Error::invalid(format_args!("{} was opened read-only", self.directory.root.display())));
            }
            let writer = Writer::open(&self.directory, &self.published(), &self.options)?;
            let _turn = self.following.lock();
            self.skip_file_ids(writer.tip().next_file);
            *self.published.write() = writer.tip().clone();
            self.holds_lock.store(true, Ordering::Release);
            *slot = Some(writer);
        }
        let writer = MutexGuard::try_map(slot, Option::as_mut).map_err(|_| Error::internal("the writer is gone"))?;
        let mut turn = Turn { shared: self, writer };
        turn.check()?;
        turn.take_over()?;
        Ok(turn)
    }

    pub(crate) fn holds_lock(&self) -> bool {
        self.holds_lock.load(Ordering::Acquire)
    }

    /// Lets go of the table's lock, if this process holds it.
    pub(crate) fn unlock(&self) -> Result<()> {
        let (_no_compaction, _no_flush, mut slot) = (self.compacting.lock(), self.flushing.lock(), self.writer.lock());
        self.holds_lock.store(false, Ordering::Release);
        slot.take().map_or(Ok(()), |writer| writer.close(&self.directory))
    }
}
