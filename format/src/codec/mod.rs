//! Encodings that every format version shares.

pub(crate) mod bloom;
pub(crate) mod checked;
pub mod copy;
pub(crate) mod envelope;
pub mod fingerprint;
pub mod inline;
pub mod key;
pub(crate) mod packed;
pub(crate) mod stored;
pub(crate) mod varint;
