//! Files as typed rows that go to no table.

use std::path::Path;
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use lalian::internal::{find_name, no_such_column, parallel_map};
use lalian::{Batches, ColumnType, JoinOptions, Options, Result, Snapshot, TableSpec};

use super::{Doubt, Input, ReadOptions, Target};
use crate::source::expand_folders;

/// A file, or a folder of them, with the types that a first load would give it. It can be read again and again.
#[derive(Clone)]
pub struct TypedFile {
    input: Input,
    target: Target,
    schema: SchemaRef,
}

impl TypedFile {
    /// Infers the types, which takes a pass over a file of text. Instants are given in UTC.
    pub fn open(path: impl AsRef<Path>, read: &ReadOptions) -> Result<Self> {
        Self::open_as(path.as_ref(), read, &TableSpec::new(), "UTC", |_| ())
    }

    /// The same, but a column that `types` has too is read as that type, so that `007` stays text where text is wanted.
    pub fn open_with_types(
        path: impl AsRef<Path>,
        read: &ReadOptions,
        types: &TableSpec,
        timezone: &str,
    ) -> Result<Self> {
        Self::open_as(path.as_ref(), read, types, timezone, |_| ())
    }

    fn open_as(
        path: &Path,
        read: &ReadOptions,
        spec: &TableSpec,
        timezone: &str,
        adjust: impl FnOnce(&mut [(String, ColumnType)]),
    ) -> Result<Self> {
        let input = Input::open(&expand_folders(&[path.to_owned()])?, read, &Options::new())?;
        let mut columns = Input::infer(&[&input], spec)?;
        for (name, ty) in columns.iter_mut() {
            *ty = spec.column_type(name).unwrap_or(ty).clone();
        }
        adjust(&mut columns);
        let fields: Vec<_> = columns.iter().map(|(name, ty)| Field::new(name, ty.to_arrow(timezone), true)).collect();
        // Rows are handed on as they are read, so there is no second try, and the spellings must be known first.
        let target = Target { columns, has_all_columns: true, ..Target::of_spec(spec) };
        Ok(Self {
            input: input.surveyed(&target, Doubt::All)?.unwrap_or(input),
            target,
            schema: Arc::new(Schema::new(fields)),
        })
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Its rows, from the start.
    pub fn rows(&self) -> Batches {
        let rows = self.input.rows(self.target.clone());
        let schema = self.schema();
        Batches::new(
            self.schema(),
            parallel_map(rows, Options::new().reader_budget().0, move |rows| rows.convert(&schema)),
        )
    }
}

impl std::fmt::Debug for TypedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TypedFile").field(&self.input.describe()).finish()
    }
}

/// Joins a file of facts, or a folder of them, to a table. See [`Snapshot::join`].
///
/// The facts are read as a first load would be, but with the types of the table's key for the columns that meet it,
/// and those of the columns of `types` for any others that it names.
pub fn join_file(
    snapshot: &Snapshot,
    facts: impl AsRef<Path>,
    types: &TableSpec,
    read: &ReadOptions,
    join: &JoinOptions,
) -> Result<Batches> {
    let schema = snapshot.schema();
    let key_types = schema.key().into_iter().filter_map(|name| schema.column(name)).map(|(_, ty)| ty.clone());
    let spec = join.on().iter().zip(key_types).fold(TableSpec::new(), |spec, (name, ty)| spec.column(name, ty));
    let others = types.columns().iter().filter(|(name, _)| find_name(join.on().iter().map(|on| &**on), name).is_none());
    let spec = others.fold(spec, |spec, (name, ty)| spec.column(name, ty.clone()));
    // Text that is not all times is read as times all the same, so that the one at fault is named with its line.
    let as_times = |columns: &mut [(String, ColumnType)]| {
        let time = find_name(columns.iter().map(|column| column.0.as_str()), join.time());
        if let Some(ty @ ColumnType::String) = time.map(|index| &mut columns[index].1) {
            let is_integer =
                schema.sequence().and_then(|name| schema.column(name)).is_some_and(|(_, ty)| ty.is_integer());
            *ty = if is_integer { ColumnType::Int64 } else { ColumnType::TimestampTz };
        }
    };
    let facts = TypedFile::open_as(facts.as_ref(), read, &spec.key(join.on()), schema.timezone(), as_times)?;
    let names = || facts.schema.fields().iter().map(|field| field.name().as_str());
    if let Some((name, _)) = types.columns().iter().find(|(name, _)| find_name(names(), name).is_none()) {
        return Err(no_such_column(name, names()).at(facts.input.describe()));
    }
    snapshot.join(facts.rows(), join).map_err(|error| error.at(facts.input.describe()))
}
