//! Takes loads out of history.
//!
//! A rollback unmarks nothing. It records the void range of versions, and for each key that they wrote, closes its
//! last event and writes again the one that was last at the target. A key that had none gets a tombstone before all
//! time. So bitmaps stay right with no further check, and reads at earlier versions still show the void loads.

use lalian_format::commits::CommitRecord;
use lalian_format::index::Stamp;
use lalian_format::log::Record;
use lalian_format::manifest::Void;
use lalian_format::segment::StoredRows;
use lalian_format::{Position, Version, fingerprint};

use crate::events::fetch::{Fetched, identical};
use crate::events::timeline::{Event, Sight, segments_where};
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::Slot;
use crate::read::changes::{writers_of, written_timelines};
use crate::runtime::pipeline;
use crate::storage::state::Base;
use crate::storage::writer::Turn;
use crate::write::commit::{Plan, base_to_build_on, carry_out};
use crate::{Commit, Error, Operation, Result, Snapshot, WriteOptions};

pub(crate) fn rollback(turn: &mut Turn, target: Version, options: &WriteOptions) -> Result<Commit> {
    let now = Snapshot::new(turn.state().clone(), turn.shared.budget);
    now.check_version(target)?;
    if !now.state.stands(target, now.version) {
        return Err(Error::invalid(format_args!(
            "version {target} was itself rolled back, by version {}",
            now.state.voided_at(target)
        )));
    }
    let commit =
        CommitRecord { time: now.state.ledger.time(target)?, ..options.record(&now.state, Operation::Rollback)? };
    let (base, void) = (base_to_build_on(turn, options)?, Void { target, rollback: commit.version });
    let slices = now.slices(&base, &writers_of(&base, &(target.next()..=now.version)), KeyRange::default())?;
    let (table, mut retention) = (base.clone(), base.retention.clone());
    retention.voids.push(void);
    let plans = pipeline::map(slices.into_iter().map(Ok), now.budget.threads, move |slice| plan(&table, void, &slice));
    carry_out(
        turn,
        &base,
        Record { commit: Some(commit), retention: Some(retention), ..Record::default() },
        plans,
        options,
    )
}

fn plan(base: &Base, void: Void, slice: &KeyRange) -> Result<Plan> {
    let now = Sight::at(Version(void.rollback.0 - 1));
    let timelines =
        written_timelines(base, &(void.target.next()..=now.version), &segments_where(base, |_| true), slice)?;
    // With a position, a tombstone that was closed from birth is found too.
    let at_target = Sight { version: void.target, position: Some(Position(i64::MAX)) };
    let moves: Vec<_> =
        timelines.iter().map(|timeline| (now.last(base, timeline), at_target.last(base, timeline))).collect();
    let mut plan =
        Plan { closed: moves.iter().filter_map(|(last, _)| last.map(Event::slot)).collect(), ..Plan::default() };
    if moves.is_empty() {
        return Ok(plan);
    }

    let rows = || moves.iter().map(|(last, restored)| (last.filter(|e| e.is_row()), restored.filter(|e| e.is_row())));
    let updates = identical(base, rows().filter_map(|(last, restored)| last.zip(restored)))?;
    plan.counts.updated = updates.into_iter().filter(|is_same| !is_same).count() as u64;
    plan.counts.inserted = rows().filter(|pair| matches!(pair, (None, Some(_)))).count() as u64;
    plan.counts.deleted = rows().filter(|pair| matches!(pair, (Some(_), None))).count() as u64;
    plan.counts.events = moves.len() as u64;

    let keys = timelines.keys(0..timelines.len())?;
    let mut fetched = Fetched::new(
        base,
        &base.schema.all_columns(),
        moves.iter().filter_map(|(_, restored)| restored.map(Event::slot)),
    )?;
    let (bare, mut copies) = (fetched.sources.len() as u32, fetched.slots.iter().copied());
    let slot = |((_, restored), row): (&(_, Option<&Event>), u32)| {
        restored.and_then(|_| copies.next()).unwrap_or(Slot { source: bare, row })
    };
    let slots: Vec<Slot> = moves.iter().zip(0..).map(slot).collect();
    fetched.sources.push(base.schema.bare_rows(&keys)?);
    let columns = fetched.pick(&slots)?;
    let stamps = moves.iter().zip(fingerprint::of_rows(base.schema.definition(), &columns)).map(
        |((_, restored), fingerprint)| {
            let (position, tombstone) =
                restored.map_or((Position::EARLIEST, true), |event| (event.stamp.position, event.stamp.tombstone));
            Stamp {
                version: void.rollback,
                position,
                end: base.schema.rules().end_at_birth(void.rollback, tombstone),
                fingerprint,
                tombstone,
            }
        },
    );
    Ok(Plan { rows: Some(StoredRows { stamps: stamps.collect(), columns, keys }), ..plan })
}
