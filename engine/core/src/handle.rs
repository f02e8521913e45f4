//! The life of an open table: its turns to write, its background thread, and its closing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Result;
use crate::compaction::background::Background;
use crate::compaction::compact_once;
use crate::compaction::policy::{self, ROWSETS_THAT_SLOW_WRITERS};
use crate::storage::shared::Shared;
use crate::storage::writer::Turn;

/// What each rowset beyond the limit adds to a writer's wait, unless a compaction ends sooner.
const PAUSE_PER_EXCESS_ROWSET: Duration = Duration::from_millis(50);

/// Owned by the caller's handles alone, so that it closes when the last of them goes.
pub(crate) struct Handle {
    pub(crate) shared: Arc<Shared>,
    compactor: Mutex<Option<Background>>,
}

impl Handle {
    pub(crate) fn new(shared: Shared) -> Arc<Self> {
        Arc::new(Self { shared: Arc::new(shared), compactor: Mutex::new(None) })
    }

    /// Runs `write` in its turn, and then has the background thread look for work.
    pub(crate) fn write<T>(&self, write: impl FnOnce(&mut Turn) -> Result<T>) -> Result<T> {
        self.heed_background()?;
        let mut turn = self.shared.lock()?;
        let before = turn.state().base.clone();
        let outcome = write(&mut turn)?;
        let has_work =
            !Arc::ptr_eq(&before, &turn.state().base) && policy::due(turn.state(), self.shared.budget).is_some();
        drop(turn);
        if has_work && self.shared.options.background {
            self.wake_compactor();
        }
        Ok(outcome)
    }

    fn heed_background(&self) -> Result<()> {
        let wait = match &*self.compactor.lock() {
            None => return Ok(()),
            Some(compactor) => {
                compactor.take_failure()?;
                let excess = self.shared.published().current.len().saturating_sub(ROWSETS_THAT_SLOW_WRITERS);
                (excess > 0).then(|| compactor.next_job(PAUSE_PER_EXCESS_ROWSET * excess as u32))
            }
        };
        wait.into_iter().for_each(|wait| wait());
        Ok(())
    }

    fn wake_compactor(&self) {
        let (mut compactor, shared) = (self.compactor.lock(), self.shared.clone());
        if compactor.is_none() {
            // The write has committed, so a thread that cannot start is no error of it. The next write tries again.
            let step = move |stop: &_| compact_once(&shared, |base| policy::due(base, shared.budget), stop);
            *compactor = Background::start("compaction", step).ok();
        }
        compactor.iter().for_each(Background::wake);
    }

    pub(crate) fn close(&self) -> Result<()> {
        let stopped = self.compactor.lock().take().map_or(Ok(()), Background::stop);
        self.shared.unlock().and(stopped)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
