//! The rows of a small commit, as the log holds them.
//!
//! An event is its position less the commit's time, its key as a cell, and its values as a cell that is NULL for a
//! tombstone. The values are a cell for each column outside the key. A cell is its length plus one, or 0 for NULL,
//! and then its bytes. Those of a list or a struct are more cells.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, ListArray, StringArray, StructArray, make_array};
use arrow_buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use crate::Position;
use crate::codec::varint;

/// Some bytes, or NULL.
pub type Cell<'a> = Option<&'a [u8]>;

/// One event of a small commit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct InlineEvent<'a> {
    /// When it takes effect.
    pub position: Position,
    /// Its encoded key.
    pub key: &'a [u8],
    /// Its values, or `None` for a tombstone.
    pub values: Cell<'a>,
}

/// Appends one cell.
#[inline]
pub fn put_cell(cell: Cell, out: &mut Vec<u8>) {
    varint::put(cell.map_or(0, |bytes| bytes.len() as u64 + 1), out);
    out.extend_from_slice(cell.unwrap_or_default());
}

/// Takes one cell from the front of `rest`, unless it is malformed.
#[inline]
pub fn take_cell<'a>(rest: &mut &'a [u8]) -> Option<Cell<'a>> {
    varint::take(rest)?.checked_sub(1).map_or(Some(None), |len| rest.split_off(..len.try_into().ok()?).map(Some))
}

impl<'a> InlineEvent<'a> {
    /// Appends the event to the rows of a commit at `time`.
    #[inline]
    pub fn put(&self, time: Position, out: &mut Vec<u8>) {
        varint::put_signed(self.position.0.wrapping_sub(time.0), out);
        put_cell(Some(self.key), out);
        put_cell(self.values, out);
    }

    /// Takes one event from the front of the rows of a commit at `time`, unless it is malformed.
    #[inline]
    pub fn take(time: Position, rest: &mut &'a [u8]) -> Option<Self> {
        let position = Position(varint::take_signed(rest)?.wrapping_add(time.0));
        Some(Self { position, key: take_cell(rest)??, values: take_cell(rest)? })
    }
}

/// Appends a cell for `row` of each of `columns`.
pub fn put_values<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>, row: usize, out: &mut Vec<u8>) {
    for column in columns {
        let mut nested = Vec::new();
        match column.data_type() {
            _ if column.is_null(row) => put_cell(None, out),
            DataType::Boolean => put_cell(Some(&[column.as_boolean().value(row).into()]), out),
            DataType::Utf8 => put_cell(Some(column.as_string::<i32>().value(row).as_bytes()), out),
            DataType::Binary => put_cell(Some(column.as_binary::<i32>().value(row)), out),
            DataType::List(_) => {
                let items = column.as_list::<i32>().value(row);
                for item in 0..items.len() {
                    put_values([&items], item, &mut nested);
                }
                put_cell(Some(&nested), out);
            }
            DataType::Struct(_) => {
                put_values(column.as_struct().columns().iter().collect::<Vec<_>>(), row, &mut nested);
                put_cell(Some(&nested), out);
            }
            other => {
                let width = other.primitive_width().unwrap_or(0);
                let data = column.to_data();
                put_cell(Some(&data.buffers()[0][(data.offset() + row) * width..][..width]), out);
            }
        }
    }
}

/// The columns of `rows`, each of which is a cell for each of `types` or else NULL. `None` if one is malformed.
pub fn take_columns<'a>(types: impl IntoIterator<Item = &'a DataType>, mut rows: Vec<Cell>) -> Option<Vec<ArrayRef>> {
    let mut columns = Vec::new();
    for data_type in types {
        let cells = rows.iter_mut().map(|rest| rest.as_mut().map_or(Some(None), take_cell));
        columns.push(to_column(data_type, cells.collect::<Option<_>>()?)?);
    }
    rows.iter().flatten().all(|rest| rest.is_empty()).then_some(columns)
}

fn to_column(data_type: &DataType, cells: Vec<Cell>) -> Option<ArrayRef> {
    let nulls = Some(cells.iter().map(Option::is_some).collect::<NullBuffer>()).filter(|nulls| nulls.null_count() > 0);
    i32::try_from(cells.iter().flatten().map(|bytes| bytes.len()).sum::<usize>()).ok()?;
    Some(match data_type {
        DataType::Boolean => Arc::new(BooleanArray::new(cells.iter().map(|cell| *cell == Some(&[1])).collect(), nulls)),
        DataType::Binary => Arc::new(BinaryArray::from_opt_vec(cells)),
        DataType::Utf8 => Arc::new(StringArray::try_from_binary(BinaryArray::from_opt_vec(cells)).ok()?),
        DataType::List(field) => {
            let mut items = Vec::new();
            let mut offsets = vec![0];
            for mut rest in cells.into_iter().map(Option::unwrap_or_default) {
                while !rest.is_empty() {
                    items.push(take_cell(&mut rest)?);
                }
                offsets.push(items.len() as i32);
            }
            let items = to_column(field.data_type(), items)?;
            Arc::new(ListArray::try_new(field.clone(), OffsetBuffer::new(offsets.into()), items, nulls).ok()?)
        }
        DataType::Struct(fields) => {
            let columns = take_columns(fields.iter().map(|field| field.data_type()).collect::<Vec<_>>(), cells)?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls).ok()?)
        }
        other => {
            let width = other.primitive_width()?;
            let mut values = MutableBuffer::new(cells.len() * 8);
            for cell in &cells {
                values.extend_from_slice(Some(cell.unwrap_or(&[0; 16][..width])).filter(|bytes| bytes.len() == width)?);
            }
            make_array(
                ArrayData::builder(other.clone())
                    .len(cells.len())
                    .nulls(nulls)
                    .add_buffer(values.into())
                    .build()
                    .ok()?,
            )
        }
    })
}
