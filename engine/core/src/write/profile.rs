//! Which columns a write's updates change. A dry run compares them all, and any other write a sample.

use arrow_array::{ArrayRef, BinaryArray};

use crate::events::fetch::Fetched;
use crate::kernel::compare::mark_differences;
use crate::kernel::order::Slot;
use crate::read::profile::{EXAMPLES_PER_COLUMN, Profile};
use crate::storage::state::Base;
use crate::values::text::print_value;
use crate::{CellChange, ColumnChanges, Result};

impl Profile {
    /// Each of `updates` is a stored row, and the row of `keys` and `values` that replaces it.
    pub(super) fn of(base: &Base, keys: &BinaryArray, values: &[ArrayRef], updates: &[(Slot, u32)]) -> Result<Self> {
        let (schema, column_indexes) = (&base.schema, base.schema.compared_columns());
        let stored = Fetched::new(base, column_indexes, updates.iter().map(|update| update.0))?;
        let (stored, pairs) =
            (stored.pick(&stored.slots)?, (0..).zip(updates.iter().map(|update| update.1)).collect::<Vec<_>>());
        let mut changed = vec![vec![false; pairs.len()]; column_indexes.len()];
        for ((before, &column_index), changed) in stored.iter().zip(column_indexes).zip(&mut changed) {
            mark_differences(before, &values[column_index], &pairs, changed)?;
        }
        let widths: Vec<usize> =
            (0..pairs.len()).map(|at| changed.iter().filter(|column| column[at]).count()).collect();
        let column = |((before, &column_index), changed): ((&ArrayRef, &usize), &Vec<bool>)| {
            let rows = || (0..pairs.len()).filter(|&at| changed[at]);
            let text = |values: &ArrayRef, row: usize| values.is_valid(row).then(|| print_value(values, row));
            let example = |at: usize| CellChange {
                key: schema.show_key(keys.value(pairs[at].1 as usize)),
                before: text(before, at),
                after: text(&values[column_index], pairs[at].1 as usize),
            };
            ColumnChanges {
                column: schema.name(column_index).to_owned(),
                rows: rows().count() as u64,
                rows_alone: rows().filter(|&at| widths[at] == 1).count() as u64,
                examples: rows().take(EXAMPLES_PER_COLUMN).map(example).collect(),
            }
        };
        Ok(Self {
            updates: pairs.len() as u64,
            columns: stored.iter().zip(column_indexes).zip(&changed).map(column).collect(),
        })
    }
}
