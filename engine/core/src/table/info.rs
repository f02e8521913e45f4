use crate::compaction::policy;
use crate::storage::segment::Segment;
use crate::{Result, Snapshot};

/// How a table is laid out on disk.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Storage {
    /// The rowsets that a read of the present looks at.
    pub rowsets: u64,
    /// Their segments.
    pub segments: u64,
    /// The segments that hold only closed rows.
    pub history_segments: u64,
    /// All stored rows, of every version, tombstones included.
    pub stored_rows: u64,
    /// The closed rows that still lie in current segments, which a scan decodes and drops.
    pub marks: u64,
    /// The size of the segments and their indexes.
    pub bytes: u64,
    /// The part of that in history segments.
    pub history_bytes: u64,
    /// The rows of small commits that are only in the log so far.
    pub unflushed_rows: u64,
    /// The rows that the next compaction would rewrite. 0 if none is due.
    pub pending_rows: u64,
}

impl Snapshot {
    /// The table's layout when the snapshot was taken.
    pub fn storage(&self) -> Result<Storage> {
        let all = &self.state.segments[..];
        let current = self.state.current_segments();
        let sum = |segments: &[Segment], of: fn(&Segment) -> u64| segments.iter().map(of).sum::<u64>();
        let bytes = |segment: &Segment| segment.meta().data_bytes + segment.meta().index_bytes;
        let due = policy::due(&self.state, self.budget).map(|job| job.segments).unwrap_or_default();
        Ok(Storage {
            rowsets: self.state.current.len() as u64,
            segments: current.len() as u64,
            history_segments: (all.len() - current.len()) as u64,
            stored_rows: self.state.stored_rows(),
            unflushed_rows: self.state.unflushed_rows(),
            marks: sum(current, |segment| segment.closed_rows().into()),
            bytes: sum(all, bytes),
            history_bytes: sum(&all[current.len()..], bytes),
            pending_rows: due.iter().map(|&segment_index| u64::from(all[segment_index as usize].meta().rows)).sum(),
        })
    }
}
