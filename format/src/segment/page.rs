//! Decodes one Parquet page directly. The Arrow reader takes tens of microseconds to set up, which a get cannot spare.
//!
//! It knows only what our own writer makes: version 1 pages of flat, nullable columns. Anything else is `None`.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, StringArray, make_array};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use parquet::basic::{Compression, Type};

use crate::varint;

const PLAIN: i64 = 0;
const DELTA_BINARY_PACKED: i64 = 5;
const DELTA_LENGTH_BYTE_ARRAY: i64 = 6;
const RLE_DICTIONARY: i64 = 8;
/// No codec that we use does better, so a page that claims more is not given the memory.
const MOST_COMPRESSION: usize = 1 << 16;

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

struct Page {
    values: usize,
    encoding: i64,
    body: Vec<u8>,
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

fn take_page(mut bytes: &[u8], compression: Compression) -> Option<Page> {
    let (mut size, mut values, mut encoding) = (0, None, 0);
    take_struct(&mut bytes, None, &mut |parent, field, value| match (parent, field) {
        (None, 2) => size = value as usize,
        // The header of a data page, or of a dictionary page.
        (Some(5 | 7), 1) => values = Some(value as usize),
        (Some(5 | 7), 2) => encoding = value,
        _ => {}
    })?;
    let body = match compression {
        _ if size / MOST_COMPRESSION > bytes.len() => return None,
        Compression::LZ4_RAW => lz4_flex::block::decompress(bytes, size).ok()?,
        Compression::ZSTD(_) => ZSTD.with_borrow_mut(|zstd| zstd.decompress(bytes, size)).ok()?,
        Compression::UNCOMPRESSED => bytes.to_vec(),
        _ => return None,
    };
    Some(Page { values: values?, encoding, body })
}

/// Number `at` of those packed in `width` bits each.
#[inline]
fn unpack(bytes: &[u8], at: usize, width: usize) -> u64 {
    let (byte, shift) = (at * width / 8, at * width % 8);
    let low = match bytes.get(byte..).and_then(|rest| rest.first_chunk()) {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().skip(byte).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let high =
        if width + shift > 64 { u64::from(bytes.get(byte + 8).copied().unwrap_or(0)) << (64 - shift) } else { 0 };
    (low >> shift | high) & u64::MAX.checked_shr(64 - width as u32).unwrap_or(0)
}

/// Parquet's mix of runs and packed groups.
fn hybrid(mut rest: &[u8], width: usize, count: usize) -> Option<Vec<u64>> {
    let mut values = Vec::with_capacity(count);
    while values.len() < count && width <= 32 {
        let (head, left) = (varint::take(&mut rest)?, count - values.len());
        let len = usize::try_from(head >> 1).ok().filter(|&len| len > 0)?;
        if head & 1 == 0 {
            values.extend(std::iter::repeat_n(unpack(rest.split_off(..width.div_ceil(8))?, 0, width), len.min(left)));
        } else {
            values.extend((0..len.saturating_mul(8).min(left)).map(|at| unpack(rest, at, width)));
            rest.split_off(..len.saturating_mul(width).min(rest.len()))?;
        }
    }
    (values.len() == count).then_some(values)
}

fn take_deltas(rest: &mut &[u8], count: usize) -> Option<Vec<u64>> {
    let (block, miniblocks) = (varint::take(rest)? as usize, varint::take(rest)? as usize);
    let (total, mut last) = (varint::take(rest)?, varint::take_signed(rest)? as u64);
    let per_miniblock =
        block.checked_div(miniblocks).filter(|len| (1..=4096).contains(len) && total == count as u64)?;
    let mut values = Vec::with_capacity(count);
    values.extend((count > 0).then_some(last));
    while values.len() < count {
        let least = varint::take_signed(rest)? as u64;
        for &width in rest.split_off(..miniblocks)? {
            let (len, width) = (per_miniblock.min(count - values.len()), usize::from(width));
            if len > 0 {
                let packed = *rest;
                rest.split_off(..per_miniblock * width / 8).filter(|_| width <= 64)?;
                values.extend((0..len).map(|at| {
                    last = last.wrapping_add(least).wrapping_add(unpack(packed, at, width));
                    last
                }));
            }
        }
    }
    Some(values)
}

fn words(mut body: &[u8], encoding: i64, physical: Type, count: usize) -> Option<Vec<u64>> {
    let width = match physical {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT => 32,
        Type::INT64 | Type::DOUBLE => 64,
        _ => return None,
    };
    match encoding {
        PLAIN => (body.len() * 8 / width >= count).then(|| (0..count).map(|at| unpack(body, at, width)).collect()),
        DELTA_BINARY_PACKED => take_deltas(&mut body, count),
        _ => None,
    }
}

fn byte_strings(mut body: &[u8], encoding: i64, count: usize) -> Option<Vec<&[u8]>> {
    match encoding {
        PLAIN => {
            let take = |rest: &mut &[u8]| Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?) as usize);
            (0..count).map(|_| take(&mut body).and_then(|len| body.split_off(..len))).collect()
        }
        DELTA_LENGTH_BYTE_ARRAY => {
            take_deltas(&mut body, count)?.into_iter().map(|len| body.split_off(..len as u32 as usize)).collect()
        }
        _ => None,
    }
}

/// One for each row: the next of `present` where the row is valid, and else the default.
fn spread<T: Copy + Default>(present: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return present };
    let mut all = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(present).for_each(|(row, value)| all[row] = value);
    all
}

/// How a column is stored.
#[derive(Debug, Clone, Copy)]
pub struct PageKind<'a> {
    /// Its Parquet type.
    pub physical: Type,
    /// Its codec.
    pub compression: Compression,
    /// The type to decode it as.
    pub data_type: &'a DataType,
}

/// The `rows` values of the data page `bytes`. `dictionary` is its column's dictionary page, or empty.
pub fn decode_page(bytes: &[u8], dictionary: &[u8], kind: PageKind, rows: usize) -> Option<ArrayRef> {
    let page = take_page(bytes, kind.compression).filter(|page| page.values == rows)?;
    let (levels_len, rest) = page.body.split_first_chunk()?;
    let (levels, body) = rest.split_at_checked(u32::from_le_bytes(*levels_len) as usize)?;
    let nulls = Some(hybrid(levels, 1, rows)?).filter(|levels| levels.contains(&0));
    let nulls = nulls.map(|levels| levels.into_iter().map(|level| level == 1).collect::<NullBuffer>());
    let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
    let dictionary = match page.encoding {
        RLE_DICTIONARY if count > 0 => {
            let (width, codes) = body.split_first()?;
            Some((take_page(dictionary, kind.compression)?, hybrid(codes, (*width).into(), count)?))
        }
        _ => None,
    };
    fn look_up<T: Copy>(entries: Vec<T>, codes: &[u64]) -> Option<Vec<T>> {
        codes.iter().map(|&code| entries.get(code as usize).copied()).collect()
    }
    if kind.physical == Type::BYTE_ARRAY {
        let present = match &dictionary {
            Some((entries, codes)) => look_up(byte_strings(&entries.body, PLAIN, entries.values)?, codes)?,
            None if count == 0 => Vec::new(),
            None => byte_strings(body, page.encoding, count)?,
        };
        return bytes_array(&spread(present, nulls.as_ref()), nulls, kind.data_type);
    }
    let present = match &dictionary {
        Some((entries, codes)) => look_up(words(&entries.body, PLAIN, kind.physical, entries.values)?, codes)?,
        None if count == 0 => Vec::new(),
        None => words(body, page.encoding, kind.physical, count)?,
    };
    words_array(spread(present, nulls.as_ref()), nulls, kind)
}

fn bytes_array(values: &[&[u8]], nulls: Option<NullBuffer>, data_type: &DataType) -> Option<ArrayRef> {
    i32::try_from(values.iter().map(|value| value.len()).sum::<usize>()).ok()?;
    let offsets = OffsetBuffer::from_lengths(values.iter().map(|value| value.len()));
    match data_type {
        DataType::Utf8 => Some(Arc::new(StringArray::try_new(offsets, values.concat().into(), nulls).ok()?)),
        DataType::Binary => Some(Arc::new(BinaryArray::try_new(offsets, values.concat().into(), nulls).ok()?)),
        _ => None,
    }
}

fn words_array(words: Vec<u64>, nulls: Option<NullBuffer>, kind: PageKind) -> Option<ArrayRef> {
    if *kind.data_type == DataType::Boolean {
        return Some(Arc::new(BooleanArray::new(words.iter().map(|&word| word == 1).collect(), nulls)));
    }
    let (rows, each) = (words.len(), words.iter());
    let values: Buffer = match (kind.data_type.primitive_width()?, kind.physical) {
        (1, _) => each.map(|&word| word as u8).collect(),
        (2, _) => each.map(|&word| word as u16).collect(),
        (4, _) => each.map(|&word| word as u32).collect(),
        (8, _) => Buffer::from_vec(words),
        (_, Type::INT32) => each.map(|&word| i128::from(word as i32)).collect(),
        _ => each.map(|&word| i128::from(word as i64)).collect(),
    };
    ArrayData::builder(kind.data_type.clone()).len(rows).nulls(nulls).add_buffer(values).build().ok().map(make_array)
}

#[cfg(test)]
mod tests {
    use arrow_array::{Array, Decimal128Array, Float32Array, Float64Array, Int8Array, Int64Array, UInt32Array};

    use super::*;
    use crate::definition::{Column, Definition};
    use crate::envelope::tests::test_file;
    use crate::index::{Index, Stamp};
    use crate::segment::{Layout, SegmentData, StoredRows, encode};
    use crate::{ColumnType, FieldId, FileId, RowsetId, key};

    #[test]
    fn every_page_of_every_flat_type_decodes_directly() {
        for seed in 0..12 {
            let (mut random, rows) = (fastrand::Rng::with_seed(seed), 1 + seed as usize * 300);
            let (null_share, shift) = ([0.0, 0.3, 1.0][seed as usize % 3], [0, 3, 40, 61][seed as usize % 4]);
            let numbers: Vec<_> =
                (0..rows).map(|_| (random.f64() >= null_share).then(|| random.i64(..) >> shift)).collect();
            let each = || numbers.iter().copied();
            let decimals =
                |digits| each().map(|n| Some(i128::from(n? % 10i64.pow(digits)))).collect::<Decimal128Array>();
            let columns: Vec<ArrayRef> = vec![
                Arc::new(each().collect::<Int64Array>()),
                Arc::new(each().map(|n| Some(n? as i8)).collect::<Int8Array>()),
                Arc::new(each().map(|n| Some(n? as u32)).collect::<UInt32Array>()),
                Arc::new(each().map(|n| Some(n? as f32)).collect::<Float32Array>()),
                Arc::new(each().map(|n| Some(n? as f64)).collect::<Float64Array>()),
                Arc::new(each().map(|n| Some(n? > 0)).collect::<BooleanArray>()),
                Arc::new(each().map(|n| Some(format!("é{}", n?))).collect::<StringArray>()),
                Arc::new(each().map(|n| Some(n?.to_le_bytes())).collect::<BinaryArray>()),
                Arc::new(decimals(9).with_precision_and_scale(9, 2).unwrap()),
                Arc::new(decimals(18).with_precision_and_scale(18, 0).unwrap()),
            ];
            let mut table = Definition { serves_gets: seed % 5 == 0, ..Definition::default() };
            table.columns.extend(columns.iter().zip(1..).map(|(column, id)| Column {
                id: FieldId(id),
                name: id.to_string(),
                ty: ColumnType::from_arrow(column.data_type()).unwrap(),
                ignored: false,
                former_types: Vec::new(),
                former_names: Vec::new(),
            }));
            let keys = key::encode(&[Arc::new(Int64Array::from_iter_values(0..rows as i64))]).unwrap();
            let stored = StoredRows { columns: columns.clone(), keys, stamps: vec![Stamp::default(); rows] };
            let layout = [Layout::Light, Layout::Dense][seed as usize % 2];
            let encoded = encode(FileId(1), RowsetId(1), &table, &[stored], layout).unwrap();
            let index = Index::open(test_file(), encoded.index.into(), FileId(1), rows as u32).unwrap();
            let data = SegmentData::open(test_file(), encoded.data.into(), &index, "UTC").unwrap();
            for (place, column) in columns.iter().enumerate() {
                for row in (0..rows as u32).step_by(499) {
                    let (page, first) = data.page_of(place, row).unwrap();
                    let values = data.decode_page_directly(place, page).unwrap().expect("a flat page");
                    assert_eq!(&values, &column.slice(first as usize, values.len()), "seed {seed}, column {place}");
                    assert!(row - first < values.len() as u32);
                }
            }
        }
    }
}
