//! The columns that some files would give a new table, or need of an existing one.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use lalian::internal::{common_type, find_name};
use lalian::{ColumnType, Error, ErrorKind, Result, TableSchema, TableSpec};

use super::file::Source;
use super::infer::{self, Guess};
use super::text_batch::{Kind, TextBatch};
use super::{Doubt, Input, Target, columnar, events};

impl Input {
    /// The columns of the first input, in the types that hold every value that any of `inputs` has for them.
    pub(crate) fn infer(inputs: &[&Self], spec: &TableSpec) -> Result<Vec<(String, ColumnType)>> {
        let target = Target::of_spec(spec);
        let mut columns = Self::guess_all(inputs, target.clone(), spec)?;
        let is_text = |(name, guess): &&(String, Guess)| {
            !matches!(guess, Guess::NoValues | Guess::Stored(_))
                && guess.clone().column_type(target.is_key(name)) == ColumnType::String
        };
        let texts: Vec<String> = columns.iter().filter(is_text).map(|column| column.0.clone()).collect();
        // A fault in a survey comes again when its file is loaded, and a later day's must not stop the first.
        let surveyed: Vec<_> =
            inputs.iter().map(|input| input.surveyed(&target, Doubt::Columns(&texts)).ok().flatten()).collect();
        if surveyed.iter().any(Option::is_some) {
            let inputs: Vec<_> =
                surveyed.iter().zip(inputs).map(|(surveyed, plain)| surveyed.as_ref().unwrap_or(plain)).collect();
            columns = Self::guess_all(&inputs, target, spec)?;
        }
        if let (Some(input), true) = (inputs.first(), columns.is_empty() && spec.columns().is_empty()) {
            return Err(Error::invalid(format_args!("{} has no rows to take columns from", input.describe())));
        }
        let keys: Vec<_> = spec
            .key_columns()
            .iter()
            .filter_map(|key| find_name(columns.iter().map(|column| &*column.0), key))
            .collect();
        Ok(columns
            .into_iter()
            .enumerate()
            .map(|(index, (name, guess))| (name, guess.column_type(keys.contains(&index))))
            .collect())
    }

    /// The type of each column that the table lacks, and of each whose values need a wider one than it has.
    pub(crate) fn needs(&self, schema: &TableSchema, spec: &TableSpec) -> Result<Vec<(String, ColumnType)>> {
        let mut target = Target { has_all_columns: false, ..Target::of_table(schema) };
        target.columns.extend(spec.columns().iter().filter(|(name, _)| schema.column(name).is_none()).cloned());
        let needed = |(name, guess): (String, Guess)| {
            let ty = match schema.column(&name) {
                Some((_, stored)) => guess.wider_than(stored)?,
                None => spec.column_type(&name).cloned().unwrap_or_else(|| guess.column_type(false)),
            };
            Some((name, ty))
        };
        let mut needs: Vec<_> =
            Self::guess_all(&[self], target.clone(), &TableSpec::new())?.into_iter().filter_map(needed).collect();
        // A wider type is no cause by itself: pandas writes integers with a NULL among them as floats.
        let may_not_fit = |(name, ty): &(String, ColumnType)| {
            let (name, stored) =
                schema.column(name).filter(|(_, stored)| common_type(stored, ty).as_ref() != Some(stored))?;
            Some(Arc::new(Schema::new(vec![Field::new(name, stored.to_arrow(schema.timezone()), true)])))
        };
        let (mut doubtful, mut too_narrow): (Vec<_>, _) = (needs.iter().filter_map(may_not_fit).collect(), Vec::new());
        let mut batches = self.rows(target);
        while !doubtful.is_empty()
            && let Some(rows) = batches.next().transpose()?
        {
            let misfits = doubtful
                .extract_if(.., |stored| rows.convert(stored).is_err_and(|error| error.kind() == ErrorKind::Misfit));
            too_narrow.extend(misfits.map(|stored| stored.field(0).name().clone()));
        }
        needs.retain(|(name, _)| {
            schema.column(name).is_none_or(|(name, _)| too_narrow.iter().any(|narrow| narrow == name))
        });
        Ok(needs)
    }

    /// The columns that `typed` has are passed over.
    fn guess_all(inputs: &[&Self], target: Target, typed: &TableSpec) -> Result<Vec<(String, Guess)>> {
        let target = Arc::new(target);
        let mut columns = Vec::<(String, Guess)>::new();
        for (number, input) in inputs.iter().enumerate() {
            for source in &input.sources {
                let mut found = match input.guess(source, &target, typed) {
                    // A later day's fault is reported when its turn comes, and the days before it still load.
                    Err(_) if number > 0 => continue,
                    found => found?,
                };
                let op_column = input.options.flag_column().and_then(|op| find_name(found.iter().map(|c| &*c.0), op));
                if let Some(index) = op_column {
                    drop(found.remove(index));
                }
                let known = columns.len();
                for (name, guess) in found {
                    match find_name(columns[..known].iter().map(|column| &*column.0), &name) {
                        Some(index) => columns[index].1.merge(guess),
                        None => columns.extend((number == 0).then(|| (name.trim().to_owned(), guess))),
                    }
                }
            }
        }
        // The time of an event is no column of its row, and goes after those.
        columns.sort_by_key(|column| {
            column.0 == events::EVENT_TIME && inputs.iter().any(|input| input.options.has_events())
        });
        Ok(columns)
    }

    fn guess(&self, source: &Source, target: &Arc<Target>, typed: &TableSpec) -> Result<Vec<(String, Guess)>> {
        if source.format.is_typed() {
            let stored = |field: &Arc<Field>| {
                let spec =
                    TableSpec::from_arrow(&Schema::new([field.clone()])).map_err(|error| error.at(&source.name))?;
                let known = spec.column_type(field.name()).filter(|_| *field.data_type() != DataType::Null);
                Ok((field.name().clone(), known.cloned().map(Guess::Stored).unwrap_or_default()))
            };
            return columnar::schema(source, target)?.fields().iter().map(stored).collect();
        }
        let typed = typed.clone();
        let table = target.clone();
        let mut columns = Vec::<(String, Guess)>::new();
        let guess = move |batch: TextBatch| Ok((batch.kind, infer::guess_columns(&batch, &typed, &table)));
        for found in self.text_batches(source, target, self.effort.task_bytes / 2, guess)?.0 {
            let (kind, found) = found?;
            for (index, (name, guess)) in found.into_iter().enumerate() {
                let index = if kind == Kind::Delimited {
                    Some(index)
                } else {
                    columns.iter().position(|column| column.0 == name)
                };
                match index.and_then(|index| columns.get_mut(index)) {
                    Some(column) => column.1.merge(guess),
                    None => columns.push((name, guess)),
                }
            }
        }
        Ok(columns)
    }
}
