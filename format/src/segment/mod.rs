//! A segment: a standard Parquet file of rows sorted by key, position and version, and its key index.

mod column;
mod page;
mod read;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

pub use self::column::{ColumnDecoder, ColumnKind};
pub use self::read::{PageBounds, SegmentData};
pub use self::write::{EncodedSegment, Layout, encode, encode_index};
use crate::index::Stamp;
pub use crate::model::segment::{Bounds, SegmentMeta};
use crate::{ColumnType, FieldId};

/// The columns that follow the user's in every segment. Their field ids count down from the top.
const HIDDEN: [(&str, DataType); 4] = [
    ("_lalian_version", DataType::Int64),
    ("_lalian_position", DataType::Int64),
    ("_lalian_tombstone", DataType::Boolean),
    ("_lalian_end_version", DataType::Int64),
];
const TOP_FIELD_ID: u32 = 2_000_000_000;

/// Rows in the order of a segment, ready to be stored.
#[derive(Debug, Clone)]
pub struct StoredRows {
    /// The values, in the table's columns of today.
    pub columns: Vec<ArrayRef>,
    /// The encoded keys.
    pub keys: BinaryArray,
    /// The rest.
    pub stamps: Vec<Stamp>,
}

impl StoredRows {
    /// `len` rows from `start` on.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            columns: self.columns.iter().map(|column| column.slice(start, len)).collect(),
            keys: self.keys.slice(start, len),
            stamps: self.stamps[start..start + len].to_vec(),
        }
    }

    /// About how much memory the rows take.
    pub fn memory_bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(|column| array_bytes(column)).sum();
        columns + array_bytes(&self.keys) + size_of_val(self.stamps.as_slice())
    }
}

/// The memory behind the rows of `array`, leaving out the rest of any buffer that it is a slice of.
pub fn array_bytes(array: &dyn Array) -> usize {
    use arrow_array::cast::AsArray;
    match array.data_type() {
        DataType::List(_) => {
            let offsets = array.as_list::<i32>().value_offsets();
            let first = offsets[0] as usize;
            let end = offsets[array.len()] as usize;
            size_of_val(offsets) + array_bytes(&array.as_list::<i32>().values().slice(first, end - first))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| array_bytes(field)).sum(),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
    }
}

fn schema<'a>(columns: impl Iterator<Item = (FieldId, &'a str, &'a ColumnType)>, timezone: &str) -> SchemaRef {
    let visible = columns.map(|(id, name, ty)| (id.0, name, ty.to_arrow(timezone)));
    let hidden = HIDDEN.into_iter().zip(0..).map(|((name, ty), index)| (TOP_FIELD_ID - index, name, ty));
    let fields = visible.chain(hidden).map(|(id, name, ty)| {
        Field::new(name, ty, true)
            .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
