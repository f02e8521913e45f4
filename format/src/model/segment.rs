//! What is known of a segment without opening it.

use bytes::Bytes;

use crate::{FileId, Position, RowsetId, Version};

/// The least and the greatest of some values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds<T> {
    /// The least.
    pub min: T,
    /// The greatest.
    pub max: T,
}

/// What the manifest and the log say of a segment: enough to pass it over without opening it.
#[derive(Debug, Clone, PartialEq)]
pub struct SegmentMeta {
    /// Names its two files.
    pub id: FileId,
    /// The format version of its files.
    pub format: u32,
    /// The [`crate::content_hash`] of its index, which holds the checksums of its Parquet file. Format 1 kept none.
    pub content_hash: Option<u64>,
    /// The rowset that it is part of.
    pub rowset: RowsetId,
    /// Its rows, tombstones included.
    pub rows: u32,
    /// The rows that were written with an end version.
    pub closed_rows: u32,
    /// Whether it was written for speed, and would be smaller if written again.
    pub is_light: bool,
    /// The size of the Parquet file.
    pub data_bytes: u64,
    /// The size of the index.
    pub index_bytes: u64,
    /// About how much memory its rows take once decoded.
    pub memory_bytes: u64,
    /// Its first and last key.
    pub keys: Bounds<Bytes>,
    /// The commits that wrote its rows.
    pub versions: Bounds<Version>,
    /// The positions of its rows.
    pub positions: Bounds<Position>,
    /// The end versions that its rows were written with.
    pub ends: Bounds<Version>,
}

impl SegmentMeta {
    /// Whether every row was closed when it was written, so that the present has no use for it.
    pub fn is_history(&self) -> bool {
        self.closed_rows == self.rows
    }
}
