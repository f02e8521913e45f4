//! Writes. Data flows one way: input rows, sorted runs, a plan for each slice, segments, the commit.

mod chunk;
pub(crate) mod commit;
mod fill;
mod findings;
pub(crate) mod import;
mod intake;
pub(crate) mod load;
mod options;
mod plan;
mod profile;
mod sort;
mod spill;
mod unchanged;
pub(crate) mod widening;

pub use self::findings::Rejection;
pub use self::import::ImportOptions;
pub use self::options::WriteOptions;
