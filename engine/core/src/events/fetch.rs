//! Fetches the values of events from their segments, and compares them.

use std::ops::Range;

use arrow_array::{ArrayRef, new_empty_array};

use crate::Result;
use crate::events::timeline::Event;
use crate::kernel::compare::rows_differ;
use crate::kernel::order::Slot;
use crate::kernel::select;
use crate::runtime::budget::Size;
use crate::storage::segment::Segment;
use crate::storage::state::Base;

/// Some columns of some stored rows, as the segments gave them.
pub(crate) struct Fetched {
    /// The columns from each segment that was read. There is at least one.
    pub(crate) sources: Vec<Vec<ArrayRef>>,
    /// Where each row is, in the order that they were asked for.
    pub(crate) slots: Vec<Slot>,
}

impl Fetched {
    /// `rows` name an index into [`Base::segments`] and a row there, in any order, and may repeat.
    pub(crate) fn new(base: &Base, column_indexes: &[usize], rows: impl Iterator<Item = Slot>) -> Result<Self> {
        let mut wanted: Vec<Vec<(u32, u32)>> = Vec::new();
        let mut source_of = vec![u32::MAX; base.segments.len()];
        let mut segments = Vec::new();
        let mut count = 0;
        for slot in rows {
            let source = &mut source_of[slot.source as usize];
            if *source == u32::MAX {
                *source = segments.len() as u32;
                segments.push(&base.segments[slot.source as usize]);
                wanted.push(Vec::new());
            }
            wanted[*source as usize].push((slot.row, count));
            count += 1;
        }
        let mut sources = Vec::new();
        let mut slots = vec![Slot::default(); count as usize];
        for (segment, mut wanted) in segments.into_iter().zip(wanted) {
            wanted.sort_unstable();
            let (columns, offsets) =
                segment.fetch(&base.schema, column_indexes, &wanted.iter().map(|w| w.0).collect::<Vec<_>>())?;
            for ((_, asked), row) in wanted.into_iter().zip(offsets) {
                slots[asked as usize] = Slot { source: sources.len() as u32, row };
            }
            sources.push(columns);
        }
        if sources.is_empty() {
            sources.push(
                column_indexes
                    .iter()
                    .map(|&column_index| new_empty_array(base.schema.data_type(column_index)))
                    .collect(),
            );
        }
        Ok(Self { sources, slots })
    }

    pub(crate) fn pick(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        select::pick(&self.sources.iter().map(Vec::as_slice).collect::<Vec<_>>(), slots)
    }

    /// For each fetched row, whether it differs from its row of `others`, which have the same columns.
    pub(crate) fn differs_from(&self, others: &[Vec<ArrayRef>], other_rows: &[Slot]) -> Result<Vec<bool>> {
        rows_differ([&self.sources, others], [&self.slots, other_rows])
    }
}

/// The columns `column_indexes` of `rows`, in their order.
pub(crate) fn gather(base: &Base, column_indexes: &[usize], rows: impl Iterator<Item = Slot>) -> Result<Vec<ArrayRef>> {
    let fetched = Fetched::new(base, column_indexes, rows)?;
    fetched.pick(&fetched.slots)
}

/// Cuts `events` into runs whose values can be fetched at once. A slice of ordinary size stays whole.
pub(crate) fn cut_by_size<'a>(base: &Base, events: impl Iterator<Item = &'a Event>, slice: Size) -> Vec<Range<usize>> {
    // Slices are cut from samples, and may be somewhat over their size.
    let most_bytes = 2 * slice.bytes;
    let row_bytes: Vec<usize> = base.segments.iter().map(Segment::row_bytes).collect();
    let mut runs = Vec::new();
    let mut run = 0..0;
    let mut bytes = 0;
    for event in events {
        let more = row_bytes[event.segment as usize];
        if bytes + more > most_bytes && !run.is_empty() {
            runs.push(run.clone());
            run.start = run.end;
            bytes = 0;
        }
        run.end += 1;
        bytes += more;
    }
    runs.push(run);
    runs
}

/// The event's fingerprint, unless a change of columns has outdated it.
#[inline]
pub(crate) fn fingerprint(base: &Base, event: &Event) -> Result<Option<u16>> {
    let epoch = base.segments[event.segment as usize].index()?.fingerprint_epoch();
    Ok((epoch == base.schema.definition().fingerprint_epoch).then_some(event.stamp.fingerprint))
}

/// Whether the events of each pair, which share a key, are identical. Values are read only where nothing else tells.
pub(crate) fn identical<'a>(base: &Base, pairs: impl Iterator<Item = (&'a Event, &'a Event)>) -> Result<Vec<bool>> {
    let mut verdicts = Vec::new();
    let mut undecided = Vec::new();
    for (a, b) in pairs {
        let proven_different = a.is_row() != b.is_row()
            || (a.is_row() && fingerprint(base, a)?.zip(fingerprint(base, b)?).is_some_and(|(a, b)| a != b));
        if a.is_row() && !proven_different && a.slot() != b.slot() {
            undecided.push((verdicts.len(), a.slot(), b.slot()));
        }
        verdicts.push(!proven_different);
    }
    if !undecided.is_empty() {
        let rows = undecided.iter().map(|pair| pair.1).chain(undecided.iter().map(|pair| pair.2));
        let mut fetched = Fetched::new(base, base.schema.compared_columns(), rows)?;
        let seconds = fetched.slots.split_off(undecided.len());
        let differs = fetched.differs_from(&fetched.sources, &seconds)?;
        for (pair, differs) in undecided.iter().zip(differs) {
            verdicts[pair.0] = !differs;
        }
    }
    Ok(verdicts)
}
