//! Values that are made on first use.

use std::sync::OnceLock;

use crate::Result;

/// Keeps no error, so that a passing failure of the disk is not remembered.
#[inline]
pub(crate) fn get_or_try_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
