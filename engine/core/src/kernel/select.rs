//! Picks rows from one or several sets of columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, Utf8Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, GenericByteArray, PrimitiveArray, downcast_primitive_array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use arrow_select::filter::FilterBuilder;
use lalian_format::copy::{PADDING, append_values};

use super::order::Slot;
use crate::{Error, Result};

/// The rows at `slots` of `sources`, which have the same columns. There is at least one source.
/// Nothing is copied if the rows follow one another in one of them.
pub(crate) fn pick(sources: &[&[ArrayRef]], slots: &[Slot]) -> Result<Vec<ArrayRef>> {
    let first = slots.first().copied().unwrap_or_default();
    if slots.iter().zip(first.row..).all(|(slot, row)| *slot == Slot { source: first.source, row }) {
        return Ok(sources[first.source as usize]
            .iter()
            .map(|column| column.slice(first.row as usize, slots.len()))
            .collect());
    }
    let column =
        |index: usize| pick_column(&sources.iter().map(|source| source[index].as_ref()).collect::<Vec<_>>(), slots);
    (0..sources[0].len()).map(column).collect()
}

pub(crate) fn take(columns: &[ArrayRef], rows: impl IntoIterator<Item = u32>) -> Result<Vec<ArrayRef>> {
    pick(&[columns], &rows.into_iter().map(|row| Slot { source: 0, row }).collect::<Vec<_>>())
}

/// Arrow's own kernel serves the nested types. For the others these loops take half its time.
pub(super) fn pick_column(arrays: &[&dyn Array], slots: &[Slot]) -> Result<ArrayRef> {
    let first = arrays[0];
    if arrays.iter().all(|array| array.logical_null_count() == array.len()) {
        return Ok(new_null_array(first.data_type(), slots.len()));
    }
    Ok(downcast_primitive_array!(
        first => pick_words(first, arrays, slots),
        DataType::Utf8 => Arc::new(pick_bytes::<Utf8Type>(&arrays.iter().map(|array| array.as_bytes()).collect::<Vec<_>>(), slots)?),
        DataType::Binary => Arc::new(pick_bytes::<BinaryType>(&arrays.iter().map(|array| array.as_bytes()).collect::<Vec<_>>(), slots)?),
        DataType::Boolean => {
            let bits: Vec<_> = arrays.iter().map(|array| array.as_boolean().values()).collect();
            let values = BooleanBuffer::collect_bool(slots.len(), |at| bits[slots[at].source as usize].value(slots[at].row as usize));
            Arc::new(BooleanArray::new(values, pick_nulls(arrays.iter().map(|array| array.nulls()), slots)))
        }
        _ => {
            let indices: Vec<_> = slots.iter().map(|slot| (slot.source as usize, slot.row as usize)).collect();
            arrow_select::interleave::interleave(arrays, &indices)?
        }
    ))
}

fn pick_nulls<'a>(nulls: impl Iterator<Item = Option<&'a NullBuffer>>, slots: &[Slot]) -> Option<NullBuffer> {
    let nulls: Vec<_> = nulls.map(|nulls| nulls.filter(|nulls| nulls.null_count() > 0)).collect();
    let is_valid =
        |at: usize| nulls[slots[at].source as usize].is_none_or(|nulls| nulls.is_valid(slots[at].row as usize));
    nulls.iter().any(Option::is_some).then(|| BooleanBuffer::collect_bool(slots.len(), is_valid).into())
}

fn pick_words<T: arrow_array::ArrowPrimitiveType>(
    like: &PrimitiveArray<T>,
    arrays: &[&dyn Array],
    slots: &[Slot],
) -> ArrayRef {
    let words: Vec<&[T::Native]> = arrays.iter().map(|array| array.as_primitive::<T>().values().as_ref()).collect();
    let values: Vec<_> = slots.iter().map(|slot| words[slot.source as usize][slot.row as usize]).collect();
    let nulls = pick_nulls(arrays.iter().map(|array| array.nulls()), slots);
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(like.data_type().clone()))
}

#[expect(unsafe_code, reason = "validating the text again would cost as much as copying it")]
pub(crate) fn pick_bytes<T: ByteArrayType<Offset = i32>>(
    arrays: &[&GenericByteArray<T>],
    slots: &[Slot],
) -> Result<GenericByteArray<T>> {
    let sources: Vec<_> = arrays.iter().map(|array| (array.value_offsets(), array.value_data())).collect();
    let mut offsets = vec![0; slots.len() + 1];
    let mut starts = vec![0; slots.len()];
    let mut total = 0usize;
    for ((slot, start), end) in slots.iter().zip(&mut starts).zip(&mut offsets[1..]) {
        let bounds = &sources[slot.source as usize].0[slot.row as usize..][..2];
        total += (bounds[1] - bounds[0]) as usize;
        *start = bounds[0];
        *end = total as i32;
    }
    i32::try_from(total).map_err(|_| Error::invalid("one column of a batch would hold over 2 GiB"))?;
    let values = slots.iter().zip(starts).zip(offsets.windows(2)).map(|((slot, start), bounds)| {
        (&sources[slot.source as usize].1[start as usize..], (bounds[1] - bounds[0]) as usize)
    });
    let mut bytes = Vec::with_capacity(total + PADDING);
    append_values(values, total / slots.len().max(1), &mut bytes);
    let nulls = pick_nulls(arrays.iter().map(|array| array.nulls()), slots);
    // SAFETY: the offsets start at 0, never fall, and end at the length of `bytes`, which fits an i32. Between each
    // two lies one whole value of an array of the same type, so text is still UTF-8. There is a null bit for each.
    Ok(unsafe { GenericByteArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), bytes.into(), nulls) })
}

pub(crate) fn filter(columns: &[ArrayRef], keep: BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let predicate = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
    columns.iter().map(|column| Ok(predicate.filter(column)?)).collect()
}

#[cfg(test)]
mod tests {
    use arrow_array::StringArray;

    use super::*;

    #[test]
    fn text_is_picked_as_arrow_picks_it() {
        for longest in [0, 5, 12, 30, 200] {
            let mut random = fastrand::Rng::with_seed(longest as u64);
            let mut some_texts = || {
                (0..60)
                    .map(|_| (random.u8(..9) > 0).then(|| "é".repeat(random.usize(..=longest))))
                    .collect::<StringArray>()
            };
            let arrays = [some_texts(), some_texts().slice(10, 50)];
            let slots: Vec<_> = (0..300).map(|_| Slot { source: random.u32(..2), row: random.u32(..50) }).collect();
            let indices: Vec<_> = slots.iter().map(|slot| (slot.source as usize, slot.row as usize)).collect();
            let picked = pick_column(&[&arrays[0], &arrays[1]], &slots).unwrap();
            picked.to_data().validate_full().unwrap();
            assert_eq!(&picked, &arrow_select::interleave::interleave(&[&arrays[0], &arrays[1]], &indices).unwrap());
        }
    }
}
