use std::time::SystemTime;

use lalian_format::commits::CommitRecord;

use crate::Operation;
use crate::text::system_time;

/// What one commit did: the report of a write, and an entry of the log.
#[derive(Debug, Clone, PartialEq)]
pub struct Commit {
    record: CommitRecord,
    skipped: bool,
}

impl Commit {
    pub(crate) fn new(record: CommitRecord) -> Self {
        Self { record, skipped: false }
    }

    pub(crate) fn repeated(record: CommitRecord) -> Self {
        Self { record, skipped: true }
    }

    /// Its number. For a dry run, the one that it would have had.
    pub fn version(&self) -> u64 {
        self.record.version.0
    }

    /// What it did.
    pub fn operation(&self) -> Operation {
        self.record.operation
    }

    /// When it takes effect. An alter, a rollback, an expiry and a purge have no time.
    pub fn at(&self) -> Option<SystemTime> {
        self.record.has_time.then(|| system_time(self.record.time.0))
    }

    /// The clock when it was made.
    pub fn committed_at(&self) -> SystemTime {
        system_time(self.record.committed_at_micros)
    }

    /// Its label.
    pub fn label(&self) -> Option<&str> {
        self.record.label.as_deref()
    }

    /// The text that its caller attached, as names and values.
    pub fn meta(&self) -> &[(String, String)] {
        &self.record.meta
    }

    /// Whether the write did nothing because its label was in the log. All else then describes the earlier commit.
    pub fn skipped(&self) -> bool {
        self.skipped
    }

    /// The rows of its input.
    pub fn rows(&self) -> u64 {
        self.record.counts.rows
    }

    /// The input rows that a later row of the same write overrode.
    pub fn duplicates(&self) -> u64 {
        self.record.counts.duplicates
    }

    fn if_it_looked(&self, count: u64) -> Option<u64> {
        (!self.record.counts.blind).then_some(count)
    }

    /// The keys that gained a current row. This and the next counts are `None` for a merge-on-read write that did
    /// not look at the stored rows.
    pub fn inserted(&self) -> Option<u64> {
        self.if_it_looked(self.record.counts.inserted)
    }

    /// The keys whose current row changed.
    pub fn updated(&self) -> Option<u64> {
        self.if_it_looked(self.record.counts.updated)
    }

    /// The keys that lost their current row.
    pub fn deleted(&self) -> Option<u64> {
        self.if_it_looked(self.record.counts.deleted)
    }

    /// The input rows that said only what the table knew.
    pub fn unchanged(&self) -> Option<u64> {
        self.if_it_looked(self.record.counts.unchanged)
    }

    /// The rows that were spliced into the history of a sequence table, behind their key's last event.
    pub fn late(&self) -> Option<u64> {
        self.if_it_looked(self.record.counts.late)
    }

    /// Whether any key's current row changed.
    pub fn changed(&self) -> Option<bool> {
        Some(self.inserted()? + self.updated()? + self.deleted()? > 0)
    }
}
