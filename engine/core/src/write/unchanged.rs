//! Finds the rows of a snapshot that the table holds already. Those are most of them, so they are compared where they
//! lie in their runs, and never copied.

use super::sort::Ordered;
use crate::Result;
use crate::events::fetch::Fetched;
use crate::events::timeline::Event;
use crate::kernel::compare::rows_differ;
use crate::kernel::order::Slot;
use crate::storage::state::Base;

const NO_KEY: u32 = u32::MAX;

/// The numbers of the keys of `input` that may have changed, given the last event of each. `None` is all of them.
pub(super) fn keys_in_doubt(base: &Base, input: &Ordered, lasts: &[Option<Event>]) -> Result<Option<Vec<u32>>> {
    // By the row of each piece, so that the comparison reads each from start to end.
    let mut pieces: Vec<Vec<u32>> = input.pieces.iter().map(|piece| vec![NO_KEY; piece.len()]).collect();
    let mut stored = Vec::with_capacity(lasts.len());
    for ((rows, last), key) in input.by_key().zip(lasts).zip(0u32..) {
        if let ([row], Some(last)) = (rows, last.as_ref().filter(|last| last.is_row())) {
            pieces[row.source as usize][row.row as usize] = stored.len() as u32;
            stored.push((key, last.slot()));
        }
    }
    if stored.is_empty() {
        return Ok(None);
    }
    let fetched = Fetched::new(base, base.schema.compared_columns(), stored.iter().map(|(_, slot)| *slot))?;
    let (mut given, mut held, mut keys) =
        (Vec::with_capacity(stored.len()), Vec::with_capacity(stored.len()), Vec::with_capacity(stored.len()));
    for ((piece, stored_indexes), source) in input.pieces.iter().zip(pieces).zip(0..) {
        let (flags, position) = (piece.deletes(), piece.positions());
        // In a sequence table a row at a later position is an event, whatever it holds.
        let is_later = |row: usize, key: u32| {
            position
                .as_ref()
                .is_some_and(|position| lasts[key as usize].is_some_and(|last| position(row) > last.stamp.position))
        };
        for (row, stored_index) in stored_indexes
            .into_iter()
            .enumerate()
            .filter(|&(row, stored_index)| stored_index != NO_KEY && flags[row] == 0)
        {
            let key = stored[stored_index as usize].0;
            if !is_later(row, key) {
                given.push(Slot { source, row: row as u32 });
                held.push(fetched.slots[stored_index as usize]);
                keys.push(key);
            }
        }
    }
    let columns: Vec<_> = input.pieces.iter().map(|piece| piece.compared(&base.schema)).collect();
    let (differs, mut is_in_doubt) =
        (rows_differ([&columns, &fetched.sources], [&given, &held])?, vec![true; lasts.len()]);
    keys.into_iter().zip(differs).for_each(|(key, differs)| is_in_doubt[key as usize] = differs);
    Ok(Some((0..lasts.len() as u32).filter(|&key| is_in_doubt[key as usize]).collect()))
}
