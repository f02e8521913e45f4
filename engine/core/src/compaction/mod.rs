//! Compaction: fewer rowsets, and closed rows out of the present's way. It never changes an answer, and frees no row.
//!
//! Take a base of keys 1 to 3, and a delta in which commit 2 replaced key 2:
//!
//! ```text
//! base    1a  2a (marked, end 2)  3a          current   1a  2b  3a
//! delta       2b                       =>     history   2a (end 2)
//! ```
//!
//! Writes go on meanwhile. If commit 3 marks `3a` in the old base, the swap finds that row in the new current segment,
//! by its key, position and version, and marks it there with the same end.

pub(crate) mod background;
mod groups;
pub(crate) mod policy;
pub(crate) mod rewrite;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lalian_format::log::Record;
use lalian_format::marks::NewMarks;
use lalian_format::segment::{Layout, SegmentMeta};
use lalian_format::{FileId, RowId, Version};
use roaring::RoaringBitmap;

use self::policy::Job;
use self::rewrite::{Ends, Rewrite};
use crate::storage::directory::Drafts;
use crate::storage::segment::Segment;
use crate::storage::shared::Shared;
use crate::storage::state::{Base, State};
use crate::timeline::segments_where;
use crate::{Error, Result};

/// Runs the job that `pick` finds, if any, and returns whether there was one. `stop` abandons it.
pub(crate) fn compact_once(shared: &Shared, pick: impl Fn(&Base) -> Option<Job>, stop: &AtomicBool) -> Result<bool> {
    let _alone = shared.compacting.lock();
    let (base, job) = {
        let turn = shared.lock()?;
        let Some(job) = pick(turn.state()) else { return Ok(false) };
        // From here on a copy-on-write commit may remove them.
        job.segments.iter().try_for_each(|&place| turn.state().segments[place as usize].pin())?;
        (turn.state().base.clone(), job)
    };
    let drafts = Drafts::new(&shared.directory);
    let rewrite = Rewrite {
        base: base.clone(),
        segments: job.segments.clone(),
        ends: Ends::of(&base),
        layout: job.layout,
        keep: None,
    };
    let Some(added) = rewrite.run(shared, &drafts, stop)? else { return Ok(false) };

    let mut turn = shared.lock()?;
    let inputs: Vec<&Segment> = job.segments.iter().map(|&place| &base.segments[place as usize]).collect();
    let removed: HashSet<FileId> = inputs.iter().map(|segment| segment.meta().id).collect();
    let now: BTreeMap<FileId, &Segment> =
        turn.state().segments.iter().map(|s| (s.meta().id, s)).filter(|(id, _)| removed.contains(id)).collect();
    // If a commit replaced an input meanwhile, it did this work itself.
    if now.len() == inputs.len() {
        let outputs: Vec<Segment> = added
            .iter()
            .filter(|meta| !meta.is_history())
            .map(|meta| Segment::new(&shared.directory, meta.clone()))
            .collect();
        let mut carried = Relocated::default();
        for before in inputs.into_iter().filter(|before| now[&before.meta().id].marks.count() > before.marks.count()) {
            let (after, mut new_marks) = (now[&before.meta().id], Vec::new());
            after.marks.for_each(0..after.meta().rows, |row, end| {
                new_marks.extend((end > before.marks.last_end()).then_some((row, end)))
            })?;
            new_marks.into_iter().try_for_each(|(row, end)| carried.add(before, row, end, &outputs))?;
        }
        let record =
            Record { removed: now.keys().copied().collect(), added, marks: carried.marks(), ..Record::default() };
        turn.commit(record, &drafts)?;
    }
    Ok(true)
}

/// Marks on rows that have moved, by their new segment and their end.
#[derive(Default)]
pub(crate) struct Relocated(BTreeMap<(FileId, Version), RoaringBitmap>);

impl Relocated {
    /// Marks the row of `targets` that is `row` of `source`.
    pub(crate) fn add(&mut self, source: &Segment, row: RowId, end: Version, targets: &[Segment]) -> Result<()> {
        let (keys, stamp) = (source.index()?.keys(row..row + 1)?, source.index()?.stamp(row)?);
        let key = keys.value(0);
        for target in
            targets.iter().filter(|target| (&*target.meta().keys.min..=&*target.meta().keys.max).contains(&key))
        {
            for moved in target.index()?.finder()?.rows_of(key)? {
                let found = target.index()?.stamp(moved)?;
                if (found.version, found.position) == (stamp.version, stamp.position) {
                    self.0.entry((target.meta().id, end)).or_default().insert(moved);
                    return Ok(());
                }
            }
        }
        Err(Error::internal("a marked row is not in the segments that replace its own"))
    }

    pub(crate) fn marks(self) -> Vec<NewMarks> {
        self.0
            .into_iter()
            .map(|((segment, version), rows)| NewMarks { segment, version, rows: Arc::new(rows) })
            .collect()
    }
}

/// Copy-on-write: turns a commit that marks and appends into one that replaces the segments it marked.
pub(crate) fn rewrite_marked(shared: &Shared, state: &State, record: Record, drafts: &Arc<Drafts>) -> Result<Record> {
    if record.marks.is_empty() && record.added.iter().all(|meta| meta.closed_rows == 0 || meta.is_history()) {
        return Ok(record);
    }
    let marked: Vec<FileId> = record.marks.iter().map(|marks| marks.segment).collect();
    let replaced: HashSet<FileId> = marked.iter().copied().chain(record.added.iter().map(|meta| meta.id)).collect();
    let mut marked_state = state.clone();
    marked_state.apply(&shared.directory, Record { commit: None, ..record.clone() })?;
    let base = marked_state.base;
    let segments = segments_where(&base, |segment| replaced.contains(&segment.meta().id));
    let added = Rewrite { base, segments, ends: Ends::Known, layout: None, keep: None }.run_to_end(shared, drafts)?;
    Ok(Record { removed: marked, added, marks: Vec::new(), ..record })
}

/// Every row of `base` again, with its end worked out anew for the mode of `base`.
pub(crate) fn rewrite_for_mode(shared: &Shared, base: Arc<Base>, drafts: &Arc<Drafts>) -> Result<Vec<SegmentMeta>> {
    let segments = segments_where(&base, |_| true);
    Rewrite { base, segments, ends: Ends::Anew, layout: Some(Layout::Dense), keep: None }.run_to_end(shared, drafts)
}
