//! The commands that write rows.

use std::path::Path;
use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, RecordBatch, StringArray};
use lalian::{Commit, ImportOptions, Rows, Table, WriteOptions};
use lalian_io::{Load, ReadOptions};

use crate::args::{CommitArgs, CreateArgs, DeleteArgs, ImportArgs, LoadArgs, PutArgs, SyncArgs, UpsertArgs};
use crate::failure::Failure;
use crate::print::{counted, say, tell};
use crate::report::{report, report_evolution};

pub(crate) fn create(args: &CreateArgs) -> Result<(), Failure> {
    let table = Table::create(&args.table, &args.spec.spec())?;
    let columns = counted(table.schema()?.columns().len() as u64, "column");
    table.close()?;
    say(format_args!("created {} with {columns}", args.table.display()));
    Ok(())
}

pub(crate) fn sync(args: &SyncArgs) -> Result<(), Failure> {
    let write = args.max_delete.into_iter().fold(args.load.commit.options(), WriteOptions::max_delete_percent);
    let write = args.max_change.into_iter().fold(write, WriteOptions::max_change_percent);
    load(Load::sync(&args.load.files), &args.load, args.load.input.options(), write)
}

pub(crate) fn upsert(args: &UpsertArgs) -> Result<(), Failure> {
    let read = args.op_column.iter().fold(args.load.input.options(), ReadOptions::op_column);
    load(Load::upsert(&args.load.files), &args.load, read, args.load.commit.options().partial(args.partial))
}

fn load(load: Load, args: &LoadArgs, read: ReadOptions, write: WriteOptions) -> Result<(), Failure> {
    let load = load.spec(args.spec.spec()).at_from_name(args.at_from_name).evolve(args.evolve).read(read);
    let load = args.rejects.iter().fold(load, Load::rejects);
    run_load(load.write(write.allow_missing(args.allow_missing)), &args.table, &args.commit, args.evolve)
}

fn run_load(load: Load, path: &Path, args: &CommitArgs, evolves: bool) -> Result<(), Failure> {
    let load = args.label.iter().fold(load.options(args.writer.options()), Load::label);
    let (mut schema, mut commits) = (evolves.then(|| Table::open(path).ok()?.schema().ok()).flatten(), 0);
    close(load.run(path, |commit, table| {
        commits += usize::from(!commit.skipped());
        if args.dry_run && commits == 2 && !commit.skipped() {
            tell("warning: a dry run compares each date with the table as it is, and not with the date before");
        }
        after_commit(commit, table, args);
        let before = std::mem::replace(&mut schema, evolves.then(|| table.schema().ok()).flatten());
        before.iter().zip(&schema).for_each(|(before, after)| report_evolution(before, after));
        Ok(())
    })?);
    Ok(())
}

pub(crate) fn import(args: &ImportArgs) -> Result<(), Failure> {
    let options =
        ImportOptions::new(&args.valid_from, &args.valid_to).end_inclusive(args.end_inclusive).exclude(&args.exclude);
    let load = Load::import(&args.files, args.open_end.iter().fold(options, ImportOptions::open_end));
    run_load(
        load.spec(args.spec.spec()).read(args.input.options()).write(args.commit.options()),
        &args.table,
        &args.commit,
        false,
    )
}

pub(crate) fn put(args: &PutArgs) -> Result<(), Failure> {
    let null = args.null.as_deref().unwrap_or_default();
    let cell = |text: &str| Arc::new(StringArray::from(vec![(text != null).then_some(text)])) as ArrayRef;
    let row = RecordBatch::try_from_iter_with_nullable(args.cells.iter().map(|(name, text)| (name, cell(text), true)));
    commit_to(&args.table, &args.commit, |table, options| table.upsert([row.map(Rows::new)], &options.partial(true)))
}

pub(crate) fn delete(args: &DeleteArgs) -> Result<(), Failure> {
    match &args.keys {
        Some(file) => run_load(
            Load::delete([file]).read(args.input.options()).write(args.commit.options()),
            &args.table,
            &args.commit,
            false,
        ),
        None => commit_to(&args.table, &args.commit, |table, options| table.delete_key(&args.key, &options)),
    }
}

/// Opens the table, makes one commit, and reports it.
pub(crate) fn commit_to(
    path: &Path,
    args: &CommitArgs,
    write: impl FnOnce(&Table, WriteOptions) -> lalian::Result<Commit>,
) -> Result<(), Failure> {
    let table = args.writer.options().open(path)?;
    after_commit(&write(&table, args.options())?, &table, args);
    close(table);
    Ok(())
}

/// The command has no background, so it does here what is due. A failure must not pass for one of the commit,
/// which a scheduler would then repeat.
pub(crate) fn after_commit(commit: &Commit, table: &Table, args: &CommitArgs) {
    report(commit, table, args);
    if !(args.no_compact || args.dry_run || commit.skipped())
        && let Err(error) = table.compact()
    {
        tell(format_args!(
            "warning: version {} is committed, but the compaction after it failed: {error}",
            commit.version()
        ));
    }
}

pub(crate) fn close(table: Table) {
    table.close().unwrap_or_else(|error| tell(format_args!("warning: the table did not close cleanly: {error}")));
}
