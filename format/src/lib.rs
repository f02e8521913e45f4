//! The bytes that a Lalian table keeps on disk. `docs/format.md` gives the layouts.
//!
//! This crate turns values into bytes and back. It opens no file, starts no thread and holds no policy.
//! Its interface serves the `lalian` crate alone, and may change in any release, apart from the three types
//! that it exports again: `ColumnType`, `Mode` and `Operation`.

mod bloom;
mod checked;
pub mod commits;
pub mod copy;
pub mod definition;
mod envelope;
mod error;
pub mod fingerprint;
mod ids;
pub mod index;
pub mod inline;
pub mod key;
pub mod log;
pub mod manifest;
pub mod marks;
mod packed;
pub mod segment;
mod types;
mod varint;

pub use error::{Error, Result};
pub use ids::{FieldId, FileId, Position, RowId, RowsetId, Version};
pub use types::ColumnType;

/// The version of the layouts in this crate. Every file carries it, and a newer one is refused.
pub const FORMAT_VERSION: u32 = 1;
