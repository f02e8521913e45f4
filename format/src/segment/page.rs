//! The header, compression and encodings of one Parquet page.
//!
//! It knows only what our own writer makes: version 1 pages of flat, nullable columns. Anything else is `None`.

use std::cell::RefCell;

use parquet::basic::{Compression, Type};

use crate::codec::varint;

pub(super) const PLAIN: i64 = 0;
const DELTA_BINARY_PACKED: i64 = 5;
pub(super) const DELTA_LENGTH_BYTE_ARRAY: i64 = 6;
pub(super) const RLE_DICTIONARY: i64 = 8;
/// No codec that we use does better, so a page that claims more is not given the memory.
const MOST_COMPRESSION: usize = 1 << 16;
/// Far more than our writer puts in a page.
const MOST_VALUES: usize = 1 << 20;

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

pub(super) struct Header {
    pub(super) values: usize,
    pub(super) encoding: i64,
}

/// Where one value of text lies in a page's body.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) len: u32,
}

/// Calls `visit` with the path and value of each integer of a Thrift compact struct, and skips the rest.
fn take_struct(rest: &mut &[u8], parent: Option<i64>, visit: &mut impl FnMut(Option<i64>, i64, i64)) -> Option<()> {
    let mut field = 0i64;
    while let head @ 1.. = *rest.split_off_first()? {
        field = if head >> 4 == 0 { varint::take_signed(rest)? } else { field.checked_add((head >> 4).into())? };
        match head & 15 {
            1 | 2 => {}
            4..=6 => visit(parent, field, varint::take_signed(rest)?),
            12 if parent.is_none() => take_struct(rest, Some(field), visit)?,
            _ => return None,
        }
    }
    Some(())
}

/// The header and the body of the page `bytes`. A compressed body is put in `spare`.
pub(super) fn open<'a>(
    mut bytes: &'a [u8],
    compression: Compression,
    spare: &'a mut Vec<u8>,
) -> Option<(Header, &'a [u8])> {
    let mut size = 0;
    let mut values = None;
    let mut encoding = 0;
    take_struct(&mut bytes, None, &mut |parent, field, value| match (parent, field) {
        (None, 2) => size = value as usize,
        // The header of a data page, or of a dictionary page.
        (Some(5 | 7), 1) => values = Some(value as usize),
        (Some(5 | 7), 2) => encoding = value,
        _ => {}
    })?;
    let body = match compression {
        _ if size / MOST_COMPRESSION > bytes.len() || size.max(bytes.len()) > i32::MAX as usize => return None,
        Compression::UNCOMPRESSED => bytes,
        Compression::LZ4_RAW => {
            spare.resize(size, 0);
            let len = lz4_flex::block::decompress_into(bytes, spare).ok()?;
            &spare[..len]
        }
        Compression::ZSTD(_) => {
            spare.clear();
            spare.reserve(size);
            ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(bytes, spare)).ok()?;
            spare
        }
        _ => return None,
    };
    Some((Header { values: values.filter(|&values| values <= MOST_VALUES)?, encoding }, body))
}

/// Number `at` of those packed in `width` bits each.
fn unpack_one(bytes: &[u8], at: usize, width: usize) -> u64 {
    let byte = at * width / 8;
    let shift = at * width % 8;
    let wide = bytes.iter().skip(byte).take(9).rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
    (wide >> shift & ((1 << width) - 1)) as u64
}

/// Fills `values` with numbers of `width` bits each. `bytes` may go on past them.
fn unpack(bytes: &[u8], width: usize, values: &mut [u64]) {
    /// Eight numbers take `WIDTH` whole bytes, so within each eight the shifts are constants.
    fn in_eights<const WIDTH: usize>(bytes: &[u8], values: &mut [u64]) -> usize {
        let windows = bytes.windows(WIDTH + 8).step_by(WIDTH);
        let mut done = 0;
        for (eight, window) in values.as_chunks_mut::<8>().0.iter_mut().zip(windows) {
            *eight = std::array::from_fn(|at| {
                let word = window[at * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
                word >> (at * WIDTH % 8) & ((1 << WIDTH) - 1)
            });
            done += 8;
        }
        done
    }
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                0 => return values.fill(0),
                $($width => in_eights::<$width>(bytes, values),)*
                _ => 0,
            }
        };
    }
    let done = by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
    for (at, value) in values.iter_mut().enumerate().skip(done) {
        *value = match bytes.get(at * width / 8..).and_then(|rest| rest.first_chunk()) {
            Some(word) if width <= 56 => u64::from_le_bytes(*word) >> (at * width % 8) & ((1 << width) - 1),
            _ => unpack_one(bytes, at, width),
        };
    }
}

/// Whether `levels` say that each of `count` rows has a value, in the one run that our writer makes of that.
pub(super) fn are_all_present(mut levels: &[u8], count: usize) -> bool {
    varint::take(&mut levels) == Some(2 * count as u64) && levels == [1]
}

/// Fills `values` from Parquet's mix of runs and packed groups.
pub(super) fn hybrid(mut rest: &[u8], width: usize, mut values: &mut [u64]) -> Option<()> {
    while !values.is_empty() {
        let head = varint::take(&mut rest).filter(|_| width <= 32)?;
        let len = usize::try_from(head >> 1).ok().filter(|&len| len > 0)?;
        if head & 1 == 0 {
            let value = unpack_one(rest.split_off(..width.div_ceil(8))?, 0, width);
            values.split_off_mut(..len.min(values.len()))?.fill(value);
        } else {
            unpack(rest, width, values.split_off_mut(..len.saturating_mul(8).min(values.len()))?);
            rest.split_off(..len.saturating_mul(width).min(rest.len()))?;
        }
    }
    Some(())
}

fn take_deltas(rest: &mut &[u8], mut values: &mut [u64]) -> Option<()> {
    let block = varint::take(rest)? as usize;
    let miniblocks = varint::take(rest)? as usize;
    let total = varint::take(rest)?;
    let mut last = varint::take_signed(rest)? as u64;
    let per_miniblock =
        block.checked_div(miniblocks).filter(|len| (1..=4096).contains(len) && total == values.len() as u64)?;
    *values.split_off_first_mut()? = last;
    while !values.is_empty() {
        let least = varint::take_signed(rest)? as u64;
        for &width in rest.split_off(..miniblocks)? {
            let miniblock = values.split_off_mut(..per_miniblock.min(values.len()))?;
            let width = width.into();
            let packed = *rest;
            if !miniblock.is_empty() {
                rest.split_off(..per_miniblock * width / 8).filter(|_| width <= 64)?;
                unpack(packed, width, miniblock);
                for value in miniblock {
                    last = last.wrapping_add(least.wrapping_add(*value));
                    *value = last;
                }
            }
        }
    }
    Some(())
}

/// Fills `values` with the bits of numbers or booleans.
pub(super) fn words(mut body: &[u8], encoding: i64, physical: Type, values: &mut [u64]) -> Option<()> {
    fn plain<const BYTES: usize>(body: &[u8], values: &mut [u64], word: impl Fn([u8; BYTES]) -> u64) -> Option<()> {
        let stored = body.as_chunks().0.get(..values.len())?;
        for (value, bytes) in values.iter_mut().zip(stored) {
            *value = word(*bytes);
        }
        Some(())
    }
    match (encoding, physical) {
        _ if values.is_empty() => Some(()),
        (PLAIN, Type::BOOLEAN) => (body.len() * 8 >= values.len()).then(|| unpack(body, 1, values)),
        (PLAIN, Type::INT32 | Type::FLOAT) => plain(body, values, |bytes| u32::from_le_bytes(bytes).into()),
        (PLAIN, Type::INT64 | Type::DOUBLE) => plain(body, values, u64::from_le_bytes),
        (DELTA_BINARY_PACKED, Type::INT32 | Type::INT64) => take_deltas(&mut body, values),
        _ => None,
    }
}

/// Fills `spans` with the bounds of texts, which all lie within `body`. `lengths` is scratch space.
pub(super) fn texts(body: &[u8], encoding: i64, spans: &mut [Span], lengths: &mut Vec<u64>) -> Option<()> {
    let mut rest = body;
    match encoding {
        _ if spans.is_empty() => Some(()),
        PLAIN => spans.iter_mut().try_for_each(|span| {
            let len = u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?);
            *span = Span { start: (body.len() - rest.len()) as u32, len };
            rest.split_off(..len as usize).map(drop)
        }),
        DELTA_LENGTH_BYTE_ARRAY => {
            lengths.resize(spans.len(), 0);
            take_deltas(&mut rest, lengths)?;
            let mut end = (body.len() - rest.len()) as u64;
            for (span, &len) in spans.iter_mut().zip(lengths.iter()) {
                *span = Span { start: end as u32, len: len as u32 };
                end += u64::from(span.len);
            }
            (end <= body.len() as u64).then_some(())
        }
        _ => None,
    }
}
