//! The largest inputs that are accepted. Anything larger is refused at once, with its location.

/// The most columns of a table.
pub const MAX_COLUMNS: usize = 4096;
/// The longest value of a key column, or key of a store: 64 KiB.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest value of any other column: 64 MiB.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
/// The most bytes of keys and values in one commit to a store: 1 GiB.
pub const MAX_BATCH_BYTES: usize = 1 << 30;
/// The longest row of a text file: 256 MiB.
pub const MAX_LINE_BYTES: usize = 256 << 20;
/// The most levels of arrays and objects in one JSON value.
pub const MAX_JSON_DEPTH: usize = 128;
