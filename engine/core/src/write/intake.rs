//! Checks a batch of input, and puts it in the table's columns and types. Whatever is refused is named with its place.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, UInt8Array, UInt64Array, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use lalian_format::key;
use lalian_format::segment::array_bytes;

use super::chunk::Chunk;
use super::options::MOST_MICROS_AHEAD;
use super::rows::{Origin, Rows};
use crate::convert::convert;
use crate::error::quoted;
use crate::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::schema::list_names;
use crate::text::print_value;
use crate::value::describe_misfit;
use crate::{Error, ErrorKind, Operation, Result, TableSchema};

/// A place in the input is the number of its origin above these bits, and its line or row in them.
const NUMBER_BITS: u32 = 44;

/// The sources of a write's input, so that one number can say where a row came from.
#[derive(Debug, Default)]
pub(super) struct Origins(Vec<Origin>);

impl Origins {
    pub(super) fn number(&mut self, origin: Origin) -> u64 {
        if self.0.last() != Some(&origin) {
            self.0.push(origin);
        }
        self.0.len() as u64 - 1
    }

    pub(super) fn describe(&self, place: Option<u64>) -> String {
        let described = place
            .and_then(|place| Some(self.0.get((place >> NUMBER_BITS) as usize)?.place(place % (1 << NUMBER_BITS))));
        described.map_or("the input".into(), |place| place.to_string())
    }
}

pub(super) struct Intake {
    pub(super) schema: TableSchema,
    pub(super) operation: Operation,
    pub(super) partial: bool,
    pub(super) allow_missing: bool,
    pub(super) now_micros: i64,
}

/// The first thing wrong with a batch.
#[derive(Default)]
struct FirstFault(Option<(usize, Error)>);

impl FirstFault {
    fn note(&mut self, row: Option<usize>, error: impl FnOnce(usize) -> Error) {
        if let Some(row) = row.filter(|&row| self.0.as_ref().is_none_or(|(first, _)| row < *first)) {
            self.0 = Some((row, error(row)));
        }
    }
}

/// Pairs columns that the input lacks with ones that the table lacks: by likeness of name, and then by place.
fn likely_renames(mut gone: Vec<(usize, &str)>, mut new: Vec<(usize, &str)>) -> Vec<(String, String)> {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let are_alike = |a: &str, b: &str| a.len().min(b.len()) > 2 && (a.contains(b) || b.contains(a));
    let mut renames = Vec::new();
    for by_name in [true, false] {
        gone.retain(|old| {
            let is_likely = |new: &(usize, &str)| {
                if by_name { are_alike(&letters(old.1), &letters(new.1)) } else { old.0 == new.0 }
            };
            let found =
                new.iter().position(is_likely).map(|at| (old.0, old.1.to_owned(), new.remove(at).1.trim().to_owned()));
            found.map(|rename| renames.push(rename)).is_none()
        });
    }
    renames.sort();
    renames.into_iter().map(|(_, old, new)| (old, new)).collect()
}

fn true_rows(flags: &BooleanArray) -> BooleanBuffer {
    flags.nulls().map_or(flags.values().clone(), |nulls| flags.values() & nulls.inner())
}

impl Intake {
    pub(super) fn accept(&self, rows: &Rows, origin: u64) -> Result<Chunk> {
        let (schema, len) = (&self.schema, rows.batch.num_rows());
        let in_source = |error: Error| rows.source.iter().fold(error, Error::at);
        let given = self.match_columns(rows).map_err(in_source)?;
        let deletes = match (&rows.deletes, self.operation) {
            (_, Operation::Delete) => BooleanBuffer::new_set(len),
            (None, _) => BooleanBuffer::new_unset(len),
            (Some(deletes), Operation::Upsert) => true_rows(deletes),
            (Some(_), operation) => {
                return Err(Error::invalid(format_args!("a {operation} takes no rows flagged as deletes")));
            }
        };
        let (mut values, mut fault) = (Vec::with_capacity(given.len()), FirstFault::default());
        for (place, column) in given.iter().enumerate() {
            values.push(self.accept_column(place, *column, &deletes, &mut fault).map_err(in_source)?);
        }
        let positions = match schema.sequence_place().filter(|_| self.operation != Operation::Delete) {
            Some(place) => Some(self.positions(place, &values[place], &mut fault)?),
            None => None,
        };
        if let Some((row, error)) = fault.0 {
            return Err(error.at(rows.origin().place(rows.number(row))));
        }
        let keys = key::encode(&schema.key_places().iter().map(|&place| values[place].clone()).collect::<Vec<_>>())?;
        let place = |row| origin << NUMBER_BITS | (rows.number(row) % (1 << NUMBER_BITS));
        let places = matches!(self.operation, Operation::Sync | Operation::Import)
            .then(|| UInt64Array::from_iter_values((0..len).map(place)));
        let unsent = if self.partial { self.unsent(rows, &given)? } else { Vec::new() };
        Ok(Chunk::new(
            keys,
            UInt8Array::from_iter_values(deletes.iter().map(u8::from)),
            positions,
            places,
            values,
            unsent,
        ))
    }

    fn identifies_rows(&self, place: usize) -> bool {
        let is_sequence = self.schema.sequence_place() == Some(place) && self.operation != Operation::Delete;
        is_sequence || self.schema.key_places().contains(&place)
    }

    /// The input's column for each of the table's.
    fn match_columns<'a>(&self, rows: &'a Rows) -> Result<Vec<Option<&'a ArrayRef>>> {
        let (schema, fields) = (&self.schema, rows.batch.schema_ref().fields());
        let (mut given, mut unknown) = (vec![None; schema.width()], Vec::new());
        for (at, (field, column)) in fields.iter().zip(rows.batch.columns()).enumerate() {
            match schema.find(field.name()) {
                place
                    if self.operation == Operation::Delete
                        && !place.is_some_and(|place| self.identifies_rows(place)) => {}
                None => unknown.push((at, field.name().as_str())),
                Some(place) if given[place].replace(column).is_some() => {
                    return Err(Error::invalid(format_args!(
                        "the column {} is there twice",
                        quoted(schema.name(place))
                    )));
                }
                Some(_) => {}
            }
        }
        let absent = || (0..schema.width()).filter(|&place| given[place].is_none());
        let names = |places: &mut dyn Iterator<Item = usize>| list_names(places.map(|place| schema.name(place)));
        let may_lack_values = self.partial || self.allow_missing || self.operation == Operation::Delete;
        let (kind, message) = if !unknown.is_empty() {
            let mut message = format!("the table has no column {}", list_names(unknown.iter().map(|(_, name)| *name)));
            if absent().next().is_some() && !self.partial {
                message += &format!(", and the input lacks {}", names(&mut absent()));
            }
            let gone: Vec<_> = absent().filter(|_| !self.partial).map(|place| (place, schema.name(place))).collect();
            return Err(Error::unknown_column(message, likely_renames(gone, unknown)));
        } else if absent().any(|place| self.identifies_rows(place)) {
            let needed = names(&mut absent().filter(|&place| self.identifies_rows(place)));
            (ErrorKind::Invalid, format!("the input lacks {needed}, which every row needs"))
        } else if !may_lack_values && absent().next().is_some() {
            (ErrorKind::MissingColumn, format!("the input lacks the table's column {}", names(&mut absent())))
        } else {
            return Ok(given);
        };
        Err(Error::new(kind, message))
    }

    fn accept_column(
        &self,
        place: usize,
        given: Option<&ArrayRef>,
        deletes: &BooleanBuffer,
        fault: &mut FirstFault,
    ) -> Result<ArrayRef> {
        let (schema, column_name) = (&self.schema, || format!("column {}", quoted(self.schema.name(place))));
        let Some(given) = given else { return Ok(new_null_array(schema.data_type(place), deletes.len())) };
        let converted = convert(given, schema.ty(place), schema.zone()).map_err(|error| error.at(column_name()))?;
        let (values, is_needed) = (converted.values, self.identifies_rows(place));
        fault.note(converted.misfits.into_iter().find(|&row| is_needed || !deletes.value(row)), |row| {
            Error::misfit(
                describe_misfit(given, row, schema.ty(place)),
                schema.name(place),
                !is_needed && !schema.ty(place).is_nested(),
            )
            .at(column_name())
        });
        let most = if is_needed { MAX_KEY_BYTES } else { MAX_VALUE_BYTES };
        let bytes = |row: usize| array_bytes(&values.slice(row, 1));
        let too_long = || match values.data_type() {
            DataType::Utf8 => values.as_string::<i32>().offsets().lengths().position(|len| len > most),
            DataType::Binary => values.as_binary::<i32>().offsets().lengths().position(|len| len > most),
            other if other.is_nested() && array_bytes(&values) > most => {
                (0..values.len()).find(|&row| bytes(row) > most)
            }
            _ => None,
        };
        fault.note(too_long(), |_| {
            let what = if is_needed { "key" } else { "value" };
            Error::invalid(format_args!("{}: the {what} is over the limit of {most} bytes", column_name()))
        });
        if is_needed && let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
            let role = if schema.sequence_place() == Some(place) { "a sequence" } else { "a key" };
            fault.note(nulls.iter().position(|is_valid| !is_valid), |_| {
                Error::invalid(format_args!("{}: {role} cannot be NULL or empty", column_name()))
            });
        }
        if schema.key_places().contains(&place) || deletes.count_set_bits() == 0 || is_needed {
            return Ok(values);
        }
        // A tombstone keeps nothing of the row that it came in.
        Ok(arrow_select::nullif::nullif(&values, &BooleanArray::new(deletes.clone(), None))?)
    }

    fn positions(&self, place: usize, sequence: &ArrayRef, fault: &mut FirstFault) -> Result<Int64Array> {
        let positions = self.schema.positions_of(sequence)?;
        let (latest, complaint) = match self.schema.has_integer_positions() {
            true => (i64::MAX, "is too large for a sequence"),
            false => (self.now_micros + MOST_MICROS_AHEAD, "is more than 24 hours ahead of the clock"),
        };
        let is_wrong =
            |row: &usize| sequence.is_valid(*row) && (positions.is_null(*row) || positions.value(*row) > latest);
        fault.note((0..positions.len()).find(is_wrong), |row| {
            let (name, value) = (quoted(self.schema.name(place)), quoted(&print_value(sequence, row)));
            Error::invalid(format_args!("column {name}: {value} {complaint}"))
        });
        Ok(positions)
    }

    fn unsent(&self, rows: &Rows, given: &[Option<&ArrayRef>]) -> Result<Vec<BooleanArray>> {
        let all = |is_unsent| BooleanBuffer::collect_bool(rows.batch.num_rows(), |_| is_unsent);
        let mut unsent: Vec<_> = given.iter().map(|column| all(column.is_none())).collect();
        for (name, flags) in &rows.unsent {
            let place = self.schema.place(name)?;
            unsent[place] = &unsent[place] | &true_rows(flags);
        }
        Ok(unsent.into_iter().map(|rows| BooleanArray::new(rows, None)).collect())
    }
}
