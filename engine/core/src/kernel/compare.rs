//! Finds which pairs of rows differ. Values are canonical, so equal values have equal bytes.

use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, Utf8Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, SortOptions};

use super::order::Slot;
use super::select::pick_column;
use crate::Result;

/// Sets `differs` for each pair whose row of `left` and row of `right` are not equal. NULL equals NULL.
pub(crate) fn mark_differences(
    left: &dyn Array,
    right: &dyn Array,
    pairs: &[(u32, u32)],
    differs: &mut [bool],
) -> Result<()> {
    let slot = |row: u32| Slot { source: 0, row };
    let (left_slots, right_slots): (Vec<_>, Vec<_>) = pairs.iter().map(|&(i, j)| (slot(i), slot(j))).unzip();
    Both { arrays: [&[left], &[right]], slots: [&left_slots, &right_slots], differs }.compare()
}

/// For each row at the slots of one side, whether any column differs from that of the other side's row.
/// Each side has at least one source, and all have the same columns.
pub(crate) fn rows_differ(sources: [&[Vec<ArrayRef>]; 2], slots: [&[Slot]; 2]) -> Result<Vec<bool>> {
    let mut differs = vec![false; slots[0].len()];
    for index in 0..sources[0][0].len() {
        let [left, right] = sources.map(|side| side.iter().map(|columns| columns[index].as_ref()).collect::<Vec<_>>());
        Both { arrays: [&left, &right], slots, differs: &mut differs }.compare()?;
    }
    Ok(differs)
}

/// One column of both sides.
struct Both<'a> {
    arrays: [&'a [&'a dyn Array]; 2],
    slots: [&'a [Slot]; 2],
    differs: &'a mut [bool],
}

impl<'a> Both<'a> {
    fn compare(mut self) -> Result<()> {
        let data_type = self.arrays[0][0].data_type();
        match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => {
                self.mark(|array| array.as_boolean().values(), |a, i, b, j| a.value(i) != b.value(j))
            }
            (DataType::Utf8, _) => self.mark_bytes::<Utf8Type>(),
            (DataType::Binary, _) => self.mark_bytes::<BinaryType>(),
            (_, Some(1)) => self.mark_words::<u8>(),
            (_, Some(2)) => self.mark_words::<u16>(),
            (_, Some(4)) => self.mark_words::<u32>(),
            (_, Some(8)) => self.mark_words::<u64>(),
            (_, Some(16)) => self.mark_words::<i128>(),
            _ => {
                let [left, right] = [0, 1].map(|side| pick_column(self.arrays[side], self.slots[side]));
                let compare = arrow_ord::ord::make_comparator(&left?, &right?, SortOptions::default())?;
                for (at, differs) in self.differs.iter_mut().enumerate() {
                    *differs |= compare(at, at).is_ne();
                }
            }
        }
        Ok(())
    }

    /// `differ` gets what `view` made of an array, and a row there, for each side.
    fn mark<V>(&mut self, view: impl Fn(&'a dyn Array) -> V, differ: impl Fn(&V, usize, &V, usize) -> bool) {
        let [left, right] = self.arrays.map(|side| side.iter().map(|&array| view(array)).collect::<Vec<_>>());
        let values_differ = |a: &Slot, b: &Slot| {
            differ(&left[a.source as usize], a.row as usize, &right[b.source as usize], b.row as usize)
        };
        let rows = self.slots[0].iter().zip(self.slots[1]).zip(self.differs.iter_mut());
        if self.arrays.iter().copied().flatten().all(|array| array.null_count() == 0) {
            for ((a, b), differs) in rows {
                *differs |= values_differ(a, b);
            }
            return;
        }
        let nulls = self.arrays.map(|side| side.iter().map(|array| array.nulls()).collect::<Vec<_>>());
        let is_valid = |side: usize, slot: &Slot| {
            nulls[side][slot.source as usize].is_none_or(|validity| validity.is_valid(slot.row as usize))
        };
        for ((a, b), differs) in rows {
            *differs |= is_valid(0, a) != is_valid(1, b) || (is_valid(0, a) && values_differ(a, b));
        }
    }

    fn mark_bytes<T: ByteArrayType<Offset = i32>>(&mut self) {
        self.mark(
            |array| (array.as_bytes::<T>().value_offsets(), array.as_bytes::<T>().value_data()),
            |a, i, b, j| {
                let bounds = &a.0[i..i + 2];
                let other = &b.0[j..j + 2];
                let len = (bounds[1] - bounds[0]) as usize;
                other[1] - other[0] != len as i32
                    || starts_differ(&a.1[bounds[0] as usize..], &b.1[other[0] as usize..], len)
            },
        );
    }

    fn mark_words<T: ArrowNativeType>(&mut self) {
        let words = |array: &dyn Array| {
            let data = array.to_data();
            arrow_buffer::ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len())
        };
        self.mark(words, |a, i, b, j| a[i] != b[j]);
    }
}

/// Whether the first `len` bytes differ. For short texts, a few comparisons of words are quicker than `memcmp`.
#[inline(always)]
fn starts_differ(a: &[u8], b: &[u8], len: usize) -> bool {
    let word = |bytes: &[u8], at: usize| bytes[at..].first_chunk().map_or(0, |word| u128::from_le_bytes(*word));
    let apart = |at: usize| word(a, at) ^ word(b, at);
    match len {
        ..=16 if a.len().min(b.len()) >= 16 => (apart(0).trailing_zeros() as usize) < 8 * len,
        17..=48 => apart(0) | apart(len / 2 - 8) | apart(len - 16) != 0,
        _ => a[..len] != b[..len],
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;

    use super::*;

    #[test]
    fn texts_differ_exactly_where_their_values_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let text = |random: &mut fastrand::Rng| {
            let len = [0, 5, 16, 17, 33, 47, 48, 49][random.usize(..8)];
            let odd_index = random.usize(..100);
            (0..len).map(|at| if at == odd_index { 'b' } else { 'a' }).collect::<String>()
        };
        let texts: Vec<_> = (0..2000).map(|_| (random.u8(..9) > 0).then(|| text(&mut random))).collect();
        let whole: ArrayRef = Arc::new(StringArray::from(texts.clone()));
        let halves = [vec![whole.slice(0, 1000)], vec![whole.slice(1000, 1000)]];
        let slots = [0; 2].map(|_| {
            (0..50_000).map(|_| Slot { source: random.u32(..2), row: random.u32(..1000) }).collect::<Vec<_>>()
        });
        let value = |slot: &Slot| &texts[(1000 * slot.source + slot.row) as usize];
        let wanted: Vec<_> = slots[0].iter().zip(&slots[1]).map(|(a, b)| value(a) != value(b)).collect();
        assert_eq!(rows_differ([&halves, &halves], [&slots[0], &slots[1]]).unwrap(), wanted);
    }
}
