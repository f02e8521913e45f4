//! How much memory rows will take once each has its own copy of its values.
//!
//! A dictionary or a view can stand for one huge value a million times. So input is cut by this size, before anything
//! copies it.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;
use lalian_format::segment::array_bytes;

fn shares_values(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(..) | DataType::Utf8View | DataType::BinaryView => true,
        DataType::List(item) | DataType::LargeList(item) => shares_values(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| shares_values(field.data_type())),
        _ => false,
    }
}

/// `array` is a part of some batch. Only its own rows count.
fn expanded_bytes(array: &dyn Array) -> usize {
    const VIEW_BYTES: usize = 4;
    let view_lengths = |views: &[u128]| views.iter().map(|&view| VIEW_BYTES + view as u32 as usize).sum();
    let items = |values: &ArrayRef, first: usize, end: usize| expanded_bytes(&values.slice(first, end - first));
    match array.data_type() {
        data_type if !shares_values(data_type) => array_bytes(array),
        DataType::Utf8View => view_lengths(array.as_string_view().views()),
        DataType::BinaryView => view_lengths(array.as_binary_view().views()),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            items(lists.values(), lists.value_offsets()[0] as usize, lists.value_offsets()[lists.len()] as usize)
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            items(lists.values(), lists.value_offsets()[0] as usize, lists.value_offsets()[lists.len()] as usize)
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| expanded_bytes(field)).sum(),
        _ => dictionary_bytes(array),
    }
}

fn dictionary_bytes(array: &dyn Array) -> usize {
    let dictionary = array.as_any_dictionary();
    let values = dictionary.values();
    if values.is_empty() {
        return 0;
    }
    let bytes_of: Box<dyn Fn(usize) -> usize> = match values.data_type() {
        DataType::Utf8 => Box::new(|key| values.as_string::<i32>().value_length(key) as usize),
        DataType::LargeUtf8 => Box::new(|key| values.as_string::<i64>().value_length(key) as usize),
        DataType::Utf8View => Box::new(|key| values.as_string_view().views()[key] as u32 as usize),
        other => match other.primitive_width() {
            Some(width) => return width * array.len(),
            None => Box::new(|key| expanded_bytes(&values.slice(key, 1))),
        },
    };
    dictionary.normalized_keys().into_iter().map(bytes_of).sum()
}

/// Consecutive ranges of the rows of `batch`, each about `most_rows` and `most_bytes` at most, or else a single row.
/// An empty batch is one range.
pub fn cut_batch(batch: &RecordBatch, most_rows: usize, most_bytes: usize) -> Vec<Range<usize>> {
    let mut done = Vec::new();
    let mut waiting = Vec::from_iter(std::iter::once(0..batch.num_rows()));
    while let Some(rows) = waiting.pop() {
        let bytes: usize =
            batch.columns().iter().map(|column| expanded_bytes(&column.slice(rows.start, rows.len()))).sum();
        // Even pieces of uneven rows come out a little over, and are not worth cutting again for that.
        let slack = if rows.len() == batch.num_rows() { 1 } else { 2 };
        let pieces = rows.len().div_ceil(most_rows).max(bytes.div_ceil(slack * most_bytes)).min(rows.len());
        if pieces <= 1 {
            done.push(rows);
            continue;
        }
        let step = rows.len().div_ceil(pieces);
        let starts: Vec<usize> = rows.clone().step_by(step).collect();
        waiting.extend(starts.into_iter().rev().map(|start| start..rows.end.min(start + step)));
    }
    done
}
