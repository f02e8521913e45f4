use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use super::point::{self, KEY, VALUE};
use crate::read::changes::Change as StoredChange;
use crate::runtime::pipeline;
use crate::storage::shared::Shared;
use crate::storage::state::Base;
use crate::{Commit, ErrorKind, Operation, Result, Snapshot};

/// How one commit changed one key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The key.
    pub key: Vec<u8>,
    /// Its value before, if it had one.
    pub before: Option<Vec<u8>>,
    /// Its value after, unless it was deleted.
    pub after: Option<Vec<u8>>,
}

/// One commit, and what it changed, by key. That may be nothing.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Changes {
    /// The commit.
    pub commit: Commit,
    /// Its changes.
    pub changes: Vec<Change>,
    /// Whether the commit was a purge. It does not say of which keys, so a copy must drop those that the store lacks.
    pub purged: bool,
}

type Feed = Peekable<Box<dyn Iterator<Item = Result<(u64, Change)>> + Send>>;

/// A feed of commits. As an iterator it waits for the next one, and ends only when the store is closed.
///
/// After an error it stays where it was, so that nothing is skipped. It does not keep the store's lock.
#[must_use]
pub struct Watch {
    shared: Arc<Shared>,
    /// How often the store had been closed when the watch began.
    closings: u64,
    delivered: u64,
    /// The changes up to the version of the snapshot.
    backlog: Option<(Snapshot, Feed)>,
}

fn read_change(base: &Base, change: &StoredChange) -> Result<(u64, Change)> {
    let read =
        |event: Option<_>, column_index| event.map(|event| point::bytes_of(base, &event, column_index)).transpose();
    let key = read(change.before.or(change.after), KEY)?.unwrap_or_default();
    Ok((change.version.0, Change { key, before: read(change.before, VALUE)?, after: read(change.after, VALUE)? }))
}

impl Watch {
    pub(super) fn new(shared: Arc<Shared>, version: u64) -> Result<Self> {
        Snapshot::new(shared.latest()?, shared.budget).at_version(version)?;
        Ok(Self { closings: shared.closings(), shared, delivered: version, backlog: None })
    }

    /// The next commit, or `None` if there is none within `timeout`.
    /// After the last commit before [`Store::close`](crate::Store::close), it fails with [`ErrorKind::Closed`].
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Changes>> {
        self.shared.directory.process.check()?;
        let (snapshot, mut feed) = match self.backlog.take() {
            Some(backlog) => backlog,
            None => {
                let Some(state) = self.shared.wait_for(self.delivered, timeout, self.closings)? else {
                    return Ok(None);
                };
                point::check_shape(&state.schema)?;
                let snapshot = Snapshot::new(state, self.shared.budget);
                let read = |base: &Base, changes: Vec<StoredChange>| {
                    changes.iter().map(|change| read_change(base, change)).collect::<Result<Vec<_>>>()
                };
                let feed: Box<dyn Iterator<Item = _> + Send> =
                    Box::new(pipeline::flatten(snapshot.map_changes(self.delivered, read)?));
                (snapshot, feed.peekable())
            }
        };
        let version = self.delivered + 1;
        let mut changes = Vec::new();
        while let Some(change) = feed.next_if(|next| !next.as_ref().is_ok_and(|(later, _)| *later > version)) {
            changes.push(change?.1);
        }
        let commit = snapshot.commit(version)?;
        self.delivered = version;
        self.backlog = if version < snapshot.version() { Some((snapshot, feed)) } else { None };
        Ok(Some(Changes { purged: commit.operation() == Operation::Purge, commit, changes }))
    }
}

impl Iterator for Watch {
    type Item = Result<Changes>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.next_within(Duration::MAX) {
            Err(error) if error.kind() == ErrorKind::Closed => None,
            next => next.transpose(),
        }
    }
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").field("delivered", &self.delivered).finish_non_exhaustive()
    }
}
