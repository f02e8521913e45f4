//! Finds which pairs of rows differ. Values are canonical, so equal values have equal bytes.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, Utf8Type};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, SortOptions};

use crate::Result;

/// Sets `differs` for each pair whose row of `left` and row of `right` are not equal. NULL equals NULL.
pub(crate) fn mark_differences(
    left: &dyn Array,
    right: &dyn Array,
    pairs: &[(u32, u32)],
    differs: &mut [bool],
) -> Result<()> {
    let mut both = Both { left, right, pairs, differs };
    match (left.data_type(), left.data_type().primitive_width()) {
        (DataType::Boolean, _) => {
            let (a, b) = (left.as_boolean().values(), right.as_boolean().values());
            both.mark(|i, j| a.value(i) != b.value(j));
        }
        (DataType::Utf8, _) => both.mark_bytes::<Utf8Type>(),
        (DataType::Binary, _) => both.mark_bytes::<BinaryType>(),
        (_, Some(1)) => both.mark_words::<u8>(),
        (_, Some(2)) => both.mark_words::<u16>(),
        (_, Some(4)) => both.mark_words::<u32>(),
        (_, Some(8)) => both.mark_words::<u64>(),
        (_, Some(16)) => both.mark_words::<i128>(),
        _ => {
            let compare = arrow_ord::ord::make_comparator(left, right, SortOptions::default())?;
            both.mark(|i, j| compare(i, j).is_ne());
        }
    }
    Ok(())
}

struct Both<'a> {
    left: &'a dyn Array,
    right: &'a dyn Array,
    pairs: &'a [(u32, u32)],
    differs: &'a mut [bool],
}

impl Both<'_> {
    fn mark(&mut self, values_differ: impl Fn(usize, usize) -> bool) {
        let rows = self.pairs.iter().map(|&(i, j)| (i as usize, j as usize)).zip(self.differs.iter_mut());
        if self.left.null_count() == 0 && self.right.null_count() == 0 {
            return rows.for_each(|((i, j), differs)| *differs |= values_differ(i, j));
        }
        let (left, right) = (self.left.nulls(), self.right.nulls());
        for ((i, j), differs) in rows {
            let (has_left, has_right) = (left.is_none_or(|n| n.is_valid(i)), right.is_none_or(|n| n.is_valid(j)));
            *differs |= has_left != has_right || (has_left && values_differ(i, j));
        }
    }

    /// In a snapshot, runs of neighbours meet runs of neighbours and are mostly equal, so one comparison settles many.
    fn mark_bytes<T: ByteArrayType<Offset = i32>>(&mut self) {
        const RUN: usize = 16;
        let (left, right) = (self.left, self.right);
        let [a, b] =
            [left, right].map(|array| (array.as_bytes::<T>().value_offsets(), array.as_bytes::<T>().value_data()));
        let bytes_differ = |i: usize, j: usize, len: usize| {
            a.1[a.0[i] as usize..a.0[i + len] as usize] != b.1[b.0[j] as usize..b.0[j + len] as usize]
        };
        for (pairs, differs) in self.pairs.chunks(RUN).zip(self.differs.chunks_mut(RUN)) {
            let (i, j) = (pairs[0].0 as usize, pairs[0].1 as usize);
            let is_run = pairs
                .iter()
                .zip(0..)
                .fold(true, |so_far, (pair, at)| so_far & (*pair == (pairs[0].0 + at, pairs[0].1 + at)));
            let have_same_lengths = || {
                let ends = a.0[i..=i + pairs.len()].iter().zip(&b.0[j..=j + pairs.len()]);
                ends.fold(true, |so_far, (x, y)| so_far & (x - y == a.0[i] - b.0[j]))
            };
            match is_run && have_same_lengths() && !bytes_differ(i, j, pairs.len()) {
                true => Both { left, right, pairs, differs }.mark(|_, _| false),
                false => Both { left, right, pairs, differs }.mark(|i, j| bytes_differ(i, j, 1)),
            }
        }
    }

    fn mark_words<T: ArrowNativeType>(&mut self) {
        let (left, right) = (self.left.to_data(), self.right.to_data());
        let (a, b) = (left.buffer::<T>(0), right.buffer::<T>(0));
        self.mark(|i, j| a[i] != b[j]);
    }
}
