//! Appends to the log, and syncs it once for all the threads that are waiting.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use lalian_format::log::{self, LogId, Record};
use parking_lot::Mutex;

use super::directory::OpenFile;
use crate::{Error, Result};

pub(crate) struct LogFile {
    id: LogId,
    file: OpenFile,
    written: AtomicU64,
    synced: AtomicU64,
    /// How far the file is known to be filled with zeros.
    reserved: AtomicU64,
    syncing: Mutex<()>,
    failure: OnceLock<Error>,
}

impl LogFile {
    /// `file` is synced up to `end`.
    pub(crate) fn new(id: LogId, file: OpenFile, end: u64) -> Self {
        Self {
            id,
            file,
            written: end.into(),
            synced: end.into(),
            reserved: end.into(),
            syncing: Mutex::new(()),
            failure: OnceLock::new(),
        }
    }

    /// After a failed write or sync no one knows what the disk holds, so nothing more may be built on it.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error.clone());
        error
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure
            .get()
            .map_or(Ok(()), |error| Err(error.clone().at("reopen the table to write, since a commit failed")))
    }

    pub(crate) fn encode(&self, record: &Record) -> Result<Vec<u8>> {
        Ok(log::encode(self.id, self.written.load(Ordering::Acquire), self.synced.load(Ordering::Acquire), record)?)
    }

    /// Fills the file with zeros ahead of the next `len` bytes. A sync that need not change the file's length takes a
    /// third of the time.
    pub(crate) fn reserve(&self, len: usize) -> Result<()> {
        let needed = self.written.load(Ordering::Acquire) + len as u64;
        if needed > self.reserved.load(Ordering::Relaxed) {
            let zeros = vec![0; needed.clamp(4 << 10, 512 << 10) as usize];
            self.file.write_at(needed, &zeros)?;
            self.reserved.store(needed + zeros.len() as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Returns where the record ends. One thread at a time may encode and append.
    pub(crate) fn append(&self, encoded: &[u8]) -> Result<u64> {
        let start = self.written.load(Ordering::Acquire);
        self.file.write_at(start, encoded).map_err(|error| self.fail(error))?;
        self.written.store(start + encoded.len() as u64, Ordering::Release);
        Ok(start + encoded.len() as u64)
    }

    #[track_caller]
    pub(crate) fn sync_through(&self, end: u64) -> Result<()> {
        let is_behind = || self.synced.load(Ordering::Acquire) < end;
        if let Some(_no_other_sync) = is_behind().then(|| self.syncing.lock())
            && is_behind()
        {
            self.check()?;
            let written = self.written.load(Ordering::Acquire);
            self.file.sync().map_err(|error| self.fail(error))?;
            self.synced.store(written, Ordering::Release);
        }
        Ok(())
    }
}
