//! How much memory and how many threads each step may use.

/// An amount of rows, by count and by memory.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

impl Size {
    /// How many times `limit` this is, by whichever measure says more.
    pub(crate) fn share_of(self, limit: Self) -> f64 {
        (self.rows as f64 / limit.rows as f64).max(self.bytes as f64 / limit.bytes as f64)
    }
}

/// The memory budget, divided up. Half holds a load's sorted runs, and the rest covers the work in flight.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) threads: usize,
    pub(crate) memory_bytes: usize,
    /// What one task handles.
    pub(crate) slice: Size,
    pub(crate) segment: Size,
}

impl Budget {
    /// Whether a task of this size, which can only be one with a very large row, must be alone in flight.
    pub(crate) fn is_huge(self, task_bytes: usize) -> bool {
        task_bytes > self.memory_bytes / 16
    }

    /// The most commits of one list. Building it takes about 200 bytes for each.
    pub(crate) fn most_listed_commits(self) -> u64 {
        (self.memory_bytes as u64 / 2048).max(4096)
    }
}
