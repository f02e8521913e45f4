//! Expiry and purging: the only operations that free stored rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use lalian_format::log::Record;
use lalian_format::segment::Layout;
use lalian_format::{Position, Version};

use crate::compaction::rewrite::{Ends, Rewrite};
use crate::events::timeline::{Event, RowSet, Sight, Timelines, segments_where};
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::Slot;
use crate::runtime::pipeline;
use crate::storage::directory::Drafts;
use crate::storage::state::Base;
use crate::storage::writer::Turn;
use crate::write::commit::base_to_build_on;
use crate::{Commit, Error, Operation, Result, Snapshot, Value, WriteOptions};

/// What a horizon frees among some keys.
#[derive(Default)]
struct Expired {
    rows: Vec<Slot>,
    /// From this version on no read needs them.
    oldest_version: Version,
    /// By the rollback that made them void.
    void_rows: Vec<(Version, Slot)>,
}

impl Expired {
    /// Decides from the timeline and never from marks: a row that a rollback brought back is marked, yet in force.
    fn add(&mut self, base: &Base, timeline: &[Event], horizon: Position) {
        let voided_at = |event: &Event| base.voided_at(event.stamp.version);
        self.void_rows.extend(
            timeline
                .iter()
                .filter(|event| voided_at(event) != Version::OPEN)
                .map(|event| (voided_at(event), event.slot())),
        );
        let standing = || timeline.iter().filter(|event| voided_at(event) == Version::OPEN);
        let Some(in_force) = standing().rfind(|event| event.stamp.position <= horizon) else { return };
        let position = in_force.stamp.position;
        // In a sequence table the tombstone stays, so that an older row that is sent again cannot bring its key back.
        let is_gone = !in_force.is_row() && base.schema.sequence_column().is_none() && position != Position::EARLIEST;
        let first_kept = standing().find(|event| event.stamp.position == position).filter(|_| !is_gone);
        let before = self.rows.len();
        self.rows.extend(
            standing()
                .filter(|e| e.stamp.position < position || (is_gone && e.stamp.position == position))
                .map(Event::slot),
        );
        if self.rows.len() > before {
            self.oldest_version = self.oldest_version.max(first_kept.unwrap_or(in_force).stamp.version);
        }
    }
}

pub(crate) fn expire(turn: &mut Turn, before: &Value, options: &WriteOptions) -> Result<Commit> {
    let now = Snapshot::new(turn.state().clone(), turn.shared.budget);
    let (mut commit, schema) = (options.record(&now.state, Operation::Expire)?, now.schema());
    let (horizon, show) = (schema.position(before, "the horizon")?, |position| schema.show_position(position));
    if !schema.has_integer_positions() && horizon.0 > commit.committed_at_micros {
        return Err(Error::invalid(format_args!("the horizon {} lies in the future", show(horizon))));
    }
    if let Some(earlier) = now.state.retention.horizon.filter(|&earlier| horizon < earlier) {
        return Err(Error::invalid(format_args!(
            "the horizon is {} already, and cannot move back to {}",
            show(earlier),
            show(horizon)
        )));
    }
    let base = base_to_build_on(turn, options)?;
    let (table, all, mut retention) = (base.clone(), segments_where(&base, |_| true), base.retention.clone());
    let slices = now.slices(&base, &all, KeyRange::default())?;
    let find = move |slice: KeyRange| {
        let mut expired = Expired::default();
        Timelines::of_range(&table, &all, &slice)?.iter().for_each(|timeline| expired.add(&table, timeline, horizon));
        Ok(expired)
    };
    let (mut freed, mut void_rows) = (RowSet::default(), BTreeMap::<Version, RowSet>::new());
    for expired in pipeline::map(slices.into_iter().map(Ok), now.budget.threads, find) {
        let expired = expired?;
        freed.extend(expired.rows);
        retention.oldest_version = retention.oldest_version.max(expired.oldest_version);
        expired.void_rows.into_iter().for_each(|(rollback, row)| void_rows.entry(rollback).or_default().extend([row]));
    }
    void_rows.range(..=retention.oldest_version).for_each(|(_, rows)| freed.extend(rows.iter()));
    (retention.horizon, commit.counts.rows) = (Some(horizon), freed.len());
    if !options.dry_run {
        commit_without(
            turn,
            base,
            freed,
            Record { commit: Some(commit.clone()), retention: Some(retention), ..Record::default() },
        )?;
    }
    Ok(Commit::new(commit))
}

pub(crate) fn purge(turn: &mut Turn, key: Vec<Value>, options: &WriteOptions) -> Result<Commit> {
    if let Some(earlier) = options.repeated_commit(turn.state())? {
        // The earlier one may have failed after its commit, and left an old file.
        return if options.dry_run { Ok(earlier) } else { turn.scrub().map(|()| earlier) };
    }
    let (mut commit, key) = (options.record(turn.state(), Operation::Purge)?, turn.state().schema.encode_key(key)?);
    let base = base_to_build_on(turn, options)?;
    let (timelines, mut erased) = (Timelines::of_key(&base, &key)?, RowSet::default());
    erased.extend(timelines.get(0).iter().map(Event::slot));
    commit.counts.rows = erased.len();
    commit.counts.deleted =
        Sight::at(turn.state().version).last(&base, timelines.get(0)).is_some_and(Event::is_row).into();
    if !options.dry_run {
        commit_without(turn, base, erased, Record { commit: Some(commit.clone()), ..Record::default() })?;
        turn.scrub()
            .map_err(|error| error.at("the key is purged, but an old file may still hold it: purge it again"))?;
    }
    Ok(Commit::new(commit))
}

/// Commits `record` with the segments that hold `freed` replaced by their other rows.
fn commit_without(turn: &mut Turn, base: Arc<Base>, freed: RowSet, mut record: Record) -> Result<()> {
    let (meta, drafts) =
        (|segment_index: u32| base.segments[segment_index as usize].meta(), Drafts::new(&turn.shared.directory));
    record.removed = freed.segments().map(|(segment_index, _)| meta(segment_index).id).collect();
    let segments: Vec<u32> = freed
        .segments()
        .filter(|(segment_index, rows)| rows.len() < meta(*segment_index).rows.into())
        .map(|(segment_index, _)| segment_index)
        .collect();
    if !segments.is_empty() {
        record.added = Rewrite { ends: Ends::of(&base), base, segments, layout: Some(Layout::Dense), freed }
            .run_to_end(turn.shared, &drafts)?;
    }
    turn.commit(record, &drafts)
}
