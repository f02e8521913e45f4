//! Files as batches of rows. Text stays text here: the table reads it by its own types.

mod blocks;
mod columnar;
mod csv;
mod encoding;
mod events;
mod header;
mod infer;
mod json;
mod operations;
mod options;
mod source;
mod spelling;
mod stream;
mod text;
mod text_batch;
mod workbook;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use lalian::text::find_name;
use lalian::{ColumnType, Error, ErrorKind, Options, Result, Rows, TableSchema, TableSpec, common_type};

use self::infer::Guess;
pub use self::options::ReadOptions;
use self::source::Source;
pub(crate) use self::source::expand_folders;
pub(crate) use self::stream::GivenRows;
pub(crate) use self::text::Doubt;
use self::text_batch::{Kind, TextBatch};

/// The threads that read, and about how many bytes each takes at a time.
#[derive(Debug, Clone, Copy)]
struct Effort {
    threads: usize,
    task_bytes: usize,
}

type Stream<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

fn stream_or_error<T: Send + 'static>(opened: Result<Stream<T>>) -> Stream<T> {
    opened.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
}

/// What a reader must know of the table. Before a first load that is only what the caller has said.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub(crate) columns: Vec<(String, ColumnType)>,
    pub(crate) key: Vec<String>,
    pub(crate) sequence: Option<String>,
}

impl Target {
    pub(crate) fn of_table(schema: &TableSchema) -> Self {
        let columns = schema.columns().map(|(name, ty)| (name.to_owned(), ty.clone())).collect();
        Self {
            columns,
            key: schema.key().into_iter().map(String::from).collect(),
            sequence: schema.sequence().map(String::from),
        }
    }

    pub(crate) fn of_spec(spec: &TableSpec) -> Self {
        Self {
            columns: spec.columns().to_vec(),
            key: spec.key_columns().to_vec(),
            sequence: spec.sequence_column().map(String::from),
        }
    }

    fn column(&self, name: &str) -> Option<&(String, ColumnType)> {
        find_name(self.columns.iter().map(|column| column.0.as_str()), name).map(|place| &self.columns[place])
    }

    fn is_key(&self, name: &str) -> bool {
        find_name(self.key.iter().map(String::as_str), name).is_some()
    }

    fn type_of(&self, name: &str) -> Option<&ColumnType> {
        self.column(name).map(|column| &column.1)
    }
}

/// The files of one commit.
#[derive(Clone)]
pub(crate) struct Input {
    sources: Vec<Source>,
    options: ReadOptions,
    effort: Effort,
    machine: Options,
}

impl Input {
    pub(crate) fn open(files: &[PathBuf], options: &ReadOptions, machine: &Options) -> Result<Self> {
        let sources = files.iter().map(|path| Source::open(path, options.format)).collect::<Result<_>>()?;
        Ok(Self::of_sources(sources, options, machine))
    }

    pub(crate) fn of_rows(rows: &GivenRows, options: &ReadOptions, machine: &Options) -> Self {
        Self::of_sources(vec![Source::of_rows(rows)], options, machine)
    }

    fn of_sources(sources: Vec<Source>, options: &ReadOptions, machine: &Options) -> Self {
        let (threads, task_bytes) = machine.reader_budget();
        Self { sources, options: options.clone(), effort: Effort { threads, task_bytes }, machine: machine.clone() }
    }

    pub(crate) fn describe(&self) -> String {
        match self.sources.as_slice() {
            [first, others @ ..] if !others.is_empty() => format!("{} and {} more", first.name, others.len()),
            sources => sources.iter().map(|source| source.name.to_string()).collect(),
        }
    }

    pub(crate) fn digest(&self) -> Result<String> {
        source::digest(&self.sources)
    }

    fn rows_of(
        &self,
        source: &Source,
        target: &Arc<Target>,
        seen_in_json: &Arc<Mutex<HashSet<String>>>,
    ) -> Result<Stream<Rows>> {
        let (op_column, name) = (self.options.flag_column().map(String::from), source.name.clone());
        if source.format.is_typed() {
            let (mut next_row, total, machine) = (1, columnar::row_count(source), self.machine.clone());
            return Ok(Box::new(columnar::batches(source, self.effort)?.map(move |batch| {
                let (batch, first_row) = (batch?, next_row);
                next_row += batch.num_rows() as u64;
                machine.report_progress("reading", first_row, total.unwrap_or(u64::MAX))?;
                let place = |row: usize| format!("{name}, row {}", first_row + row as u64);
                Ok(operations::split_off(batch, op_column.as_deref(), &name, place)?.at_rows(name.clone(), first_row))
            })));
        }
        let (table, seen) = (target.clone(), seen_in_json.clone());
        let batches = self.text_batches(source, target, self.effort.task_bytes / 2, move |mut batch| {
            if batch.kind != Kind::Delimited {
                let given = batch.align(&table, op_column.as_deref())?;
                seen.lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(given.into_iter().filter(|_| batch.kind == Kind::Json));
            }
            batch.into_rows(op_column.as_deref())
        });
        Ok(batches?.0)
    }

    /// The rows of all the files.
    pub(crate) fn rows(&self, target: Target) -> impl Iterator<Item = Result<Rows>> + Send + use<> {
        let (input, target, seen_in_json) = (self.clone(), Arc::new(target), Arc::new(Mutex::new(HashSet::new())));
        let (seen, name) = (seen_in_json.clone(), self.describe());
        let rows = self
            .sources
            .clone()
            .into_iter()
            .flat_map(move |source| stream_or_error(input.rows_of(&source, &target, &seen)));
        // JSON input lacks a column only if no row has it. A last batch of no rows tells the table which it had.
        let json_columns = std::iter::once_with(move || {
            let seen = seen_in_json.lock().unwrap_or_else(PoisonError::into_inner);
            let fields: Vec<_> = seen.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
            (!fields.is_empty())
                .then(|| Ok(Rows::new(RecordBatch::new_empty(Arc::new(Schema::new(fields)))).at_rows(name, 1)))
        });
        rows.chain(json_columns.flatten())
    }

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
            .map(|(place, (name, guess))| (name, guess.column_type(keys.contains(&place))))
            .collect())
    }

    /// The type of each column that the table lacks, and of each whose values need a wider one than it has.
    pub(crate) fn needs(&self, schema: &TableSchema, spec: &TableSpec) -> Result<Vec<(String, ColumnType)>> {
        let mut target = Target::of_table(schema);
        target.columns.extend(spec.columns().iter().filter(|(name, _)| schema.column(name).is_none()).cloned());
        let needed = |(name, guess): (String, Guess)| {
            let ty = match schema.column(&name) {
                Some((_, own)) => guess.wider_than(own)?,
                None => spec.column_type(&name).cloned().unwrap_or_else(|| guess.column_type(false)),
            };
            Some((name, ty))
        };
        let mut needs: Vec<_> =
            Self::guess_all(&[self], target.clone(), &TableSpec::new())?.into_iter().filter_map(needed).collect();
        // A wider type is no cause by itself: pandas writes integers with a NULL among them as floats.
        let may_not_fit = |(name, ty): &(String, ColumnType)| {
            let (name, own) = schema.column(name).filter(|(_, own)| common_type(own, ty).as_ref() != Some(own))?;
            Some(Arc::new(Schema::new(vec![Field::new(name, own.to_arrow(schema.timezone()), true)])))
        };
        let (mut doubtful, mut too_narrow): (Vec<_>, _) = (needs.iter().filter_map(may_not_fit).collect(), Vec::new());
        let mut batches = self.rows(target);
        while !doubtful.is_empty()
            && let Some(rows) = batches.next().transpose()?
        {
            let misfits =
                doubtful.extract_if(.., |own| rows.convert(own).is_err_and(|error| error.kind() == ErrorKind::Misfit));
            too_narrow.extend(misfits.map(|own| own.field(0).name().clone()));
        }
        needs.retain(|(name, _)| {
            schema.column(name).is_none_or(|(name, _)| too_narrow.iter().any(|narrow| narrow == name))
        });
        Ok(needs)
    }

    /// The columns that `typed` has are passed over.
    fn guess_all(inputs: &[&Self], target: Target, typed: &TableSpec) -> Result<Vec<(String, Guess)>> {
        let (target, mut columns) = (Arc::new(target), Vec::<(String, Guess)>::new());
        for (number, input) in inputs.iter().enumerate() {
            for source in &input.sources {
                let mut found = match input.guess(source, &target, typed) {
                    // A later day's fault is reported when its turn comes, and the days before it still load.
                    Err(_) if number > 0 => continue,
                    found => found?,
                };
                let op_column = input.options.flag_column().and_then(|op| find_name(found.iter().map(|c| &*c.0), op));
                op_column.into_iter().for_each(|place| drop(found.remove(place)));
                let known = columns.len();
                for (name, guess) in found {
                    match find_name(columns[..known].iter().map(|column| &*column.0), &name) {
                        Some(place) => columns[place].1.merge(guess),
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
                let own =
                    TableSpec::from_arrow(&Schema::new([field.clone()])).map_err(|error| error.at(&source.name))?;
                let known = own.column_type(field.name()).filter(|_| *field.data_type() != DataType::Null);
                Ok((field.name().clone(), known.cloned().map(Guess::Stored).unwrap_or_default()))
            };
            return columnar::schema(source)?.fields().iter().map(stored).collect();
        }
        let (typed, table, mut columns) = (typed.clone(), target.clone(), Vec::<(String, Guess)>::new());
        let guess = move |batch: TextBatch| Ok((batch.kind, infer::guess_columns(&batch, &typed, &table)));
        for found in self.text_batches(source, target, self.effort.task_bytes / 2, guess)?.0 {
            let (kind, found) = found?;
            for (place, (name, guess)) in found.into_iter().enumerate() {
                let place = if kind == Kind::Delimited {
                    Some(place)
                } else {
                    columns.iter().position(|column| column.0 == name)
                };
                match place.and_then(|place| columns.get_mut(place)) {
                    Some(column) => column.1.merge(guess),
                    None => columns.push((name, guess)),
                }
            }
        }
        Ok(columns)
    }
}

/// The count is given apart, since a batch may have no column.
fn record_batch(fields: Vec<Field>, columns: Vec<arrow_array::ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
