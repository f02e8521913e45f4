//! Splits a read, for engines that run their own tasks.

use super::snapshot::Snapshot;
use crate::kernel::key_range::KeyRange;
use crate::{Error, Result};

/// A range of keys. The parts that [`Snapshot::split`] gives cover every key once, in any snapshot of the table.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Part(pub(super) KeyRange);

impl Part {
    /// A form in which another process can be given it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let KeyRange { start, end } = &self.0;
        [&(start.len() as u32).to_le_bytes()[..], start, end.as_deref().unwrap_or_default()].concat()
    }

    /// The part that gave `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bounds =
            bytes.split_first_chunk().and_then(|(len, keys)| keys.split_at_checked(u32::from_le_bytes(*len) as usize));
        let (start, end) = bounds.ok_or_else(|| Error::invalid("these bytes are no part of a table"))?;
        Ok(Self(KeyRange { start: start.into(), end: (!end.is_empty()).then(|| end.into()) }))
    }
}

impl Snapshot {
    /// At most `most` parts of about one size, in key order. Each is a group of segments, with the delta rowsets over them.
    pub fn split(&self, most: usize) -> Vec<Part> {
        let rowsets =
            self.state.current.iter().chain(&self.state.history).map(|rowset| &self.state.segments[rowset.clone()]);
        let segments = rowsets.max_by_key(|segments| segments.len()).unwrap_or_default();
        let count = most.clamp(1, segments.len().max(1));
        let mut cuts: Vec<_> =
            (1..count).map(|part| segments[part * segments.len() / count].meta().keys.min.to_vec()).collect();
        cuts.dedup();
        let starts = [Vec::new()].into_iter().chain(cuts.clone());
        starts.zip(cuts.into_iter().map(Some).chain([None])).map(|(start, end)| Part(KeyRange { start, end })).collect()
    }

    /// What reads `part`, and its keys. Whoever splits a read runs the threads.
    pub(super) fn for_part(&self, part: Option<&Part>) -> (Self, KeyRange) {
        let mut reader = self.clone();
        reader.budget.threads = if part.is_some() { 1 } else { reader.budget.threads };
        (reader, part.cloned().unwrap_or_default().0)
    }
}
