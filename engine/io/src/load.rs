use std::path::{Path, PathBuf};
use std::sync::Arc;

use lalian::internal::{find_name, quoted};
use lalian::{
    Batches, ColumnType, Commit, Error, ErrorKind, ImportOptions, Operation, Options, Result, Table, TableSchema,
    TableSpec, WriteOptions,
};

use crate::dated::by_date;
use crate::decode::{Doubt, GivenRows, Input, ReadOptions, Target, expand_folders};
use crate::rejects::Rejects;

/// The rows of a [`Load`]: any collection of paths, or [`Data::rows`].
///
/// A path may be `-` for standard input, or a folder, which stands for the files in it whose names do not start with
/// `.`, `_` or `~`.
#[derive(Debug, Clone)]
pub struct Data {
    paths: Vec<PathBuf>,
    rows: Option<GivenRows>,
}

impl Data {
    /// Arrow batches in place of files. They can be loaded once.
    pub fn rows(rows: Batches) -> Self {
        Self { paths: Vec::new(), rows: Some(GivenRows::new(rows)) }
    }
}

impl<I: IntoIterator<Item: Into<PathBuf>>> From<I> for Data {
    fn from(paths: I) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), rows: None }
    }
}

/// A write whose rows come from files. If there is no table yet it makes one, or on a refusal leaves none.
#[derive(Debug, Clone)]
#[must_use]
pub struct Load {
    operation: Operation,
    data: Data,
    spec: TableSpec,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
    label: Option<String>,
    at_from_name: bool,
    evolves: bool,
    import: Option<ImportOptions>,
    rejects: Option<PathBuf>,
}

impl Load {
    fn new(operation: Operation, data: impl Into<Data>) -> Self {
        let (spec, options, read, write) = Default::default();
        Self {
            operation,
            data: data.into(),
            spec,
            options,
            read,
            write,
            label: None,
            at_from_name: false,
            evolves: false,
            import: None,
            rejects: None,
        }
    }

    /// See [`Table::upsert`].
    pub fn upsert(data: impl Into<Data>) -> Self {
        Self::new(Operation::Upsert, data)
    }

    /// See [`Table::sync`].
    pub fn sync(data: impl Into<Data>) -> Self {
        Self::new(Operation::Sync, data)
    }

    /// See [`Table::delete`].
    pub fn delete(data: impl Into<Data>) -> Self {
        Self::new(Operation::Delete, data)
    }

    /// See [`Table::import`].
    pub fn import(data: impl Into<Data>, options: ImportOptions) -> Self {
        Self { import: Some(options), ..Self::new(Operation::Import, data) }
    }

    /// Adds the columns that the table lacks, and widens integers, decimals and dates as the files' values need.
    pub fn evolve(mut self, evolves: bool) -> Self {
        self.evolves = evolves;
        self
    }

    /// The table to create, whose other columns and types are inferred. An existing table must not contradict it.
    pub fn spec(mut self, spec: TableSpec) -> Self {
        self.spec = spec;
        self
    }

    /// How to open the table.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// How to read the files.
    pub fn read(mut self, options: ReadOptions) -> Self {
        self.read = options;
        self
    }

    /// How to commit.
    pub fn write(mut self, options: WriteOptions) -> Self {
        self.write = options;
        self
    }

    /// Labels the commit, and records a digest of the files, so that the same label with other bytes is refused.
    /// Arrow rows have no digest, so a repeated label skips them whatever they are.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Makes one commit for each date in the files' names, oldest first, at that date and labelled with it.
    /// So running it again loads only the new dates.
    pub fn at_from_name(mut self, at_from_name: bool) -> Self {
        self.at_from_name = at_from_name;
        self
    }

    /// Sets aside in a file the rows that fail a check or cannot be read, and loads the rest.
    /// See [`WriteOptions::on_reject`].
    ///
    /// The file is CSV, or TSV or JSON lines by its extension, with the columns `file`, `line`, `reason` and `row`.
    /// It is written if anything is committed, or in a dry run would be, even if it has no rows.
    pub fn rejects(mut self, path: impl Into<PathBuf>) -> Self {
        self.rejects = Some(path.into());
        self
    }

    /// Loads into the table at `path`, and calls `report` after each commit, whose error stops the later ones.
    /// Returns the table, still open.
    pub fn run(&self, path: impl AsRef<Path>, mut report: impl FnMut(&Commit, &Table) -> Result<()>) -> Result<Table> {
        if self.read.has_events() && self.operation != Operation::Upsert {
            return Err(Error::invalid(format_args!("change events go to an upsert, not to a {}", self.operation)));
        }
        let files = if self.data.rows.is_some() { Vec::new() } else { expand_folders(&self.data.paths)? };
        let input = |files: &[PathBuf]| Input::open(files, &self.read, &self.options);
        let commits: Vec<(Input, WriteOptions, Option<String>)> = match &self.data.rows {
            Some(_) if self.at_from_name => return Err(Error::invalid("only files have names to take dates from")),
            Some(rows) => {
                self.evolves.then(|| rows.keep()).transpose()?;
                let write = self.label.iter().fold(self.write.clone(), WriteOptions::label);
                vec![(Input::of_rows(rows, &self.read, &self.options), write, None)]
            }
            None if !self.at_from_name => vec![(input(&files)?, self.write.clone(), self.label.clone())],
            None => {
                let dated = |(date, files): (String, Vec<PathBuf>)| {
                    Ok((input(&files)?, self.write.clone().at(&date), Some(date)))
                };
                by_date(&files)?.into_iter().map(dated).collect::<Result<_>>()?
            }
        };
        let rejects = self.rejects.as_ref().map(|path| Rejects::create(path, &files).map(Arc::new)).transpose()?;
        let table = self.open_or_create(path.as_ref(), &commits.iter().map(|commit| &commit.0).collect::<Vec<_>>())?;
        let outcome = commits.into_iter().try_for_each(|(input, mut write, label)| {
            if let Some(label) = label {
                write = write.label(label).digest(input.digest()?);
            }
            if let Some(rejects) = rejects.clone() {
                write = write.on_reject(move |row| rejects.add(row));
            }
            let commit = self.commit(&table, &input, &write).map_err(|error| match error.kind() {
                ErrorKind::OutOfOrder | ErrorKind::TooManyDeletes | ErrorKind::TooManyChanges => {
                    error.at(input.describe())
                }
                _ => error,
            })?;
            let kept = rejects.iter().filter(|_| !commit.skipped()).try_for_each(|rejects| rejects.keep());
            report(&commit, &table).and(kept)
        });
        outcome.and(rejects.map_or(Ok(()), |rejects| rejects.drop_unkept())).map(|()| table)
    }

    /// Most files are spelled plainly, so the pass that finds another spelling is made only once there is a doubt.
    fn commit(&self, table: &Table, input: &Input, write: &WriteOptions) -> Result<Commit> {
        let schema = table.schema()?;
        let mut target = Target::of_table(&schema);
        target.columns.extend(self.unstored_columns().into_iter().filter(|(name, _)| schema.column(name).is_none()));
        // Neither of these would stop at a value that does not fit.
        let doubt = if self.evolves || self.rejects.is_some() { Doubt::All } else { Doubt::IfForeign };
        let write_from = |input: &Input| self.write_rows(table, &schema, input, target.clone(), write.clone());
        match input.surveyed(&target, doubt)? {
            Some(surveyed) => write_from(&surveyed),
            None => write_from(input).or_else(|error| match (error.kind(), doubt) {
                (ErrorKind::Misfit, Doubt::IfForeign) => {
                    write_from(&input.surveyed(&target, Doubt::All)?.ok_or(error)?)
                }
                _ => Err(error),
            }),
        }
    }

    /// For an import: its bounds, as times unless a sequence may make them integers, and then what it leaves out.
    fn unstored_columns(&self) -> Vec<(String, ColumnType)> {
        let bound = if self.spec.sequence_column().is_some() { ColumnType::String } else { ColumnType::TimestampTz };
        let types = [bound.clone(), bound].into_iter().chain(std::iter::repeat(ColumnType::String));
        self.import.iter().flat_map(ImportOptions::unstored_columns).map(String::from).zip(types).collect()
    }

    fn write_rows(
        &self,
        table: &Table,
        schema: &TableSchema,
        input: &Input,
        mut target: Target,
        mut write: WriteOptions,
    ) -> Result<Commit> {
        if self.evolves {
            let needs = input.needs(schema, &self.spec)?;
            target.columns.extend(needs.iter().filter(|(name, _)| schema.column(name).is_none()).cloned());
            write = write.evolve_for(needs);
        }
        match (self.operation, &self.import) {
            (_, Some(import)) => table.import(input.rows(target), import, &write),
            (Operation::Sync, _) => table.sync(input.rows(target), &write),
            (Operation::Delete, _) => table.delete(input.rows(target), &write),
            // An event may leave a value unsent.
            _ if self.read.has_events() => table.upsert(input.rows(target), &write.partial(true)),
            _ => table.upsert(input.rows(target), &write),
        }
    }

    fn stored_columns(&self, mut found: Vec<(String, ColumnType)>) -> Result<Vec<(String, ColumnType)>> {
        let sequence = self.spec.sequence_column().map(str::to_lowercase);
        for name in self
            .import
            .iter()
            .flat_map(ImportOptions::unstored_columns)
            .filter(|name| Some(name.to_lowercase()) != sequence)
        {
            let place = find_name(found.iter().map(|column| column.0.as_str()), name);
            found
                .remove(place.ok_or_else(|| Error::invalid(format_args!("the input has no column {}", quoted(name))))?);
        }
        Ok(found)
    }

    fn open_or_create(&self, path: &Path, inputs: &[&Input]) -> Result<Table> {
        let table = match self.options.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.operation != Operation::Delete => {
                if self.spec.key_columns().is_empty() {
                    let message = format_args!("{error}: to create it, name its key columns with --key");
                    return Err(Error::new(ErrorKind::NotFound, message));
                }
                let spec =
                    self.spec.clone().with_found_columns(self.stored_columns(Input::infer(inputs, &self.spec)?)?);
                let name_the_files =
                    |error: Error| inputs.iter().take(1).fold(error, |error, input| error.at(input.describe()));
                match self.options.create_on_write(path, &spec) {
                    // Another process was quicker.
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => self.options.open(path)?,
                    created => {
                        return created.map_err(|e| if e.kind() == ErrorKind::Invalid { name_the_files(e) } else { e });
                    }
                }
            }
            opened => opened?,
        };
        self.spec.confirm(&table.schema()?).map(|()| table)
    }
}
