use std::path::Path;
use std::sync::Arc;

use arrow_schema::{Field, Schema};
use lalian::text::find_name;
use lalian::{Batches, ColumnType, JoinOptions, Options, Result, Snapshot, TableSpec, pipeline};

use crate::read::{Doubt, Input, ReadOptions, Target, expand_folders};

/// Joins a file of facts, or a folder of them, to a table. See [`Snapshot::join`].
///
/// The facts are read as a first load would be, but with the types of the table's key for the columns that meet it.
pub fn join_file(
    snapshot: &Snapshot,
    facts: impl AsRef<Path>,
    read: &ReadOptions,
    join: &JoinOptions,
) -> Result<Batches> {
    let (schema, machine) = (snapshot.schema(), Options::new());
    let input = Input::open(&expand_folders(&[facts.as_ref().to_owned()])?, read, &machine)?;
    let key_types = schema.key().into_iter().filter_map(|name| schema.column(name)).map(|(_, ty)| ty.clone());
    let spec =
        join.on().iter().zip(key_types).fold(TableSpec::new(), |spec, (name, ty)| spec.column(name, ty)).key(join.on());
    let mut columns = Input::infer(&[&input], &spec)?;
    columns.iter_mut().for_each(|(name, ty)| *ty = spec.column_type(name).unwrap_or(ty).clone());
    // Text that is not all times is read as times all the same, so that the one at fault is named with its line.
    let time =
        find_name(columns.iter().map(|column| column.0.as_str()), join.time()).map(|place| &mut columns[place].1);
    if let Some(ty @ ColumnType::String) = time {
        let sequence = schema.sequence().and_then(|name| schema.column(name));
        *ty = if sequence.is_some_and(|(_, ty)| ty.is_integer()) { ColumnType::Int64 } else { ColumnType::TimestampTz };
    }
    let fields = columns.iter().map(|(name, ty)| Field::new(name, ty.to_arrow(schema.timezone()), true));
    let typed = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    // Rows leave as they are joined, so there is no second try, and the spellings must be known first.
    let target = Target { columns, ..Target::of_spec(&spec) };
    let (rows, wanted) = (input.surveyed(&target, Doubt::All)?.as_ref().unwrap_or(&input).rows(target), typed.clone());
    let facts = pipeline::map(rows, machine.reader_budget().0, move |rows| rows.convert(&wanted));
    snapshot.join(Batches::new(typed, facts), join).map_err(|error| error.at(input.describe()))
}
