//! Copies many short values end to end.

/// The room that the output should have past its last value.
pub const PADDING: usize = 64;

/// Each of `values` is some bytes, and how many of their first to append. They are about `typical_len` long.
#[inline]
pub fn append_values<'a>(values: impl Iterator<Item = (&'a [u8], usize)>, typical_len: usize, output: &mut Vec<u8>) {
    match typical_len {
        ..12 => append::<16>(values, output),
        12..22 => append::<32>(values, output),
        _ => append::<PADDING>(values, output),
    }
}

/// Copies `WIDTH` bytes for each short value and lets the next overwrite the excess: a copy of fixed size is a few
/// instructions, and one of varying size is a call and a mispredicted branch.
fn append<'a, const WIDTH: usize>(values: impl Iterator<Item = (&'a [u8], usize)>, output: &mut Vec<u8>) {
    let mut end = output.len();
    let mut bytes = std::mem::take(output);
    for (from, len) in values {
        match from.first_chunk::<WIDTH>() {
            Some(fixed) if len <= WIDTH => bytes.extend_from_slice(fixed),
            _ => bytes.extend_from_slice(&from[..len]),
        }
        end += len;
        bytes.truncate(end);
    }
    *output = bytes;
}
