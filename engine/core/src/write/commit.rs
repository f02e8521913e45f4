//! Stores the plans of a write and commits them, within its limits.

use std::sync::Arc;

use lalian_format::commits::CommitRecord;
use lalian_format::inline::{InlineEvent, put_values};
use lalian_format::log::Record;
use lalian_format::marks::NewMarks;
use lalian_format::segment::Layout;

pub(crate) use super::plan::Plan;
use crate::compaction::flush::flush_in_turn;
use crate::compaction::rewrite_marked;
use crate::error::names::quoted;
use crate::events::timeline::RowSet;
use crate::kernel::key_range::KeyRange;
use crate::read::profile::Profile;
use crate::storage::directory::Drafts;
use crate::storage::memtable::Keys;
use crate::storage::sink::Sink;
use crate::storage::state::Base;
use crate::storage::writer::Turn;
use crate::{Commit, Error, ErrorKind, Operation, Result, WriteOptions};

/// The whole table as segments. Marks can go only on those on disk, so all but a dry run flush the memtables first.
pub(crate) fn base_to_build_on(turn: &mut Turn, options: &WriteOptions) -> Result<Arc<Base>> {
    if !options.dry_run {
        flush_in_turn(turn)?;
    }
    turn.state().view(Keys::Within(&KeyRange::default()))
}

pub(super) fn commit_small(
    turn: &mut Turn,
    mut commit: CommitRecord,
    plan: Plan,
    options: &WriteOptions,
) -> Result<Commit> {
    commit.counts += plan.counts;
    plan.findings.report(&mut commit, options)?;
    let (schema, mut rows, mut values) = (&turn.state().schema, Vec::new(), Vec::new());
    for stored in plan.rows.iter() {
        for (row, stamp) in stored.stamps.iter().enumerate() {
            values.clear();
            put_values(schema.value_columns().map(|column_index| &stored.columns[column_index]), row, &mut values);
            let values = (!stamp.tombstone).then_some(values.as_slice());
            InlineEvent { position: stamp.position, key: stored.keys.value(row), values }.put(commit.time, &mut rows);
        }
    }
    if !options.dry_run {
        turn.commit_small(commit.clone(), rows)?;
    }
    Ok(Commit::with_profile(commit, plan.profile))
}

/// Stores what `plans` say, in key order, and commits it as `record`, whose counts it adds to.
pub(crate) fn carry_out(
    turn: &mut Turn,
    base: &Base,
    mut record: Record,
    plans: impl Iterator<Item = Result<Plan>>,
    options: &WriteOptions,
) -> Result<Commit> {
    let mut commit = record.commit.take().ok_or_else(|| Error::internal("a write has no commit"))?;
    let (shared, rules, drafts) = (turn.shared, base.schema.rules(), Drafts::new(&turn.shared.directory));
    let mut sink = Sink::new(shared, &base.schema, &drafts);
    // A first load is the base, however small it is.
    sink.add_rowset(shared.budget.segment, base.segments.is_empty().then_some(Layout::Dense));
    let (mut closed, mut current_rows, mut profile) = (RowSet::default(), 0, Profile::default());
    for plan in plans {
        let plan = plan?;
        commit.counts += plan.counts;
        current_rows += plan.current_rows;
        plan.findings.report(&mut commit, options)?;
        profile.add(plan.profile);
        if !options.dry_run {
            closed.extend(plan.closed.into_iter().filter(|_| rules.closes_on_write));
            plan.rows.map_or(Ok(()), |rows| sink.push(0, rows))?;
        }
    }
    if commit.operation == Operation::Sync {
        let counts = &commit.counts;
        check_sync_limits(options, current_rows, counts.updated, counts.deleted, profile.sole_cause())?;
    }
    if !options.dry_run {
        let marks = closed.segments().map(|(segment_index, rows)| {
            NewMarks::all(base.segments[segment_index as usize].meta().id, rows.clone(), commit.version)
        });
        record = Record { commit: Some(commit.clone()), added: sink.finish()?, marks: marks.collect(), ..record };
        if rules.rewrites_on_write {
            record = rewrite_marked(shared, turn.state(), record, &drafts)?;
        }
        turn.commit(record, &drafts)?;
    }
    Ok(Commit::with_profile(commit, profile))
}

/// Refuses a sync that deletes or changes too many of the `current_rows`.
pub fn check_sync_limits(
    options: &WriteOptions,
    current_rows: u64,
    updated: u64,
    deleted: u64,
    sole_cause: Option<&str>,
) -> Result<()> {
    let excess = |verb: &str, count: u64, limit: f64| {
        let share = 100.0 * count as f64 / current_rows as f64;
        (100.0 * count as f64 > limit * current_rows as f64).then(|| {
            format!("the sync would {verb} {count} of {current_rows} rows ({share:.1}%), and the limit is {limit}%")
        })
    };
    let most_deleted = options.max_delete_percent.unwrap_or(if current_rows < 500 { 50.0 } else { 20.0 });
    if let Some(message) = excess("delete", deleted, most_deleted) {
        return Err(Error::new(ErrorKind::TooManyDeletes, message));
    }
    let Some(message) = options.max_change_percent.and_then(|most| excess("update or delete", updated + deleted, most))
    else {
        return Ok(());
    };
    let cause = sole_cause.map(|name| format!("; column {} alone causes nearly all the updates", quoted(name)));
    Err(Error::new(ErrorKind::TooManyChanges, message + &cause.unwrap_or_default()))
}
