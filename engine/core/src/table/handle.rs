//! The life of an open table: its turns to write, its background threads, and its closing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Result;
use crate::compaction::background::Background;
use crate::compaction::flush::{MOST_BYTES_LEFT_UNFLUSHED, flush, flush_in_turn, full_memtable_bytes};
use crate::compaction::{compact_once, policy};
use crate::storage::shared::Shared;
use crate::storage::state::State;
use crate::storage::writer::Turn;

/// What each rowset beyond the limit adds to the wait of a writer that makes another, unless a compaction ends sooner.
const PAUSE_PER_EXCESS_ROWSET: Duration = Duration::from_millis(50);
/// A writer that is this many full memtables ahead of the background does the flush itself.
const MOST_MEMTABLES: usize = 3;

#[derive(Default)]
struct Threads {
    compactor: Option<Background>,
    flusher: Option<Background>,
}

/// Owned by the caller's handles alone, so that it closes when the last of them goes.
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
    threads: Mutex<Threads>,
}

fn memtable_is_full(shared: &Shared, state: &State) -> bool {
    state
        .memtables
        .last()
        .is_some_and(|memtable| memtable.memory_bytes() > full_memtable_bytes(&state.schema, shared.budget))
}

impl Handle {
    pub(crate) fn new(shared: Shared) -> Arc<Self> {
        Arc::new(Self { shared: Arc::new(shared), threads: Mutex::default() })
    }

    /// Runs `write` in its turn, makes its commit durable and visible, and has the background look for work.
    pub(crate) fn write<T>(&self, write: impl FnOnce(&mut Turn) -> Result<T>) -> Result<T> {
        let (shared, options) = (&*self.shared, &self.shared.options);
        self.take_failure()?;
        let mut turn = shared.lock()?;
        let before = turn.state().base.clone();
        let full_memtables = before.unflushed_bytes() / full_memtable_bytes(&before.schema, shared.budget).max(1);
        if !options.background && full_memtables > 0 {
            flush_in_turn(&mut turn)?;
        } else if full_memtables >= MOST_MEMTABLES {
            drop(turn);
            flush(shared)?;
            turn = shared.lock()?;
        }
        let outcome = write(&mut turn)?;
        let logged = turn.release();
        logged.publish(shared, options.durable)?;
        if options.background && memtable_is_full(shared, &logged.state) {
            self.wake_flusher();
        }
        if !Arc::ptr_eq(&before, &logged.state.base) {
            self.after_new_rowset();
        }
        Ok(outcome)
    }

    /// Runs `write` while no flush or compaction is under way. It must leave no small commit unpublished.
    pub(crate) fn write_alone<T>(&self, write: impl FnOnce(&mut Turn) -> Result<T>) -> Result<T> {
        self.take_failure()?;
        let _alone = (self.shared.compacting.lock(), self.shared.flushing.lock());
        write(&mut self.shared.lock()?)
    }

    fn take_failure(&self) -> Result<()> {
        let threads = self.threads.lock();
        threads.compactor.iter().chain(&threads.flusher).try_for_each(Background::take_failure)
    }

    /// Wakes the compactor if it has work, and waits a while for it if it is far behind.
    pub(crate) fn after_new_rowset(&self) {
        let state = self.shared.published();
        if self.shared.options.background && policy::due(&state, self.shared.budget).is_some() {
            let waker = self.compactor(&mut self.threads.lock()).map(Background::waker);
            waker.into_iter().for_each(|waker| waker.wake_and_wait(back_pressure(&self.shared)));
        }
    }

    /// A write has committed by now, so a thread that cannot start is no error of it. The next write tries again.
    fn compactor<'a>(&self, threads: &'a mut Threads) -> Option<&'a Background> {
        if threads.compactor.is_none() {
            let shared = self.shared.clone();
            let step = move |stop: &AtomicBool| compact_once(&shared, |base| policy::due(base, shared.budget), stop);
            threads.compactor = Background::start("compaction", step).ok();
        }
        threads.compactor.as_ref()
    }

    fn wake_flusher(&self) {
        let mut threads = self.threads.lock();
        if threads.flusher.is_none() {
            let (shared, compactor) = (self.shared.clone(), self.compactor(&mut threads).map(Background::waker));
            let step = move |_: &AtomicBool| {
                let flushed = memtable_is_full(&shared, &shared.lock()?.release().state) && flush(&shared)?;
                compactor
                    .iter()
                    .filter(|_| flushed)
                    .for_each(|compactor| compactor.wake_and_wait(back_pressure(&shared)));
                Ok(flushed)
            };
            threads.flusher = Background::start("flush", step).ok();
        }
        threads.flusher.iter().for_each(Background::wake);
    }

    pub(crate) fn close(&self) -> Result<()> {
        let Threads { compactor, flusher } = std::mem::take(&mut *self.threads.lock());
        compactor.iter().for_each(Background::ask_to_stop);
        let stopped = [flusher, compactor].map(|thread| thread.map_or(Ok(()), Background::stop));
        let has_much_to_replay =
            self.shared.holds_lock() && self.shared.published().unflushed_bytes() > MOST_BYTES_LEFT_UNFLUSHED;
        let flushed = if has_much_to_replay { flush(&self.shared).map(drop) } else { Ok(()) };
        stopped.into_iter().chain([flushed, self.shared.unlock()]).collect()
    }
}

fn back_pressure(shared: &Shared) -> Duration {
    PAUSE_PER_EXCESS_ROWSET * policy::excess_rowsets(&shared.published(), shared.budget) as u32
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
