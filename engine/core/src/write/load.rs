//! Runs an upsert, a sync or a delete from its input to its commit.

use lalian_format::Version;
use lalian_format::commits::CommitRecord;
use lalian_format::log::Record;
use lalian_format::segment::array_bytes;

use super::chunk::{Chunk, KEPT};
use super::commit::{base_to_build_on, carry_out, commit_small};
use super::findings::Findings;
use super::intake::{Intake, Origins};
use super::plan::{Planner, replaces_all};
use super::sort::{Runs, Sorter, sort};
use super::widening::check_stored_values;
use crate::events::slices::Slicer;
use crate::kernel::key_range::KeyRange;
use crate::kernel::select;
use crate::runtime::budget::Size;
use crate::runtime::pipeline;
use crate::schema::widen::evolve;
use crate::storage::memtable::Keys;
use crate::storage::shared::Shared;
use crate::storage::state::Base;
use crate::storage::writer::Turn;
use crate::values::rows::{Numbers, Rows};
use crate::{Commit, Error, Operation, Result, WriteOptions};

/// A load no larger goes to the log and the memtables, and makes no file.
const LARGEST_SMALL_COMMIT: Size = Size { rows: 1000, bytes: 256 << 10 };
/// From here on a load is worth splitting among the threads, even if it fits in one slice.
const FEWEST_ROWS_TO_SHARE: usize = 4096;

pub(crate) fn load(
    turn: &mut Turn,
    operation: Operation,
    input: &mut dyn Iterator<Item = Result<Rows>>,
    options: &WriteOptions,
) -> Result<Commit> {
    let (shared, state) = (turn.shared, turn.state().clone());

    check_request(&state, operation, options)?;
    let mut commit = options.record(&state, operation)?;
    let mut input = input.peekable();
    let evolved = evolve(&state.schema, &options.evolves_for(input.peek())?)?;
    let (schema, partial) = (evolved.as_ref().unwrap_or(&state.schema).clone(), options.partial);
    let intake = Intake {
        added_columns: schema.width() - state.schema.width(),
        schema,
        operation,
        partial,
        allow_missing: options.allow_missing,
        sets_aside: options.on_reject.is_some(),
        now_micros: commit.committed_at_micros,
    };
    let (runs, origins) =
        sort_input(shared, &mut input, &mut commit, options, move |rows, origin| intake.accept(rows, origin))?;

    let (size, replaces_all) = (runs.size(), replaces_all(operation));
    let is_small = !replaces_all
        && evolved.is_none()
        && turn.takes_small_commits()
        && size.share_of(LARGEST_SMALL_COMMIT).max(size.share_of(shared.budget.slice)) <= 1.0;
    let blind = operation == Operation::Upsert
        && !(partial || options.dry_run)
        && state.schema.rules().upserts_blindly
        && state.version > Version(0);
    let base = match () {
        () if is_small && blind => state.base.clone(),
        () if is_small => state.view(Keys::These(&runs.distinct_keys()?))?,
        () => base_to_build_on(turn, options)?,
    };
    evolved.iter().try_for_each(|schema| check_stored_values(&base, schema, shared.budget))?;
    let base = evolved.as_ref().map_or(base.clone(), |schema| base.with_schema(schema));
    let (version, time, options_copy) = (commit.version, commit.time, options.clone());
    let planner = Planner { base: base.clone(), operation, version, time, options: options_copy, blind, origins };
    commit.counts.blind = blind;
    if is_small {
        let plan = planner.plan(runs.order(&KeyRange::default()), &KeyRange::default())?;
        return commit_small(turn, commit, plan, options);
    }
    let mut slicer = Slicer::new(KeyRange::default(), shared.budget.slice);
    runs.add_to(&mut slicer);
    slicer.add_segments(base.current_segments().iter().filter(|_| replaces_all))?;
    let slices = slicer.cut(if size.rows >= FEWEST_ROWS_TO_SHARE { shared.budget.threads } else { 1 });
    let plans = pipeline::map(shared.options.tracked("writing", slices), shared.budget.threads, move |slice| {
        planner.plan(runs.order(&slice), &slice)
    });
    let definition = evolved.map(|schema| schema.definition().clone());
    carry_out(turn, &base, Record { commit: Some(commit), definition, ..Record::default() }, plans, options)
}

fn check_request(base: &Base, operation: Operation, options: &WriteOptions) -> Result<()> {
    if options.partial && operation != Operation::Upsert {
        return Err(Error::invalid(format_args!("a {operation} cannot be partial")));
    }
    if options.max_delete_percent.iter().chain(&options.max_change_percent).any(|limit| !(0.0..=100.0).contains(limit))
    {
        return Err(Error::invalid("a limit on deletes or changes is a percentage, from 0 to 100"));
    }
    if operation != Operation::Upsert && base.schema.has_integer_positions() {
        return Err(Error::invalid(format_args!(
            "a {operation} has no place in an integer sequence: upsert rows flagged as deletes instead (--op-column)"
        )));
    }
    Ok(())
}

/// `accept` checks a batch, given the number of its origin.
pub(super) fn sort_input(
    shared: &Shared,
    input: &mut dyn Iterator<Item = Result<Rows>>,
    commit: &mut CommitRecord,
    options: &WriteOptions,
    accept: impl Fn(&Rows, u64) -> Result<(Chunk, Findings)> + Send + Sync + 'static,
) -> Result<(Runs, Origins)> {
    let (mut origins, mut rows_so_far, limit) = (Origins::default(), 0, shared.budget.slice);
    let pieces = input.map(|rows| {
        let mut rows = rows?;
        rows.check_lengths()?;
        if let Numbers::Running = rows.numbers {
            rows.numbers = Numbers::RowsFrom(rows_so_far + 1);
        }
        let size =
            Size { rows: rows.batch.num_rows(), bytes: rows.batch.columns().iter().map(|c| array_bytes(c)).sum() };
        rows_so_far += size.rows as u64;
        let (step, origin) =
            (size.rows.div_ceil(size.share_of(limit).ceil().max(1.0) as usize).max(1), origins.number(rows.origin()));
        // An empty batch still has its columns checked.
        Ok((0..size.rows.max(1))
            .step_by(step)
            .map(move |start| (rows.slice(start, step.min(size.rows - start)), origin)))
    });
    let mut sorter = Sorter::new(shared);
    let keeps_keys = commit.operation == Operation::Sync;
    let sort_piece = move |(rows, origin): (Rows, u64)| {
        let (mut chunk, findings) = accept(&rows, origin)?;
        if !findings.rejections.is_empty() && !keeps_keys {
            chunk.arrays = select::filter(&chunk.arrays, chunk.deletes().iter().map(|&flag| flag != KEPT).collect())?;
        }
        Ok((sort(chunk)?, findings))
    };
    for piece in pipeline::map(pipeline::flatten(pieces), shared.budget.threads, sort_piece) {
        let (run, findings) = piece?;
        findings.report(commit, options)?;
        sorter.push(run)?;
    }
    Ok((sorter.finish(), origins))
}
