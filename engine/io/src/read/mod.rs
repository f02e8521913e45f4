//! Files as batches of rows. Text stays text here: the table reads it by its own types.

mod blocks;
mod columnar;
mod csv;
mod infer;
mod json;
mod operations;
mod source;
mod text_batch;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use lalian::text::find_name;
use lalian::{ColumnType, Error, Options, Result, Rows, TableSchema, TableSpec, pipeline};

use self::infer::Guess;
use self::source::Source;
pub(crate) use self::source::expand_folders;
use self::text_batch::TextBatch;
use crate::Format;

/// How to read input files. Each setting has a default that suits most of them.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ReadOptions {
    format: Option<Format>,
    delimiter: Option<u8>,
    null: Option<String>,
    op_column: Option<String>,
}

impl ReadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The files' format. By default each file's first bytes, or else its extension, tell.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// The ASCII character between the cells of a CSV file.
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.delimiter = Some(delimiter);
        self
    }

    /// The only text that is NULL in a CSV file. By default that is the empty cell.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.null = Some(text.into());
        self
    }

    /// For an upsert: a column that is not stored, and says whether each row is written or deletes its key.
    ///
    /// In any letter case `d`, `delete`, `true` and `1` delete, and `c`, `i`, `u`, `r`, `create`, `insert`, `update`,
    /// `upsert`, `false`, `0` and nothing write.
    pub fn op_column(mut self, name: impl Into<String>) -> Self {
        self.op_column = Some(name.into());
        self
    }
}

/// The threads that read, and about how many bytes each takes at a time.
#[derive(Debug, Clone, Copy)]
struct Effort {
    threads: usize,
    task_bytes: usize,
}

type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

fn stream_or_error<'a, T: 'a>(opened: Result<Stream<'a, T>>) -> Stream<'a, T> {
    opened.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
}

/// The files of one commit.
pub(crate) struct Input {
    sources: Vec<Source>,
    options: ReadOptions,
    effort: Effort,
}

impl Input {
    pub(crate) fn open(files: &[PathBuf], options: &ReadOptions, machine: &Options) -> Result<Self> {
        let sources = files.iter().map(|path| Source::open(path, options.format)).collect::<Result<_>>()?;
        let (threads, task_bytes) = machine.reader_budget();
        Ok(Self { sources, options: options.clone(), effort: Effort { threads, task_bytes } })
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

    /// `then` runs on the thread that parsed the batch.
    fn text_batches<T: Send + 'static>(
        &self,
        source: &Source,
        then: impl Fn(TextBatch) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Stream<'static, T>> {
        let blocks = blocks::Blocks::new(source, self.effort.task_bytes / 2)?;
        Ok(match source.format {
            Format::JsonLines => {
                Box::new(pipeline::map(blocks.lines(), self.effort.threads, move |b| then(json::parse(&b)?)))
            }
            format => {
                let delimiter = self.options.delimiter.unwrap_or(if format == Format::Tsv { b'\t' } else { b',' });
                let (parser, blocks) = csv::Parser::open(blocks, delimiter, self.options.null.as_deref())?;
                Box::new(pipeline::map(blocks, self.effort.threads, move |block| then(parser.parse(&block)?)))
            }
        })
    }

    /// The rows of all the files, for a table of `schema`.
    pub(crate) fn rows<'a>(&'a self, schema: &'a TableSchema) -> impl Iterator<Item = Result<Rows>> + 'a {
        let seen_in_json = Arc::new(std::sync::Mutex::new(HashSet::new()));
        let seen = seen_in_json.clone();
        let rows = self.sources.iter().flat_map(move |source| {
            let (op_column, name) = (self.options.op_column.clone(), source.name.clone());
            if source.format.is_binary() {
                let mut next_row = 1;
                return Box::new(stream_or_error(columnar::batches(source, self.effort)).map(move |batch| {
                    let (batch, first_row) = (batch?, next_row);
                    next_row += batch.num_rows() as u64;
                    let place = |row: usize| format!("{name}, row {}", first_row + row as u64);
                    Ok(operations::split_off(batch, op_column.as_deref(), &name, place)?
                        .at_rows(name.clone(), first_row))
                })) as Stream<Rows>;
            }
            let (schema, seen) = (schema.clone(), seen.clone());
            stream_or_error(self.text_batches(source, move |mut batch| {
                if batch.is_json {
                    batch.align(
                        &schema,
                        op_column.as_deref(),
                        &mut seen.lock().unwrap_or_else(|poison| poison.into_inner()),
                    )?;
                }
                batch.into_rows(op_column.as_deref())
            }))
        });
        // JSON input lacks a column only if no row has it. A last batch of no rows tells the table which it had.
        let json_columns = std::iter::once_with(move || {
            let seen = seen_in_json.lock().unwrap_or_else(|poison| poison.into_inner());
            let fields: Vec<_> = seen.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
            (!fields.is_empty()).then(|| {
                Ok(Rows::new(RecordBatch::new_empty(Arc::new(Schema::new(fields)))).at_rows(self.describe(), 1))
            })
        });
        rows.chain(json_columns.flatten())
    }

    /// The columns of the first input, in the types that hold every value that any of `inputs` has for them.
    pub(crate) fn infer(inputs: &[&Self], spec: &TableSpec) -> Result<Vec<(String, ColumnType)>> {
        let mut columns: Vec<(String, Guess)> = Vec::new();
        for (number, input) in inputs.iter().enumerate() {
            for source in &input.sources {
                let mut found = match input.guess(source, spec) {
                    // A later day's fault is reported when its turn comes, and the days before it still load.
                    Err(_) if number > 0 => continue,
                    found => found?,
                };
                let op_column =
                    input.options.op_column.as_deref().and_then(|op| find_name(found.iter().map(|c| &*c.0), op));
                op_column.into_iter().for_each(|place| drop(found.remove(place)));
                let known = columns.len();
                for (name, guess) in found {
                    match find_name(columns[..known].iter().map(|column| &*column.0), &name) {
                        Some(place) => columns[place].1.merge(guess),
                        None => columns.extend((number == 0).then_some((name, guess))),
                    }
                }
            }
        }
        let names: Vec<String> = columns.iter().map(|column| column.0.clone()).collect();
        let keys: Vec<_> =
            spec.key_columns().iter().filter_map(|key| find_name(names.iter().map(|n| &**n), key)).collect();
        Ok(columns
            .into_iter()
            .enumerate()
            .map(|(place, (name, guess))| (name.trim().to_owned(), guess.column_type(keys.contains(&place))))
            .collect())
    }

    fn guess(&self, source: &Source, spec: &TableSpec) -> Result<Vec<(String, Guess)>> {
        if source.format.is_binary() {
            let typed = |field: &Arc<Field>| {
                let own =
                    TableSpec::from_arrow(&Schema::new([field.clone()])).map_err(|error| error.at(&source.name))?;
                let known = own.column_type(field.name()).filter(|_| *field.data_type() != DataType::Null);
                Ok((field.name().clone(), known.cloned().map(Guess::Stored).unwrap_or_default()))
            };
            return columnar::schema(source)?.fields().iter().map(typed).collect();
        }
        let (spec, mut columns) = (spec.clone(), Vec::<(String, Guess)>::new());
        for found in self.text_batches(source, move |batch| Ok((batch.is_json, infer::guess_columns(&batch, &spec))))? {
            let (by_name, found) = found?;
            for (place, (name, guess)) in found.into_iter().enumerate() {
                let place = if by_name { columns.iter().position(|column| column.0 == name) } else { Some(place) };
                match place.and_then(|place| columns.get_mut(place)) {
                    Some(column) => column.1.merge(guess),
                    None => columns.push((name, guess)),
                }
            }
        }
        match columns.is_empty() {
            true => {
                Err(Error::invalid(format_args!("{} has no rows to take the new table's columns from", source.name)))
            }
            false => Ok(columns),
        }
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
