//! The types that the engine works with. They change freely, since each format version has its own stored types.

pub(crate) mod checkpoint;
pub(crate) mod commit;
pub mod definition;
pub(crate) mod ids;
pub(crate) mod purged;
pub(crate) mod segment;
pub(crate) mod types;
