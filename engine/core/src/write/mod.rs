//! Writes. Data flows one way: input rows, sorted runs, a plan for each slice, segments, the commit.

mod chunk;
mod fill;
pub(crate) mod import;
mod intake;
pub(crate) mod load;
mod options;
mod plan;
mod rows;
mod sort;

pub use self::import::ImportOptions;
pub use self::options::WriteOptions;
pub use self::rows::{IntoRows, Rows};
