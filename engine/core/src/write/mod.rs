//! Writes. Data flows one way: input rows, sorted runs, a plan for each slice, segments, the commit.

mod chunk;
mod fill;
mod intake;
pub(crate) mod load;
mod options;
mod plan;
mod rows;
mod sort;

pub use self::options::WriteOptions;
pub use self::rows::{IntoRows, Rows};
