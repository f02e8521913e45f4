//! A range of encoded keys.

use arrow_array::{Array, BinaryArray};

use super::order::rows_below;

/// Encoded keys from `start` up to but not including `end`. The default is all of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct KeyRange {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
}

impl KeyRange {
    pub(crate) fn with_prefix(prefix: &[u8]) -> Self {
        let last = prefix.iter().rposition(|&byte| byte < u8::MAX);
        Self { start: prefix.to_vec(), end: last.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat()) }
    }

    pub(crate) fn intersect(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.into_iter().chain(other.end).min() }
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        key >= &*self.start && self.end.as_deref().is_none_or(|end| key < end)
    }

    pub(crate) fn rows_of(&self, sorted: &BinaryArray) -> std::ops::Range<usize> {
        let start = rows_below(sorted, &self.start);
        start..self.end.as_deref().map_or(sorted.len(), |end| rows_below(sorted, end)).max(start)
    }
}
