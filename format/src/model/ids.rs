use std::fmt;

use serde::{Deserialize, Serialize};

/// The number of a row within its segment, as a delete bitmap holds it.
pub type RowId = u32;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// The number of a commit. Version 0 is the empty table.
    Version(u64)
}
id! {
    /// When an event takes effect: microseconds since 1970, or the value of an integer sequence.
    Position(i64)
}
id! {
    /// Names a segment, a log or a commit list. No two committed files share one.
    FileId(u64)
}
id! {
    /// Names the segments that were written together, whose key ranges do not overlap.
    RowsetId(u64)
}
id! {
    /// Names a column for life, whatever it is renamed to.
    FieldId(u32)
}

impl Version {
    /// The end version of a row that nothing has closed.
    pub const OPEN: Self = Self(u64::MAX);

    /// The version after this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Position {
    /// Before every event.
    pub const EARLIEST: Self = Self(i64::MIN);
}
