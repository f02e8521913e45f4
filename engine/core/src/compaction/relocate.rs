//! Moves marks to the segments that replaced their own.

use std::collections::BTreeMap;

use lalian_format::marks::NewMarks;
use lalian_format::{FileId, RowId, Version};

use crate::events::probe::{hashes, probe};
use crate::kernel::order::Slot;
use crate::kernel::select::pick_bytes;
use crate::storage::segment::Segment;
use crate::{Error, Result};

/// Marks, by the segment that they go on.
#[derive(Default)]
pub(crate) struct Relocated(BTreeMap<FileId, Vec<(RowId, Version)>>);

impl Relocated {
    /// Takes `marks` on rows of `source`, and finds those rows in `targets` by key, position and version.
    pub(crate) fn add(
        &mut self,
        source: &Segment,
        mut marks: Vec<(RowId, Version)>,
        targets: &[Segment],
    ) -> Result<()> {
        if targets.iter().any(|target| target.meta().id == source.meta().id) {
            self.0.entry(source.meta().id).or_default().append(&mut marks);
        }
        marks.sort_unstable();
        let (Some(&(first, _)), Some(&(last, _)), index) = (marks.first(), marks.last(), source.index()?) else {
            return Ok(());
        };
        let slots: Vec<_> = marks.iter().map(|(row, _)| Slot { source: 0, row: row - first }).collect();
        let keys = pick_bytes(&[&index.keys(first..last + 1)?], &slots)?;
        let hashes = hashes(&keys);
        let mut moved = 0;
        for target in targets {
            probe(
                target,
                &keys,
                &hashes,
                |_| true,
                |at, rows| {
                    for row in rows {
                        let wanted = index.stamp(marks[at].0)?;
                        let found = target.index()?.stamp(row)?;
                        if (found.version, found.position) == (wanted.version, wanted.position) {
                            self.0.entry(target.meta().id).or_default().push((row, marks[at].1));
                            moved += 1;
                        }
                    }
                    Ok(())
                },
            )?;
        }
        if moved == marks.len() {
            Ok(())
        } else {
            Err(Error::internal("a marked row is not in the segments that replace its own"))
        }
    }

    pub(crate) fn marks(self) -> Vec<NewMarks> {
        self.0.into_iter().map(|(segment, marks)| NewMarks::each(segment, marks)).collect()
    }
}
