//! A table's life on a disk that loses power and fails calls.

pub mod disk;
pub mod step;
pub mod world;
