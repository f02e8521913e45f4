//! Which columns a write's updates change. A dry run compares them all, and any other write a sample.

use arrow_array::{ArrayRef, BinaryArray};
use arrow_schema::DataType;

use crate::events::fetch::gather;
use crate::kernel::compare::mark_differences;
use crate::kernel::order::Slot;
use crate::read::profile::{EXAMPLES_PER_COLUMN, Profile};
use crate::storage::state::Base;
use crate::values::text::print_value;
use crate::{CellChange, ColumnChanges, Result};

impl Profile {
    /// Each of `updates` is a stored row, and the row of `keys` and `values` that replaces it.
    pub(super) fn of(base: &Base, keys: &BinaryArray, values: &[ArrayRef], updates: &[(Slot, u32)]) -> Result<Self> {
        let schema = &base.schema;
        let stored = gather(base, schema.compared_columns(), updates.iter().map(|&(stored, _)| stored))?;
        let pairs: Vec<(u32, u32)> = (0..).zip(updates.iter().map(|&(_, row)| row)).collect();
        let mut changed_by_column = Vec::new();
        let mut columns_changed = vec![0; pairs.len()];
        for (before, &column) in stored.iter().zip(schema.compared_columns()) {
            let mut changed = vec![false; pairs.len()];
            mark_differences(before, &values[column], &pairs, &mut changed)?;
            for (count, &changed) in columns_changed.iter_mut().zip(&changed) {
                *count += usize::from(changed);
            }
            changed_by_column.push(changed);
        }

        let mut profile = Self { updates: pairs.len() as u64, ..Self::default() };
        let text = |values: &ArrayRef, row: usize| values.is_valid(row).then(|| print_value(values, row));
        for ((before, &column), changed) in stored.iter().zip(schema.compared_columns()).zip(changed_by_column) {
            let changes = || (0..pairs.len()).filter(|&at| changed[at]);
            let example = |at: usize| CellChange {
                key: schema.show_key(keys.value(pairs[at].1 as usize)),
                before: text(before, at),
                after: text(&values[column], pairs[at].1 as usize),
            };
            profile.columns.push(ColumnChanges {
                column: schema.name(column).to_owned(),
                rows: changes().count() as u64,
                rows_alone: changes().filter(|&at| columns_changed[at] == 1).count() as u64,
                examples: changes().take(EXAMPLES_PER_COLUMN).map(example).collect(),
            });
            let new_rows: Vec<u32> = changes().map(|at| pairs[at].1).collect();
            if !looks_like_load_stamp(schema.name(column), &values[column], &new_rows)? {
                profile.carry_data.insert(schema.name(column).to_owned());
            }
        }
        Ok(profile)
    }
}

/// Whether the new values at `rows` say only when or by which run they were loaded.
///
/// Ignoring a column that carries data would lose its changes, so two of three signs are needed: it holds times, all
/// the rows have one value, and its name speaks of loading.
fn looks_like_load_stamp(name: &str, values: &ArrayRef, rows: &[u32]) -> Result<bool> {
    const WORDS: [&str; 12] =
        ["load", "etl", "batch", "extract", "export", "sync", "ingest", "snapshot", "dump", "fetch", "scrape", "run"];
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphabetic());
    let speaks_of_loading = words.any(|word| {
        WORDS
            .iter()
            .filter_map(|known| word.strip_prefix(known))
            .any(|rest| ["", "d", "ed", "ion", "id", "time", "date"].contains(&rest))
    });
    let pairs: Vec<(u32, u32)> = rows.iter().map(|&row| (rows[0], row)).collect();
    let mut differs = vec![false; pairs.len()];
    mark_differences(values, values, &pairs, &mut differs)?;
    let has_one_value = !differs.contains(&true) && rows.iter().all(|&row| values.is_valid(row as usize));
    // A date that all rows share, such as the end of a price list, is often data.
    let holds_times = matches!(values.data_type(), DataType::Timestamp(..));
    Ok(rows.is_empty() || [speaks_of_loading, has_one_value, holds_times].iter().filter(|&&sign| sign).count() >= 2)
}
