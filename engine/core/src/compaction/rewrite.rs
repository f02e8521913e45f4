//! Merges segments into new ones, slice by slice: open rows to a current rowset, closed rows to history.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lalian_format::segment::{Layout, SegmentMeta, StoredRows};
use lalian_format::{Version, fingerprint};

use super::groups::{Groups, lifetime};
use super::policy::history_group_rows;
use crate::events::fetch::Fetched;
use crate::events::slices::Slicer;
use crate::events::timeline::{Event, RowSet, Timelines, close};
use crate::kernel::key_range::KeyRange;
use crate::runtime::budget::Size;
use crate::runtime::pipeline;
use crate::storage::directory::Drafts;
use crate::storage::shared::Shared;
use crate::storage::sink::Sink;
use crate::storage::state::Base;
use crate::{Error, Result};

const MOST_HISTORY_GROUPS: u64 = 48;
const SAMPLED_SLICES: usize = 3;
const SAMPLED_ROWS_PER_SLICE: usize = 2048;

/// Where a rewrite gets each row's end version.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ends {
    /// From the marks.
    Known,
    /// Lowered by what the rewritten rows say of one another.
    Refined,
    /// From the timelines alone, which must be whole.
    Anew,
}

impl Ends {
    pub(crate) fn of(base: &Base) -> Self {
        if base.schema.rules().closes_on_write { Self::Known } else { Self::Refined }
    }
}

pub(crate) struct Rewrite {
    pub(crate) base: Arc<Base>,
    pub(crate) segments: Vec<u32>,
    pub(crate) ends: Ends,
    /// Of the current rowset. `None` leaves it to the size.
    pub(crate) layout: Option<Layout>,
    /// The rows to leave out. Only expiry and purging free any.
    pub(crate) freed: RowSet,
}

impl Rewrite {
    pub(crate) fn run_to_end(self, shared: &Shared, drafts: &Arc<Drafts>) -> Result<Vec<SegmentMeta>> {
        self.run(shared, drafts, &AtomicBool::new(false)).map(Option::unwrap_or_default)
    }

    /// The new segments, or `None` if `stop` was set first.
    pub(crate) fn run(
        self,
        shared: &Shared,
        drafts: &Arc<Drafts>,
        stop: &AtomicBool,
    ) -> Result<Option<Vec<SegmentMeta>>> {
        let (budget, inputs) =
            (shared.budget, || self.segments.iter().map(|&segment_index| &self.base.segments[segment_index as usize]));
        let rows_in: u64 = inputs().map(|segment| u64::from(segment.meta().rows)).sum();
        let mut slicer = Slicer::new(KeyRange::default(), budget.slice);
        slicer.add_segments(inputs())?;
        let slices = slicer.cut(1);
        let groups = self.history_groups(&slices, rows_in, history_group_rows(&self.base, budget))?;

        let mut sink = Sink::new(shared, &self.base.schema, drafts);
        sink.add_rowset(budget.segment, self.layout);
        let group_bytes = budget.segment.bytes.min(budget.memory_bytes / 3 / groups.len()).max(1);
        (0..groups.len())
            .for_each(|_| sink.add_rowset(Size { bytes: group_bytes, ..budget.segment }, Some(Layout::Dense)));
        let mut rows_dropped = 0;
        for slice in pipeline::map(shared.options.tracked("compacting", slices), budget.threads, move |slice| {
            self.rewrite(&slice, &groups)
        }) {
            if stop.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let (rowsets, dropped) = slice?;
            rows_dropped += dropped;
            rowsets.into_iter().try_for_each(|(rowset, rows)| sink.push(rowset, rows))?;
        }
        let added = sink.finish()?;
        let rows_out: u64 = added.iter().map(|meta| u64::from(meta.rows)).sum();
        if rows_out + rows_dropped != rows_in {
            return Err(Error::internal(format_args!("a compaction read {rows_in} rows and wrote {rows_out}")));
        }
        Ok(Some(added))
    }

    fn timelines(&self, slice: &KeyRange) -> Result<Timelines> {
        let (base, mut timelines) = (&*self.base, Timelines::of_range(&self.base, &self.segments, slice)?);
        let rules = base.schema.rules();
        if self.ends != Ends::Known {
            timelines.for_each_mut(|timeline| {
                if self.ends == Ends::Anew {
                    for Event { stamp, .. } in timeline.iter_mut() {
                        stamp.end = rules.end_at_birth(stamp.version, stamp.tombstone);
                    }
                }
                close(base, timeline);
            });
        }
        Ok(timelines)
    }

    fn history_groups(&self, slices: &[KeyRange], rows_in: u64, group_rows: u64) -> Result<Groups> {
        if rows_in < 2 * group_rows {
            return Ok(Groups::default());
        }
        let (mut sample, mut rows_seen, mut closed_seen) = (Vec::new(), 0, 0);
        let stride = slices.len().div_ceil(SAMPLED_SLICES);
        for slice in slices.iter().skip(stride / 2).step_by(stride) {
            let timelines = self.timelines(slice)?;
            let stamps = || timelines.iter().flatten().map(|event| &event.stamp);
            let closed: Vec<_> = stamps().filter(|stamp| stamp.end != Version::OPEN).map(lifetime).collect();
            (rows_seen, closed_seen) = (rows_seen + stamps().count() as u64, closed_seen + closed.len() as u64);
            // An odd stride does not fall into step with keys that each have the same number of rows.
            sample.extend(closed.iter().step_by((closed.len() / SAMPLED_ROWS_PER_SLICE) | 1));
        }
        let closed_rows = (rows_in as f64 * closed_seen as f64 / rows_seen.max(1) as f64) as u64;
        Ok(Groups::fit(sample, (closed_rows / group_rows).min(MOST_HISTORY_GROUPS) as usize))
    }

    /// The rows of one slice for each rowset of the sink, and how many were dropped.
    fn rewrite(&self, slice: &KeyRange, groups: &Groups) -> Result<(Vec<(usize, StoredRows)>, u64)> {
        let (base, timelines) = (&*self.base, self.timelines(slice)?);
        let mut events: Vec<(usize, &Event)> =
            timelines.iter().enumerate().flat_map(|(key, t)| t.iter().map(move |e| (key, e))).collect();
        let rows_in = events.len();
        events.retain(|(_, event)| !self.freed.contains(event.slot()));
        let fetched = Fetched::new(base, &base.schema.all_columns(), events.iter().map(|(_, event)| event.slot()))?;
        let mut members = vec![Vec::new(); 1 + groups.len()];
        for (at, (_, Event { stamp, .. })) in events.iter().enumerate() {
            members[if stamp.end == Version::OPEN { 0 } else { 1 + groups.group_of(lifetime(stamp)) }].push(at);
        }
        let mut fingerprints_hold = true;
        for segment in self.segments.iter().map(|&segment_index| &base.segments[segment_index as usize]) {
            fingerprints_hold &= segment.index()?.fingerprint_epoch() == base.schema.definition().fingerprint_epoch;
        }
        let mut rowsets = Vec::new();
        for (rowset, members) in members.iter().enumerate().filter(|(_, members)| !members.is_empty()) {
            let columns = fetched.pick(&members.iter().map(|&at| fetched.slots[at]).collect::<Vec<_>>())?;
            let mut stamps: Vec<_> = members.iter().map(|&at| events[at].1.stamp).collect();
            if !fingerprints_hold {
                let fresh = fingerprint::of_rows(base.schema.definition(), &columns);
                stamps.iter_mut().zip(fresh).for_each(|(stamp, fingerprint)| stamp.fingerprint = fingerprint);
            }
            rowsets.push((
                rowset,
                StoredRows { columns, keys: timelines.keys(members.iter().map(|&at| events[at].0))?, stamps },
            ));
        }
        Ok((rowsets, (rows_in - events.len()) as u64))
    }
}
