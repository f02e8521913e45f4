//! The manifest: a checkpoint of a table, from which its log carries on.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::commits::CommitListMeta;
use crate::definition::Definition;
use crate::envelope::{self, EnvelopeWriter, Magic};
use crate::log::LogId;
use crate::marks::{Marks, MarksEntry};
use crate::segment::SegmentMeta;
use crate::{FileId, Position, Result, Version};

const MAGIC: Magic = *b"LALM";

/// The commits that a rollback declared a mistake: those between `target` and `rollback`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Void {
    /// The version that it went back to.
    pub target: Version,
    /// The rollback's own version.
    pub rollback: Version,
}

/// What has been taken out of a table's past.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    /// Every rollback, oldest first.
    pub voids: Vec<Void>,
    /// Row versions that ended at or before this have expired.
    pub horizon: Option<Position>,
    /// The oldest version that can still be read in full.
    pub oldest_version: Version,
}

/// The rows of a commit too small to deserve a segment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SmallCommit {
    /// Its number.
    pub version: Version,
    /// Its time.
    pub time: Position,
    /// See [`crate::inline`].
    pub rows: Bytes,
}

/// Everything in a manifest but its segments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Random, to tell the table from another that takes its place.
    pub table_id: u64,
    /// The table's columns and settings.
    pub definition: Definition,
    /// The last commit.
    pub version: Version,
    /// Its [`crate::commits::CommitRecord::time`].
    pub time: Position,
    /// What has been rolled back or has expired.
    pub retention: Retention,
    /// The lists of all commits up to `version`, oldest first.
    pub commit_lists: Vec<CommitListMeta>,
    /// The small commits whose rows are in no segment yet, oldest first.
    pub unflushed: Vec<SmallCommit>,
    /// The log that holds what came after.
    pub log: LogId,
    /// No committed file has this id or a higher one.
    pub next_file: FileId,
}

#[derive(Serialize, Deserialize)]
struct Header {
    checkpoint: Checkpoint,
    segments: Vec<(SegmentMeta, Option<MarksEntry>)>,
}

/// Encodes a manifest.
pub fn encode<'a>(
    checkpoint: Checkpoint,
    segments: impl Iterator<Item = (&'a SegmentMeta, &'a Marks)>,
) -> Result<Vec<u8>> {
    let mut out = EnvelopeWriter::new(MAGIC);
    let segments =
        segments.map(|(meta, marks)| Ok((meta.clone(), marks.checkpoint(&mut out)?))).collect::<Result<_>>()?;
    out.finish(&Header { checkpoint, segments })
}

/// Decodes a manifest. Marks are read from `bytes` when they are first needed.
pub fn decode(path: Arc<Path>, bytes: Bytes) -> Result<(Checkpoint, Vec<(SegmentMeta, Marks)>)> {
    let (header, file): (Header, _) = envelope::open(path, MAGIC, bytes)?;
    let file = Arc::new(file);
    let with_marks = |(meta, entry): (SegmentMeta, Option<_>)| {
        let marks = entry.map(|entry| Marks::from_checkpoint(entry, file.clone(), meta.rows));
        (meta, marks.unwrap_or_default())
    };
    Ok((header.checkpoint, header.segments.into_iter().map(with_marks).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpoint_keeps_the_end_of_each_mark() {
        let new = |marks: &[(u32, u64)]| {
            crate::marks::NewMarks::each(FileId(1), marks.iter().map(|&(row, end)| (row, Version(end))).collect())
        };
        let logged = Marks::default().with(new(&[(7, 5)])).with(new(&[(3, 9), (2, 5)]));
        let mut out = EnvelopeWriter::new(MAGIC);
        let entry = logged.checkpoint(&mut out).unwrap().unwrap();
        let (entry, file): (MarksEntry, _) =
            envelope::open(envelope::tests::test_file(), MAGIC, out.finish(&entry).unwrap().into()).unwrap();
        let file = Arc::new(file);
        // A mark past the segment's end would size what is made from the marks.
        assert!(Marks::from_checkpoint(entry.clone(), file.clone(), 7).union().is_err());
        let marks = Marks::from_checkpoint(entry, file, 8).with(new(&[(0, 11)]));

        let closed_by = |version| marks.closed_by(Version(version), 0..8).unwrap().iter().collect::<Vec<_>>();
        assert_eq!([4, 6, 9, 11].map(closed_by), [vec![], vec![2, 7], vec![2, 3, 7], vec![0, 2, 3, 7]]);
        assert_eq!(
            [0, 1, 3, 7].map(|row| marks.end_of(row).unwrap().map(|end| end.0)),
            [Some(11), None, Some(9), Some(5)]
        );
        assert_eq!(marks.count(), 4);
    }
}
