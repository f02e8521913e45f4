//! The part of a write's report that says which columns its updates changed.

use std::collections::HashSet;

pub(crate) const EXAMPLES_PER_COLUMN: usize = 3;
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
    /// The columns whose new values are more than a stamp of the load.
    pub(crate) carry_data: HashSet<String>,
}

impl Profile {
    pub(crate) fn add(&mut self, other: Self) {
        self.updates += other.updates;
        self.carry_data.extend(other.carry_data);
        self.columns.resize_with(self.columns.len().max(other.columns.len()), Default::default);
        for (own, other) in self.columns.iter_mut().zip(other.columns) {
            own.column = other.column;
            own.rows += other.rows;
            own.rows_alone += other.rows_alone;
            own.examples.extend(other.examples.into_iter().take(EXAMPLES_PER_COLUMN - own.examples.len()));
        }
    }

    /// The column that alone causes nine in ten of the updates, if it looks like a stamp of the load.
    pub(crate) fn sole_cause(&self) -> Option<&str> {
        if self.updates < FEWEST_TELLING_UPDATES || self.columns.len() == 1 {
            return None;
        }
        let cause = self.columns.iter().find(|changes| 10 * changes.rows_alone >= 9 * self.updates)?;
        if self.carry_data.contains(&cause.column) { None } else { Some(&cause.column) }
    }
}
