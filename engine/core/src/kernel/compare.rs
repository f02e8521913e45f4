//! Finds which pairs of rows differ. Values are canonical, so equal values have equal bytes.

use arrow_array::Array;
use arrow_array::cast::AsArray;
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
            let (a, b) = (left.as_boolean(), right.as_boolean());
            both.mark(|i, j| a.value(i) != b.value(j));
        }
        (DataType::Utf8, _) => {
            let (a, b) = (left.as_string::<i32>(), right.as_string::<i32>());
            both.mark(|i, j| a.value(i) != b.value(j));
        }
        (DataType::Binary, _) => {
            let (a, b) = (left.as_binary::<i32>(), right.as_binary::<i32>());
            both.mark(|i, j| a.value(i) != b.value(j));
        }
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

    fn mark_words<T: ArrowNativeType>(&mut self) {
        let (left, right) = (self.left.to_data(), self.right.to_data());
        let (a, b) = (left.buffer::<T>(0), right.buffer::<T>(0));
        self.mark(|i, j| a[i] != b[j]);
    }
}
