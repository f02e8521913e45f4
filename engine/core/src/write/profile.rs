//! Which columns a write's updates change. A dry run compares them all, and any other write a sample.

use arrow_array::{ArrayRef, BinaryArray};

use crate::Result;
use crate::fetch::Fetched;
use crate::kernel::compare::mark_differences;
use crate::kernel::order::Slot;
use crate::storage::state::Base;
use crate::text::print_value;

const EXAMPLES_PER_COLUMN: usize = 3;
/// With fewer updates, one cause for all may well be chance.
const FEWEST_TELLING_UPDATES: u64 = 10;

/// How the updates of a write change one column. See [`Commit::column_changes`](crate::Commit::column_changes).
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ColumnChanges {
    /// Its name.
    pub column: String,
    /// The updates that change it.
    pub rows: u64,
    /// Those of them that change nothing else.
    pub rows_alone: u64,
    /// The first few.
    pub examples: Vec<CellChange>,
}

/// One value that an update changes, in its printed form. `None` is NULL.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CellChange {
    /// The key of its row.
    pub key: String,
    /// The stored value.
    pub before: Option<String>,
    /// The new one.
    pub after: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Profile {
    /// The updates that were compared.
    pub(crate) updates: u64,
    /// One for each column that is compared, once there is any update.
    pub(crate) columns: Vec<ColumnChanges>,
}

impl Profile {
    /// Each of `updates` is a stored row, and the row of `keys` and `values` that replaces it.
    pub(super) fn of(base: &Base, keys: &BinaryArray, values: &[ArrayRef], updates: &[(Slot, u32)]) -> Result<Self> {
        let (schema, places) = (&base.schema, base.schema.compared_places());
        let stored = Fetched::new(base, places, updates.iter().map(|update| update.0))?;
        let (stored, pairs) =
            (stored.pick(&stored.slots)?, (0..).zip(updates.iter().map(|update| update.1)).collect::<Vec<_>>());
        let mut changed = vec![vec![false; pairs.len()]; places.len()];
        for ((before, &place), changed) in stored.iter().zip(places).zip(&mut changed) {
            mark_differences(before, &values[place], &pairs, changed)?;
        }
        let widths: Vec<usize> =
            (0..pairs.len()).map(|at| changed.iter().filter(|column| column[at]).count()).collect();
        let column = |((before, &place), changed): ((&ArrayRef, &usize), &Vec<bool>)| {
            let rows = || (0..pairs.len()).filter(|&at| changed[at]);
            let text = |values: &ArrayRef, row: usize| values.is_valid(row).then(|| print_value(values, row));
            let example = |at: usize| CellChange {
                key: schema.show_key(keys.value(pairs[at].1 as usize)),
                before: text(before, at),
                after: text(&values[place], pairs[at].1 as usize),
            };
            ColumnChanges {
                column: schema.name(place).to_owned(),
                rows: rows().count() as u64,
                rows_alone: rows().filter(|&at| widths[at] == 1).count() as u64,
                examples: rows().take(EXAMPLES_PER_COLUMN).map(example).collect(),
            }
        };
        Ok(Self { updates: pairs.len() as u64, columns: stored.iter().zip(places).zip(&changed).map(column).collect() })
    }

    pub(super) fn add(&mut self, other: Self) {
        self.updates += other.updates;
        self.columns.resize_with(self.columns.len().max(other.columns.len()), Default::default);
        for (own, other) in self.columns.iter_mut().zip(other.columns) {
            (own.column, own.rows, own.rows_alone) =
                (other.column, own.rows + other.rows, own.rows_alone + other.rows_alone);
            own.examples.extend(other.examples.into_iter().take(EXAMPLES_PER_COLUMN - own.examples.len()));
        }
    }

    /// The column that alone causes nine in ten of the updates, if the table has others.
    pub(crate) fn sole_cause(&self) -> Option<&str> {
        let tells = self.updates >= FEWEST_TELLING_UPDATES && self.columns.len() > 1;
        self.columns.iter().find(|own| tells && 10 * own.rows_alone >= 9 * self.updates).map(|own| own.column.as_str())
    }
}
