//! Picks rows from one or several sets of columns.

use arrow_array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::FilterBuilder;

use super::order::Slot;
use crate::Result;

/// The rows at `slots` of `sources`, which have the same columns. There is at least one source.
pub(crate) fn pick(sources: &[&[ArrayRef]], slots: &[Slot]) -> Result<Vec<ArrayRef>> {
    let first = slots.first().copied().unwrap_or_default();
    if slots.iter().all(|slot| slot.source == first.source) {
        return take(sources[first.source as usize], slots.iter().map(|slot| slot.row).collect());
    }
    let indices: Vec<_> = slots.iter().map(|slot| (slot.source as usize, slot.row as usize)).collect();
    let column = |place: usize| {
        let arrays: Vec<&dyn Array> = sources.iter().map(|source| source[place].as_ref()).collect();
        if arrays.iter().all(|array| is_all_null(*array)) {
            return Ok(new_null_array(arrays[0].data_type(), slots.len()));
        }
        Ok(arrow_select::interleave::interleave(&arrays, &indices)?)
    };
    (0..sources[0].len()).map(column).collect()
}

fn is_all_null(array: &dyn Array) -> bool {
    array.logical_null_count() == array.len()
}

/// Copies nothing if the rows follow one another.
pub(crate) fn take(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    if rows.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        let start = rows.first().map_or(0, |&row| row as usize);
        return Ok(columns.iter().map(|column| column.slice(start, rows.len())).collect());
    }
    let rows = UInt32Array::from(rows);
    let column = |column: &ArrayRef| match is_all_null(column) {
        true => Ok(new_null_array(column.data_type(), rows.len())),
        false => Ok(arrow_select::take::take(column, &rows, None)?),
    };
    columns.iter().map(column).collect()
}

pub(crate) fn filter(columns: &[ArrayRef], keep: BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let predicate = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
    columns.iter().map(|column| Ok(predicate.filter(column)?)).collect()
}
