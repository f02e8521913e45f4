use std::ops::RangeBounds;
use std::time::SystemTime;

use arrow_array::BinaryArray;

use super::point::{self, VALUE};
use super::range::{self, Entries};
use crate::events::sight::Sight;
use crate::events::timeline::Timelines;
use crate::storage::memtable::Keys;
use crate::storage::turn::Turn;
use crate::values::text::system_time;
use crate::{Commit, Result, Snapshot, Value};

/// A store as it was at one moment. No later write changes what it reads. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct StoreSnapshot {
    pub(super) table: Snapshot,
    pub(super) sight: Sight,
}

/// One value that a key had.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Revision {
    /// The value.
    pub value: Vec<u8>,
    /// When it was set.
    pub valid_from: SystemTime,
    /// When it was replaced or deleted, or `None` if it is the key's value now.
    pub valid_to: Option<SystemTime>,
    /// Whether it ended in a delete.
    pub deleted: bool,
    /// The commit that set it, with any text that was attached to that.
    pub commit: Commit,
}

impl StoreSnapshot {
    #[inline]
    pub(super) fn new(table: Snapshot) -> Result<Self> {
        point::check_shape(table.schema())?;
        Ok(Self { sight: table.sight()?, table })
    }

    /// It sees commits that are not synced yet, and may be used only during the turn, which keeps its files in place.
    pub(super) fn of_turn(turn: &Turn) -> Result<Self> {
        Self::new(Snapshot::new(turn.state().clone(), turn.shared.budget))
    }

    /// The last commit that this sees.
    pub fn version(&self) -> u64 {
        self.sight.version.0
    }

    /// The store as commit `version` left it.
    pub fn at_version(&self, version: u64) -> Result<Self> {
        Self::new(self.table.at_version(version)?)
    }

    /// The store as it was at a time: a [`SystemTime`], or text such as `"2024-01-31 08:00"`.
    pub fn as_of(&self, time: impl Into<Value>) -> Result<Self> {
        Self::new(self.table.as_of(time)?)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.table.state.process.check()?;
        point::get(&self.table.state, self.sight, &point::encode_key(key.as_ref()))
    }

    /// The entries whose keys lie in `range`, by key, or with `rev` from the last. `prefix("")` gives them all.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Entries {
        Entries::new(self.clone(), range::of_bounds(&range))
    }

    /// The entries whose keys start with `prefix`, by key, or with `rev` from the last.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Entries {
        Entries::new(self.clone(), range::of_prefix(prefix.as_ref()))
    }

    /// Every value that `key` has had, oldest first.
    pub fn history(&self, key: impl AsRef<[u8]>) -> Result<Vec<Revision>> {
        let keys = BinaryArray::from_iter_values([point::encode_key(key.as_ref())]);
        let base = self.table.state.view(Keys::These(&keys))?;
        let timelines = Timelines::of_key(&base, &keys)?;
        let intervals = self.table.unexpired_intervals(&base, &timelines)?;
        let revisions = intervals.iter().map(|interval| {
            Ok(Revision {
                value: point::bytes_of(&base, &interval.event, VALUE)?,
                valid_from: system_time(interval.start.0),
                valid_to: interval.end.map(|end| system_time(end.0)),
                deleted: interval.ends_in_delete,
                commit: self.table.commit(interval.version.0)?,
            })
        });
        revisions.collect()
    }
}
