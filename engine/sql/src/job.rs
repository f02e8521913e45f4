use std::path::PathBuf;
use std::sync::Arc;

use chrono::SubsecRound;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use futures::StreamExt;
use lalian::internal::{flatten, quoted};
use lalian::{Batches, ColumnType, Commit, Error, ErrorKind, Options, Result, Table, WriteOptions};
use lalian_io::ReadOptions;
use tokio::runtime::Runtime;

use crate::catalog::Catalog;
use crate::from_datafusion;
use crate::script::{self, Step, Write};

/// How to run a script of SQL.
///
/// A table's name reads its present. `as_of('t', time)`, `at_version('t', n)`, `history('t')` and
/// `changes('t', since)` read its past, and `'orders.csv'` or `file($path)` reads a file. `INSERT INTO t SELECT …`
/// upserts and `INSERT OVERWRITE t SELECT …` syncs, each as one commit.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Job {
    paths: Vec<(String, PathBuf)>,
    variables: Vec<(String, String)>,
    label: Option<String>,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
}

/// What one step of a script gave.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The rows of a query, in the Arrow types that tables give. They are computed as they are read.
    Rows(Batches),
    /// A write.
    #[non_exhaustive]
    Commit {
        /// Its report.
        commit: Commit,
        /// The table, still open.
        table: Table,
    },
}

impl Job {
    /// A job that knows no names yet. It takes any that it meets for the path of a table or a file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names a table, a file or a folder of files.
    pub fn table(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.paths.push((name.into(), path.into()));
        self
    }

    /// Binds `$name` to a text, which is cast where it meets another type, as a quoted literal is.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Labels each write `label/step`, by the step's number, so that a rerun skips those that have committed.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// How to open tables.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// How to read files.
    pub fn read(mut self, options: ReadOptions) -> Self {
        self.read = options;
        self
    }

    /// How to commit.
    pub fn write(mut self, options: WriteOptions) -> Self {
        self.write = options;
        self
    }

    /// Runs each step in turn, and gives `report` its outcome. An error names its step, and the steps before it stand.
    ///
    /// It starts a runtime of its own, so in async code call it from a thread that may block.
    pub fn run(&self, script: &str, mut report: impl FnMut(Outcome) -> Result<()>) -> Result<()> {
        let steps = script::parse(script, &self.variables)?;
        let runtime = Runtime::new()
            .map_err(|cause| Error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}")))?;
        let session = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
        let catalog = Catalog::new(&session, self.paths.clone(), self.options.clone(), self.read.clone());
        let runner = Runner { job: self, runtime: Arc::new(runtime), session, catalog };
        let is_alone = steps.len() == 1;
        steps.into_iter().try_for_each(|step| {
            let place = step.place();
            let outcome = runner.run(step).and_then(|outcome| outcome.map_or(Ok(()), &mut report));
            outcome.map_err(|error| if is_alone { error } else { error.at(place) })
        })
    }
}

struct Runner<'a> {
    job: &'a Job,
    runtime: Arc<Runtime>,
    session: SessionContext,
    catalog: Arc<Catalog>,
}

impl Runner<'_> {
    fn run(&self, Step { number, statement, write, .. }: Step) -> Result<Option<Outcome>> {
        self.catalog.refresh()?;
        let Some(write) = write else { return Ok(self.rows(statement)?.map(in_table_types).map(Outcome::Rows)) };
        if self.session.table_exist(TableReference::bare(&*write.table)).map_err(from_datafusion)?
            && !self.catalog.has_registered(&write.table)
        {
            return Err(Error::invalid(format_args!(
                "{} is the script's own view or table, and cannot be written",
                quoted(&write.table)
            )));
        }
        let table = self.catalog.table(&write.table)?.0;
        let label = self.job.label.iter().map(|label| format!("{label}/{number}"));
        let options = label.fold(self.job.write.clone(), WriteOptions::label).allow_missing(true);
        // A write that its label skips reads no rows, and so its query is not even planned.
        let rows = std::iter::once_with(|| self.rows_to_write(statement, &write, &table));
        let rows = flatten(rows).map(|batch| batch?);
        let commit = if write.overwrites { table.sync(rows, &options) } else { table.upsert(rows, &options) }?;
        Ok(Some(Outcome::Commit { commit, table }))
    }

    fn rows_to_write(
        &self,
        query: Statement,
        write: &Write,
        table: &Table,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let rows = self.rows(query)?.ok_or_else(|| Error::invalid("a write needs a query"))?;
        let (all, given) =
            (table.schema()?.columns().map(|(name, _)| name.to_owned()).collect::<Vec<_>>(), rows.schema());
        let names = if write.columns.is_empty() { &all } else { &write.columns };
        if names.len() != given.fields().len() {
            let (count, wanted) = (given.fields().len(), names.join(", "));
            return Err(Error::invalid(format_args!("the query gives {count} columns for ({wanted})")));
        }
        let fields =
            names.iter().zip(given.fields()).map(|(name, field)| Field::new(name, field.data_type().clone(), true));
        let schema: SchemaRef = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        // The batch of no rows has its columns checked even if no other follows.
        let batches = [Ok(RecordBatch::new_empty(given))].into_iter().chain(rows);
        Ok(batches.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)))
    }

    /// `None` for a statement that only defines something.
    fn rows(&self, statement: Statement) -> Result<Option<Batches>> {
        let stream = self.runtime.block_on(async {
            for name in self.session.state().resolve_table_references(&statement).map_err(from_datafusion)? {
                self.catalog.register(&self.session, &name).await?;
            }
            let mut state = self.session.state();
            // A table refuses nanoseconds, so now() must have none.
            state.execution_props_mut().query_execution_start_time = Some(chrono::Utc::now().trunc_subsecs(6));
            match state.statement_to_plan(statement).await.map_err(from_datafusion)? {
                LogicalPlan::Dml(_) => Err(Error::invalid("rows change only by INSERT INTO and INSERT OVERWRITE")),
                LogicalPlan::Copy(_) => Err(Error::invalid("COPY is not run: -o writes the rows of a query to a file")),
                LogicalPlan::Ddl(DdlStatement::CreateExternalTable(_)) => {
                    Err(Error::invalid("a file needs no table: read it as file('path')"))
                }
                plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => {
                    replaced_name(&plan).into_iter().for_each(|name| self.catalog.yield_name(name));
                    self.session.execute_logical_plan(plan).await.map(|_| None).map_err(from_datafusion)
                }
                plan => DataFrame::new(state, plan).execute_stream().await.map(Some).map_err(from_datafusion),
            }
        })?;
        let runtime = self.runtime.clone();
        Ok(stream.map(|mut stream| {
            let schema = stream.schema();
            Batches::new(
                schema,
                std::iter::from_fn(move || Some(runtime.block_on(stream.next())?.map_err(from_datafusion))),
            )
        }))
    }
}

fn replaced_name(plan: &LogicalPlan) -> Option<&TableReference> {
    match plan {
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) if view.or_replace => Some(&view.name),
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) if table.or_replace => Some(&table.name),
        _ => None,
    }
}

/// Every format can write these. What no table could hold, such as an interval, becomes text.
fn in_table_types(rows: Batches) -> Batches {
    let field = |field: &Arc<Field>| {
        let zone = if let DataType::Timestamp(_, Some(zone)) = field.data_type() { zone } else { "UTC" };
        Field::new(
            field.name(),
            ColumnType::from_arrow(field.data_type()).unwrap_or(ColumnType::String).to_arrow(zone),
            true,
        )
    };
    let schema = Arc::new(Schema::new(rows.schema().fields().iter().map(field).collect::<Vec<_>>()));
    let (wanted, exactly) = (schema.clone(), CastOptions { safe: false, ..CastOptions::default() });
    let cast = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let columns = batch
            .columns()
            .iter()
            .zip(wanted.fields())
            .map(|(own, field)| cast_with_options(own, field.data_type(), &exactly));
        let count = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(wanted.clone(), columns.collect::<Result<_, _>>()?, &count)?)
    };
    Batches::new(schema, rows.map(cast))
}
