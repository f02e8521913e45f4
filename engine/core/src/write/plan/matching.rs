//! Finds what the table holds for the keys of one slice.

use std::cmp::Ordering;

use arrow_array::{Array, BinaryArray};
use arrow_buffer::BooleanBuffer;
use lalian_format::commits::Counts;
use lalian_format::segment::StoredRows;

use super::unchanged::keys_in_doubt;
use super::{Plan, Planner, take_keys};
use crate::Result;
use crate::events::timeline::{Event, Timelines};
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::compare_keys;
use crate::write::chunk::Chunk;
use crate::write::sort::Ordered;

/// For each of some keys, its last event if that is open.
pub(super) type LastEvents = Vec<Option<Event>>;

/// The input of one slice, and what the table holds for it.
pub(super) struct Matched {
    /// By key.
    pub(super) chunk: Chunk,
    /// Where each key's rows start, and last where they all end.
    pub(super) starts: Vec<u32>,
    pub(super) keys: BinaryArray,
    pub(super) lasts: LastEvents,
}

impl Matched {
    /// Only the rows of `kept`, and the keys that still have any.
    pub(super) fn retain(self, kept: BooleanBuffer) -> Result<Self> {
        if kept.count_set_bits() == kept.len() {
            return Ok(self);
        }
        let mut starts = vec![0];
        let mut keys = Vec::new();
        for (bounds, key) in self.starts.windows(2).zip(0..) {
            let rows = (bounds[0]..bounds[1]).filter(|&row| kept.value(row as usize)).count() as u32;
            if rows > 0 {
                starts.push(starts[keys.len()] + rows);
                keys.push(key);
            }
        }
        Ok(Self {
            chunk: self.chunk.filter(kept)?,
            starts,
            lasts: keys.iter().map(|&key| self.lasts[key as usize]).collect(),
            keys: take_keys(&self.keys, keys.into_iter())?,
        })
    }
}

impl Planner {
    /// The last event of each of `keys`. For a sync, also the tombstones of the slice's rows that are not among them.
    pub(super) fn find_last_events(
        &self,
        keys: &BinaryArray,
        slice: &KeyRange,
        plan: &mut Plan,
    ) -> Result<(LastEvents, Option<StoredRows>)> {
        if self.is_blind {
            Ok((vec![None; keys.len()], None))
        } else if self.replaces_all {
            self.match_whole_slice(keys, slice, plan)
        } else {
            Ok((self.present().look_up(&self.base, keys)?, None))
        }
    }

    /// Walks the stored keys and the given ones side by side, since both ascend.
    fn match_whole_slice(
        &self,
        keys: &BinaryArray,
        slice: &KeyRange,
        plan: &mut Plan,
    ) -> Result<(LastEvents, Option<StoredRows>)> {
        let base = &*self.base;
        let present = self.present();
        let timelines = Timelines::of_range(base, &present.segments(base), slice)?;
        let mut lasts = vec![None; keys.len()];
        let mut missing = Vec::new();
        let mut next = 0;
        for (stored, timeline) in timelines.iter().enumerate() {
            let Some(last) = present.last(base, timeline) else { continue };
            plan.current_rows += u64::from(last.is_row());
            let mut order = Ordering::Less;
            while order.is_lt() && next < keys.len() {
                order = compare_keys(keys.value(next), timelines.key(stored));
                next += usize::from(order.is_le());
            }
            if order.is_eq() {
                lasts[next - 1] = Some(*last);
            } else if last.is_row() {
                missing.push((stored, last));
            }
        }
        if missing.is_empty() {
            return Ok((lasts, None));
        }
        plan.counts.deleted += missing.len() as u64;
        plan.closed.extend(missing.iter().map(|(_, last)| last.slot()));
        let keys = timelines.keys(missing.iter().map(|(stored, _)| *stored))?;
        let stamps = missing.iter().map(|(_, last)| self.closing_tombstone(last)).collect();
        Ok((lasts, Some(StoredRows { columns: base.schema.bare_rows(&keys)?, keys, stamps })))
    }

    /// Copies the input out of its runs, in key order. A sync first leaves out the rows that are stored already.
    pub(super) fn gather(
        &self,
        mut input: Ordered,
        mut keys: BinaryArray,
        mut lasts: LastEvents,
        counts: &mut Counts,
    ) -> Result<Matched> {
        if self.replaces_all
            && let Some(kept) = keys_in_doubt(&self.base, &input, &lasts)?
        {
            // Only a key with a single row can be left out, so each is one row.
            counts.unchanged = (lasts.len() - kept.len()) as u64;
            counts.rows = counts.unchanged;
            input = input.only(&kept);
            lasts = kept.iter().map(|&key| lasts[key as usize]).collect();
            keys = take_keys(&keys, kept.into_iter())?;
        }
        let (chunk, starts) = input.gather(&self.base.schema)?;
        debug_assert_eq!(starts.len(), keys.len() + 1);
        Ok(Matched { chunk, starts, keys, lasts })
    }
}
