//! Completes the rows of a partial upsert from the rows in force.

use arrow_array::{ArrayRef, new_null_array};

use crate::Result;
use crate::events::fetch::Fetched;
use crate::events::timeline::Event;
use crate::kernel::order::Slot;
use crate::kernel::select;
use crate::storage::state::Base;
use crate::write::chunk::Chunk;

/// What is in force where an input row applies.
#[derive(Debug, Clone, Copy)]
pub(super) enum InForce {
    Nothing,
    /// The row before it in the input, once that is filled itself.
    PreviousRow,
    Stored(Event),
}

pub(super) fn fill(base: &Base, chunk: &mut Chunk, in_force: &[InForce]) -> Result<()> {
    // Each value comes from one of these sources. The stored ones are numbered on from `STORED`.
    const INPUT: u32 = 0;
    const NULL: u32 = 1;
    const STORED: u32 = 2;
    let width = base.schema.width();
    let has_gaps = |column_index: &usize| chunk.unsent(width, *column_index).is_some_and(|rows| rows.true_count() > 0);
    let column_indexes: Vec<usize> = (0..width).filter(has_gaps).collect();
    let stored =
        in_force.iter().filter_map(|row| if let InForce::Stored(event) = row { Some(event.slot()) } else { None });
    let fetched = Fetched::new(base, &column_indexes, stored)?;
    for (at, &column_index) in column_indexes.iter().enumerate() {
        let mut slots = Vec::<Slot>::with_capacity(chunk.len());
        let mut stored = fetched.slots.iter();
        let unsent = chunk.unsent(width, column_index);
        for (row, in_force) in in_force.iter().enumerate() {
            let kept = match in_force {
                InForce::Nothing => None,
                InForce::PreviousRow => slots.last().copied(),
                InForce::Stored(_) => stored.next().map(|slot| Slot { source: STORED + slot.source, row: slot.row }),
            };
            slots.push(if unsent.is_some_and(|unsent| unsent.value(row)) {
                kept.unwrap_or(Slot { source: NULL, row: 0 })
            } else {
                Slot { source: INPUT, row: row as u32 }
            });
        }
        let null = new_null_array(base.schema.data_type(column_index), 1);
        let arrays = [&chunk.values(width)[column_index], &null]
            .into_iter()
            .chain(fetched.sources.iter().map(|columns| &columns[at]));
        let sources: Vec<&[ArrayRef]> = arrays.map(std::slice::from_ref).collect();
        chunk.values_mut(width)[column_index] = select::pick(&sources, &slots)?.remove(0);
    }
    Ok(())
}
