//! Keys as byte strings that sort as the keys do.
//!
//! A number is a byte for its sign and length, then its significant bytes. It is encoded by value, so a key column
//! can widen. Text and bytes end in `00 00`, with each zero of their own written `00 FF`. No key is a prefix of
//! another, so the parts of a composite key never run together.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, PrimitiveBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{self as t, ArrowPrimitiveType};
use arrow_array::{Array, ArrayRef, BinaryArray, StringArray};
use arrow_buffer::{OffsetBuffer, ScalarBuffer};
use arrow_schema::DataType;
use twox_hash::XxHash3_64;

use crate::segment::array_bytes;
use crate::{Error, Result};

/// The first byte of zero. Each significant byte moves it up by one, or down for a negative number.
const ZERO: u8 = 0x80;

/// Calls `$then::<T>($args)` for the Arrow type of a numeric key column, or else evaluates `$otherwise`.
macro_rules! with_number_type {
    ($data_type:expr, $then:ident($($args:expr),*), $otherwise:expr) => {
        match $data_type {
            DataType::Int8 => $then::<t::Int8Type>($($args),*),
            DataType::Int16 => $then::<t::Int16Type>($($args),*),
            DataType::Int32 => $then::<t::Int32Type>($($args),*),
            DataType::Int64 => $then::<t::Int64Type>($($args),*),
            DataType::UInt8 => $then::<t::UInt8Type>($($args),*),
            DataType::UInt16 => $then::<t::UInt16Type>($($args),*),
            DataType::UInt32 => $then::<t::UInt32Type>($($args),*),
            DataType::UInt64 => $then::<t::UInt64Type>($($args),*),
            DataType::Decimal128(..) => $then::<t::Decimal128Type>($($args),*),
            DataType::Date32 => $then::<t::Date32Type>($($args),*),
            DataType::Timestamp(..) => $then::<t::TimestampMicrosecondType>($($args),*),
            _ => $otherwise,
        }
    };
}

/// Gathers byte strings into an array.
#[derive(Debug)]
pub struct KeysBuilder {
    pub(crate) bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl KeysBuilder {
    /// A builder with room for `count` short keys.
    pub fn with_capacity(count: usize) -> Self {
        let mut offsets = Vec::with_capacity(count + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(count * 8 + 32), offsets }
    }

    /// Adds a key.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.end_key();
    }

    #[inline]
    pub(crate) fn end_key(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    /// The keys, unless they pass the 2 GiB that one array holds.
    pub fn finish(self) -> Result<BinaryArray> {
        i32::try_from(self.bytes.len()).map_err(|_| Error::unencodable("over 2 GiB of keys at once"))?;
        let offsets = OffsetBuffer::new(ScalarBuffer::from(self.offsets));
        BinaryArray::try_new(offsets, self.bytes.into(), None).map_err(Error::unencodable)
    }
}

/// The hash by which the filter of an index knows a key.
#[inline]
pub fn hash(key: &[u8]) -> u64 {
    XxHash3_64::oneshot(key)
}

/// Encodes the key of each row. The columns have a table's own types, and no NULL.
pub fn encode(columns: &[ArrayRef]) -> Result<BinaryArray> {
    let mut parts = columns.iter().map(encode_column).collect::<Result<Vec<_>>>()?;
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let rows = parts.first().map_or(0, Array::len);
    let mut keys = KeysBuilder::with_capacity(rows);
    keys.bytes.reserve(parts.iter().map(|part| part.value_data().len()).sum());
    for row in 0..rows {
        for part in parts.iter() {
            keys.bytes.extend_from_slice(part.value(row));
        }
        keys.end_key();
    }
    keys.finish()
}

fn encode_column(column: &ArrayRef) -> Result<BinaryArray> {
    fn each<V>(keys: &mut KeysBuilder, values: impl Iterator<Item = V>, put: impl Fn(V, &mut Vec<u8>)) {
        for value in values {
            put(value, &mut keys.bytes);
            keys.end_key();
        }
    }
    fn numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(keys: &mut KeysBuilder, column: &ArrayRef) {
        each(keys, column.as_primitive::<T>().values().iter(), |&value, out| put_number(value.into(), out));
    }
    let mut keys = KeysBuilder::with_capacity(column.len());
    keys.bytes.reserve(array_bytes(column));
    match column.data_type() {
        DataType::Boolean => each(&mut keys, column.as_boolean().values().iter(), |v, out| put_number(v.into(), out)),
        DataType::Utf8 => each(&mut keys, column.as_string::<i32>().iter().flatten().map(str::as_bytes), put_bytes),
        DataType::Binary => each(&mut keys, column.as_binary::<i32>().iter().flatten(), put_bytes),
        other => with_number_type!(
            other,
            numbers(&mut keys, column),
            return Err(Error::unencodable(format_args!("a key of type {other}")))
        ),
    }
    keys.finish()
}

#[inline]
fn put_number(value: i128, out: &mut Vec<u8>) {
    let magnitude = if value < 0 { !value } else { value };
    let len = 16 - magnitude.leading_zeros() as usize / 8;
    out.push(if value < 0 { ZERO - 1 - len as u8 } else { ZERO + len as u8 });
    // A copy of fixed size, cut back afterwards, is several times quicker than one of `len` bytes.
    let end = out.len() + len;
    out.extend_from_slice(&value.wrapping_shl(8 * (16 - len) as u32).to_be_bytes());
    out.truncate(end);
}

/// Appends the encoding of one text or binary key part.
#[inline]
pub fn put_bytes(mut value: &[u8], out: &mut Vec<u8>) {
    while let Some(zero) = memchr::memchr(0, value) {
        out.extend_from_slice(&value[..=zero]);
        out.push(0xFF);
        value = &value[zero + 1..];
    }
    out.extend_from_slice(value);
    out.extend_from_slice(&[0, 0]);
}

/// The key columns that `keys` encode, or `None` if they are not keys of these types.
pub fn decode<'a>(types: &[DataType], keys: impl Iterator<Item = &'a [u8]>) -> Option<Vec<ArrayRef>> {
    let mut rests: Vec<&[u8]> = Vec::with_capacity(keys.size_hint().1.unwrap_or(0));
    rests.extend(keys);
    let columns = types.iter().map(|data_type| take_column(data_type, &mut rests)).collect::<Option<_>>()?;
    rests.iter().all(|rest| rest.is_empty()).then_some(columns)
}

fn take_column(data_type: &DataType, rests: &mut [&[u8]]) -> Option<ArrayRef> {
    fn numbers<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(ty: &DataType, rests: &mut [&[u8]]) -> Option<ArrayRef> {
        let mut column = PrimitiveBuilder::<T>::with_capacity(rests.len()).with_data_type(ty.clone());
        for rest in rests {
            column.append_value(take_number(rest)?.try_into().ok()?);
        }
        Some(Arc::new(column.finish()))
    }
    match data_type {
        DataType::Boolean => {
            let mut column = BooleanBuilder::with_capacity(rests.len());
            for rest in rests {
                column.append_value(take_number(rest)? != 0);
            }
            Some(Arc::new(column.finish()))
        }
        DataType::Utf8 | DataType::Binary => {
            let mut column = KeysBuilder::with_capacity(rests.len());
            column.bytes.reserve(rests.iter().map(|rest| rest.len()).sum());
            for rest in rests {
                take_bytes(rest, &mut column.bytes)?;
                column.end_key();
            }
            let column = column.finish().ok()?;
            Some(match data_type {
                DataType::Utf8 => Arc::new(StringArray::try_from_binary(column).ok()?),
                _ => Arc::new(column),
            })
        }
        other => with_number_type!(other, numbers(other, rests), None),
    }
}

#[inline]
fn take_number(rest: &mut &[u8]) -> Option<i128> {
    let (&first, after) = rest.split_first()?;
    let (len, sign) = if first < ZERO { (ZERO - 1 - first, -1) } else { (first - ZERO, 0) };
    let (digits, after) = after.split_at_checked(len.into()).filter(|_| len <= 16)?;
    *rest = after;
    Some(digits.iter().fold(sign, |value, &digit| value << 8 | i128::from(digit)))
}

/// Moves one text or binary key part from the front of `rest` to `out`.
#[inline]
pub fn take_bytes(rest: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    loop {
        let zero = memchr::memchr(0, rest)?;
        let after = *rest.get(zero + 1)?;
        out.extend_from_slice(&rest[..zero]);
        *rest = &rest[zero + 2..];
        match after {
            0 => return Some(()),
            0xFF => out.push(0),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Decimal128Array, Int8Array, Int64Array};

    use super::*;

    #[test]
    fn keys_sort_as_their_values_and_decode_to_them() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut rows: Vec<(Vec<u8>, i128)> = (0..5000)
            .map(|_| {
                let text = (0..random.usize(..4)).map(|_| [0, 1, 0xFF][random.usize(..3)]).collect();
                (text, random.i128(..) >> random.u32(..128))
            })
            .collect();
        rows.sort();
        rows.dedup();
        let columns: [ArrayRef; 2] = [
            Arc::new(BinaryArray::from_iter_values(rows.iter().map(|row| &row.0))),
            Arc::new(Decimal128Array::from_iter_values(rows.iter().map(|row| row.1))),
        ];
        let keys = encode(&columns).unwrap();
        for (row, values) in rows.iter().enumerate().skip(1) {
            let before = keys.value(row - 1);
            let after = keys.value(row);
            assert!(before < after && !after.starts_with(before), "{values:?}");
        }
        let types = columns.each_ref().map(|column| column.data_type().clone());
        assert_eq!(decode(&types, keys.iter().flatten()).unwrap(), columns);
    }

    #[test]
    fn widened_integer_keeps_its_bytes() {
        let narrow = encode(&[Arc::new(Int8Array::from(vec![-128, -1, 0, 127]))]).unwrap();
        assert_eq!(narrow, encode(&[Arc::new(Int64Array::from(vec![-128, -1, 0, 127]))]).unwrap());
    }
}
