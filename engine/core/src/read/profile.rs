//! The part of a write's report that says which columns its updates changed.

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
}

impl Profile {
    pub(crate) fn add(&mut self, other: Self) {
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
