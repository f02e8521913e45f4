//! The commits that change the table itself or its past. They have no time, and open no version of any row.

pub(crate) mod alter;
pub(crate) mod forget;
pub(crate) mod rollback;
pub(crate) mod verify;
