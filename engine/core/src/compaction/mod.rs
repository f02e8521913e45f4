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
pub(crate) mod flush;
mod groups;
pub(crate) mod policy;
mod relocate;
pub(crate) mod rewrite;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lalian_format::FileId;
use lalian_format::log::Record;
use lalian_format::segment::{Layout, SegmentMeta};

use self::policy::Job;
use self::relocate::Relocated;
use self::rewrite::{Ends, Rewrite};
use crate::Result;
use crate::events::timeline::{RowSet, segments_where};
use crate::storage::directory::Drafts;
use crate::storage::segment::Segment;
use crate::storage::shared::Shared;
use crate::storage::state::{Base, State};
use crate::storage::writer::Turn;

/// Runs the job that `pick` finds, if any, and returns whether there was one. `stop` abandons it.
pub(crate) fn compact_once(shared: &Shared, pick: impl Fn(&Base) -> Option<Job>, stop: &AtomicBool) -> Result<bool> {
    let _alone = shared.compacting.lock();
    let mut holds_off_writers = false;
    loop {
        let turn = shared.lock()?;
        let (base, Some(job)) = (turn.state().base.clone(), pick(turn.state())) else { return Ok(false) };
        let inputs: Vec<&Segment> =
            job.segments.iter().map(|&segment_index| &base.segments[segment_index as usize]).collect();
        inputs.iter().try_for_each(|segment| segment.pin())?;
        let (turn, drafts) = (holds_off_writers.then_some(turn), Drafts::new(&shared.directory));
        let rewrite = Rewrite {
            base: base.clone(),
            segments: job.segments,
            ends: Ends::of(&base),
            layout: Some(Layout::Dense),
            freed: RowSet::default(),
        };
        let Some(added) = rewrite.run(shared, &drafts, stop)? else { return Ok(false) };
        if swap(&mut turn.map_or_else(|| shared.lock(), Ok)?, &inputs, added, &drafts)? {
            return Ok(true);
        }
        // A commit replaced an input. Under copy-on-write one might do so every time, so now they wait.
        holds_off_writers = true;
    }
}

/// Replaces `inputs` by `added`, with the marks that they have gained meanwhile, unless one of them is gone.
fn swap(turn: &mut Turn, inputs: &[&Segment], added: Vec<SegmentMeta>, drafts: &Drafts) -> Result<bool> {
    let now: HashMap<FileId, &Segment> =
        turn.state().segments.iter().map(|segment| (segment.meta().id, segment)).collect();
    let current = added.iter().filter(|meta| !meta.is_history());
    let outputs: Vec<Segment> = current.map(|meta| Segment::new(&turn.shared.directory, meta.clone())).collect();
    let mut carried = Relocated::default();
    for before in inputs {
        let (Some(after), mut new_marks) = (now.get(&before.meta().id), Vec::new()) else { return Ok(false) };
        if after.marks.count() > before.marks.count() {
            let is_new = |end| end > before.marks.last_end();
            after
                .marks
                .for_each(0..after.meta().rows, |row, end| new_marks.extend(is_new(end).then_some((row, end))))?;
            carried.add(before, new_marks, &outputs)?;
        }
    }
    let removed = inputs.iter().map(|segment| segment.meta().id).collect();
    turn.commit(Record { removed, added, marks: carried.marks(), ..Record::default() }, drafts).map(|()| true)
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
    let added = Rewrite { base, segments, ends: Ends::Known, layout: None, freed: RowSet::default() }
        .run_to_end(shared, drafts)?;
    Ok(Record { removed: marked, added, marks: Vec::new(), ..record })
}

/// Every row of `base` again, with its end worked out anew for the mode of `base`.
pub(crate) fn rewrite_for_mode(shared: &Shared, base: Arc<Base>, drafts: &Arc<Drafts>) -> Result<Vec<SegmentMeta>> {
    let segments = segments_where(&base, |_| true);
    Rewrite { base, segments, ends: Ends::Anew, layout: Some(Layout::Dense), freed: RowSet::default() }
        .run_to_end(shared, drafts)
}
