//! Decides what one slice of a write stores and closes. It reads the table and changes nothing.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray};
use arrow_buffer::BooleanBuffer;
use lalian_format::commits::Counts;
use lalian_format::index::Stamp;
use lalian_format::segment::StoredRows;
use lalian_format::{Position, Version, fingerprint};

use super::chunk::{Chunk, KEPT};
use super::fill::{InForce, fill};
use super::findings::{Faults, Findings, Rejection};
use super::intake::Origins;
use super::sort::Ordered;
use super::unchanged::keys_in_doubt;
use crate::events::fetch::{self, Fetched};
use crate::events::timeline::{Event, Sight, Timelines, segments_where};
use crate::kernel::compare::mark_differences;
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::{Slot, compare_keys, order};
use crate::kernel::select;
use crate::read::profile::Profile;
use crate::storage::state::Base;
use crate::{Error, Operation, Result, WriteOptions};

/// The updates of a slice that are compared column by column, unless it is a dry run.
const PROFILED_UPDATES: usize = 16;

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) rows: Option<StoredRows>,
    /// The stored rows that stop being their key's last.
    pub(crate) closed: Vec<Slot>,
    pub(crate) counts: Counts,
    /// How many keys of the slice had a row. Only a sync counts them.
    pub(crate) current_rows: u64,
    pub(crate) findings: Findings,
    pub(crate) profile: Profile,
}

pub(super) struct Planner {
    pub(super) base: Arc<Base>,
    pub(super) operation: Operation,
    /// The commit that is being made.
    pub(super) version: Version,
    pub(super) time: Position,
    pub(super) options: WriteOptions,
    pub(super) blind: bool,
    pub(super) origins: Origins,
}

/// An input row that no later one overrides.
#[derive(Clone, Copy)]
struct Candidate {
    row: u32,
    key: u32,
    position: Position,
    /// The stored event that makes it needless, if the two are identical.
    rival: Rival,
}

#[derive(Clone, Copy, PartialEq)]
enum Rival {
    None,
    /// The key's last event.
    Last,
    /// An index into the events that late rows meet.
    Earlier(u32),
}

/// The input of one slice, and what the table holds for it.
struct Matched {
    chunk: Chunk,
    /// Where each key's rows start.
    starts: Vec<u32>,
    keys: BinaryArray,
    /// Each key's last event, if it is open.
    lasts: Vec<Option<Event>>,
}

impl Matched {
    /// Only the rows of `kept`, and the keys that still have any.
    fn retain(self, kept: BooleanBuffer) -> Result<Self> {
        let (mut starts, mut keys) = (vec![0], Vec::new());
        for (own, key) in self.starts.windows(2).zip(0..) {
            if let rows @ 1.. = (own[0]..own[1]).filter(|&row| kept.value(row as usize)).count() as u32 {
                starts.push(starts[keys.len()] + rows);
                keys.push(key);
            }
        }
        let lasts = keys.iter().map(|&key| self.lasts[key as usize]).collect();
        let chunk = Chunk { arrays: select::filter(&self.chunk.arrays, kept)? };
        Ok(Self { chunk, starts, keys: take_keys(&self.keys, keys.into_iter())?, lasts })
    }
}

pub(super) fn replaces_all(operation: Operation) -> bool {
    matches!(operation, Operation::Sync | Operation::Restore)
}

impl Planner {
    fn replaces_all(&self) -> bool {
        replaces_all(self.operation)
    }

    fn present(&self) -> Sight {
        Sight::at(Version(self.version.0 - 1))
    }

    /// Where an event must go to change the present.
    fn after(&self, last: Option<&Event>) -> Position {
        let sequenced = last.filter(|_| self.base.schema.sequence_column().is_some());
        sequenced.map_or(self.time, |last| self.time.max(Position(last.stamp.position.0.saturating_add(1))))
    }

    pub(super) fn plan(&self, input: Option<Ordered>, slice: &KeyRange) -> Result<Plan> {
        let mut plan = Plan::default();
        let keys = input.as_ref().map_or(Ok(BinaryArray::new_null(0)), Ordered::distinct_keys)?;
        let (lasts, tombstones) = match () {
            () if self.blind => (vec![None; keys.len()], None),
            () if self.replaces_all() => self.match_whole_slice(&keys, slice, &mut plan)?,
            () => (self.present().look_up(&self.base, &keys)?, None),
        };
        let matched = input.map(|input| self.gather_changed(input, keys, lasts, &mut plan.counts)).transpose()?;
        let rows = matched.map(|input| self.plan_input(input, &mut plan)).transpose()?;
        plan.rows = match (rows.flatten(), tombstones) {
            (Some(rows), Some(tombstones)) => Some(merge_rows([rows, tombstones])?),
            (rows, tombstones) => rows.or(tombstones),
        };
        plan.counts.events = plan.rows.as_ref().map_or(0, |rows| rows.stamps.len() as u64);
        Ok(plan)
    }

    fn gather_changed(
        &self,
        input: Ordered,
        keys: BinaryArray,
        lasts: Vec<Option<Event>>,
        counts: &mut Counts,
    ) -> Result<Matched> {
        let in_doubt = if self.replaces_all() { keys_in_doubt(&self.base, &input, &lasts)? } else { None };
        let Some(kept) = in_doubt else {
            return input.gather(&self.base.schema).map(|(chunk, starts)| Matched { chunk, starts, keys, lasts });
        };
        counts.unchanged = (lasts.len() - kept.len()) as u64;
        counts.rows = counts.unchanged;
        let (chunk, starts) = input.only(&kept).gather(&self.base.schema)?;
        let lasts = kept.iter().map(|&key| lasts[key as usize]).collect();
        Ok(Matched { chunk, starts, keys: take_keys(&keys, kept.into_iter())?, lasts })
    }

    /// The last event of each of `keys`, and tombstones for the rows of the slice that are not among them.
    fn match_whole_slice(
        &self,
        keys: &BinaryArray,
        slice: &KeyRange,
        plan: &mut Plan,
    ) -> Result<(Vec<Option<Event>>, Option<StoredRows>)> {
        let (base, sight) = (&*self.base, self.present());
        let timelines = Timelines::of_range(base, &sight.segments(base), slice)?;
        let (mut lasts, mut missing, mut next) = (vec![None; keys.len()], Vec::new(), 0);
        for (at, timeline) in timelines.iter().enumerate() {
            let Some(last) = sight.last(base, timeline) else { continue };
            plan.current_rows += u64::from(last.is_row());
            loop {
                match (next < keys.len()).then(|| compare_keys(keys.value(next), timelines.key(at))) {
                    Some(std::cmp::Ordering::Less) => next += 1,
                    Some(std::cmp::Ordering::Equal) => {
                        lasts[next] = Some(*last);
                        next += 1;
                        break;
                    }
                    _ => break missing.extend(last.is_row().then_some((at, last))),
                }
            }
        }
        if missing.is_empty() {
            return Ok((lasts, None));
        }
        plan.counts.deleted += missing.len() as u64;
        plan.closed.extend(missing.iter().map(|(_, last)| last.slot()));
        let keys = timelines.keys(missing.iter().map(|(at, _)| *at))?;
        let stamps = missing.iter().map(|(_, last)| self.stamp(self.after(Some(last)), true, 0, true)).collect();
        Ok((lasts, Some(StoredRows { columns: base.schema.bare_rows(&keys)?, keys, stamps })))
    }

    fn stamp(&self, position: Position, tombstone: bool, fingerprint: u16, is_last: bool) -> Stamp {
        let end = if is_last { self.base.schema.rules().end_at_birth(self.version, tombstone) } else { self.version };
        Stamp { version: self.version, position, end, fingerprint, tombstone }
    }

    fn plan_input(&self, mut input: Matched, plan: &mut Plan) -> Result<Option<StoredRows>> {
        let (base, width) = (&*self.base, self.base.schema.width());
        if input.chunk.deletes().contains(&KEPT) {
            let kept = input.chunk.deletes().iter().map(|&flag| flag != KEPT).collect();
            input = input.retain(kept)?;
        }
        if self.replaces_all() {
            self.refuse_differing_duplicates(&input)?;
        }
        input.chunk = by_position(input.chunk, &input.starts)?;
        let (candidates, earlier) = loop {
            let placed = self.candidates(&mut input)?;
            match self.check_filled(&input.chunk, &mut plan.findings)? {
                // A row that is set aside fills no other, so the rest are filled again.
                Some(sound) => input = input.retain(sound)?,
                None => break placed,
            }
        };
        let Matched { chunk, lasts, .. } = &input;
        plan.counts.rows += chunk.len() as u64;
        plan.counts.duplicates = (chunk.len() - candidates.len()) as u64;

        let (values, deletes) = (chunk.values(width), chunk.deletes());
        let fingerprints = fingerprint::of_rows(base.schema.definition(), values);
        let rival = |candidate: &Candidate| match candidate.rival {
            Rival::None => None,
            Rival::Last => lasts[candidate.key as usize].as_ref(),
            Rival::Earlier(at) => earlier.get(at as usize),
        };
        // In a sequence table a tombstone matters even for an unknown key: older rows may yet arrive.
        let stores_any_tombstone = self.blind || chunk.positions().is_some();
        let (mut is_new, mut undecided) = (Vec::with_capacity(candidates.len()), Vec::new());
        for (at, candidate) in candidates.iter().enumerate() {
            is_new.push(match (deletes[candidate.row as usize] == 1, rival(candidate)) {
                (true, None) => stores_any_tombstone,
                (true, Some(stored)) => stored.is_row(),
                (false, Some(stored)) if stored.is_row() => {
                    if fetch::fingerprint(base, stored)?
                        .is_none_or(|known| known == fingerprints[candidate.row as usize])
                    {
                        undecided.push((at as u32, stored.slot()));
                    }
                    true
                }
                (false, _) => true,
            });
        }
        let given: Vec<_> =
            undecided.iter().map(|(at, _)| Slot { source: 0, row: candidates[*at as usize].row }).collect();
        let stored = Fetched::new(base, base.schema.compared_columns(), undecided.iter().map(|(_, slot)| *slot))?;
        let differs = stored.differs_from(&[chunk.compared(&base.schema)], &given)?;
        undecided.iter().zip(differs).for_each(|((at, _), differs)| is_new[*at as usize] = differs);

        let events: Vec<&Candidate> =
            candidates.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(c, _)| c).collect();
        plan.counts.unchanged += (candidates.len() - events.len()) as u64;
        if events.is_empty() {
            return Ok(None);
        }
        let rows = || events.iter().map(|event| event.row);
        let (columns, mut stamps) = (select::take(values, rows())?, Vec::with_capacity(events.len()));
        let mut updates = Vec::new();
        let most_profiled = match () {
            () if self.options.dry_run => usize::MAX,
            () if !self.options.partial && events.len() as u64 >= plan.counts.unchanged => PROFILED_UPDATES,
            () => 0,
        };
        for (at, event) in events.iter().enumerate() {
            let (last, tombstone) = (lasts[event.key as usize].as_ref(), deletes[event.row as usize] == 1);
            let is_late = last.is_some_and(|last| event.position < last.stamp.position);
            let is_last = !is_late && events.get(at + 1).is_none_or(|next| next.key != event.key);
            plan.counts.late += u64::from(is_late);
            if is_last {
                plan.closed.extend(last.map(Event::slot));
                let had_row = last.is_some_and(Event::is_row);
                plan.counts.inserted += u64::from(!had_row && !tombstone);
                plan.counts.updated += u64::from(had_row && !tombstone);
                plan.counts.deleted += u64::from(had_row && tombstone);
                if had_row && !tombstone && updates.len() < most_profiled {
                    updates.extend(last.map(|last| (last.slot(), event.row)));
                }
            }
            stamps.push(self.stamp(event.position, tombstone, fingerprints[event.row as usize], is_last));
        }
        if self.options.dry_run || updates.len() > 1 {
            plan.profile = Profile::of(base, chunk.keys(), values, &updates)?;
        }
        let keys = if events.len() == chunk.len() { chunk.keys().clone() } else { take_keys(chunk.keys(), rows())? };
        Ok(Some(StoredRows { columns, keys, stamps }))
    }

    /// Judges the rows of a partial upsert, now that they are filled. If it sets any aside, it returns the others.
    fn check_filled(&self, chunk: &Chunk, findings: &mut Findings) -> Result<Option<BooleanBuffer>> {
        let schema = &self.base.schema;
        if !self.options.partial || schema.definition().checks.is_empty() {
            return Ok(None);
        }
        let (values, sets_aside) = (chunk.values(schema.width()), self.options.on_reject.is_some());
        let (written, mut faults) =
            (chunk.deletes().iter().map(|&flag| flag == 0).collect::<BooleanBuffer>(), Faults::new(sets_aside));
        findings.apply_checks(schema, values, |_| written.clone(), &mut faults)?;
        for (&row, error) in &faults.by_row {
            if !sets_aside {
                return Err(error.clone().at(self.origins.describe(chunk.place(row))));
            }
            let columns = schema.columns().map(|(name, _)| name).zip(values);
            findings.rejections.push(Rejection::new(self.origins.find(chunk.place(row)), error, columns, row));
        }
        match faults.by_row.is_empty() {
            true => findings.apply_warnings(schema, values, &written).map(|()| None),
            false => Ok(Some(faults.sound(&BooleanBuffer::new_set(chunk.len())))),
        }
    }

    /// Places each row, fills it if it is partial, and keeps the last at each position.
    /// Also returns the stored events that late rows meet at their own position.
    fn candidates(&self, input: &mut Matched) -> Result<(Vec<Candidate>, Vec<Event>)> {
        let Matched { chunk, starts, keys, lasts } = &*input;
        let (base, own_position, deletes) = (&*self.base, chunk.positions(), chunk.deletes());
        let is_spliced = own_position.is_some() && !self.replaces_all();
        let is_late = |key: &usize| {
            let first = own_position.as_ref().filter(|_| is_spliced).map(|position| position(starts[*key] as usize));
            first.zip(lasts[*key]).is_some_and(|(first, last)| first < last.stamp.position)
        };
        let late_keys = take_keys(keys, (0..keys.len()).filter(is_late).map(|key| key as u32))?;
        let late_timelines = Timelines::of_keys(base, &segments_where(base, |_| !late_keys.is_empty()), &late_keys)?;
        let mut late_timelines = late_timelines.iter();

        let (mut candidates, mut earlier, mut in_force) =
            (Vec::<Candidate>::with_capacity(keys.len()), Vec::new(), Vec::new());
        for (key, last) in lasts.iter().enumerate() {
            let timeline = if is_late(&key) { late_timelines.next() } else { None };
            for row in starts[key]..starts[key + 1] {
                let own = own_position.as_ref().map(|position| position(row as usize));
                let own = own.filter(|&own| is_spliced || last.is_none_or(|last| own > last.stamp.position));
                let position = own.unwrap_or_else(|| self.after(last.as_ref()));
                let as_of = Sight { position: Some(position), ..self.present() };
                let stored = timeline.map_or(last.as_ref(), |timeline| as_of.last(base, timeline));
                let rival = match stored {
                    None => Rival::None,
                    Some(stored) if own.is_some() && stored.stamp.position != position => Rival::None,
                    Some(stored) if timeline.is_some() => {
                        earlier.push(*stored);
                        Rival::Earlier(earlier.len() as u32 - 1)
                    }
                    _ => Rival::Last,
                };
                let previous = candidates.last().filter(|previous| previous.key == key as u32).copied();
                if self.options.partial {
                    let previous = previous.filter(|p| stored.is_none_or(|stored| stored.stamp.position <= p.position));
                    in_force.push(match (previous, stored) {
                        _ if deletes[row as usize] == 1 => InForce::Nothing,
                        (Some(previous), _) if deletes[previous.row as usize] == 0 => InForce::PreviousRow,
                        (None, Some(stored)) if stored.is_row() => InForce::Stored(*stored),
                        _ => InForce::Nothing,
                    });
                }
                if previous.is_some_and(|previous| previous.position == position) {
                    candidates.pop();
                }
                candidates.push(Candidate { row, key: key as u32, position, rival });
            }
        }
        drop(own_position);
        if self.options.partial {
            fill(base, &mut input.chunk, &in_force)?;
        }
        Ok((candidates, earlier))
    }

    fn refuse_differing_duplicates(&self, Matched { chunk, starts, .. }: &Matched) -> Result<()> {
        let pairs: Vec<(u32, u32)> =
            starts.windows(2).flat_map(|key| (key[0] + 1..key[1]).map(|row| (row - 1, row))).collect();
        let (schema, mut differs) = (&self.base.schema, vec![false; pairs.len()]);
        for values in schema.compared_columns().iter().map(|&column_index| &chunk.values(schema.width())[column_index])
        {
            mark_differences(values, values, &pairs, &mut differs)?;
        }
        let Some((&(first, second), _)) = pairs.iter().zip(differs).find(|(_, differs)| *differs) else {
            return Ok(());
        };
        let key = schema.show_key(chunk.keys().value(first as usize));
        let [first, second] = [first, second].map(|row| self.origins.describe(chunk.place(row as usize)));
        Err(Error::invalid(format_args!("{second}: the key {key} has another, different row at {first}")))
    }
}

fn take_keys(keys: &BinaryArray, rows: impl Iterator<Item = u32>) -> Result<BinaryArray> {
    select::pick_bytes(&[keys], &rows.map(|row| Slot { source: 0, row }).collect::<Vec<_>>())
}

/// Orders each key's rows by position, and then as they came.
pub(super) fn by_position(chunk: Chunk, starts: &[u32]) -> Result<Chunk> {
    let mut rows: Vec<u32> = Vec::new();
    if let Some(position) = chunk.positions().filter(|_| starts.len() <= chunk.len()) {
        rows.extend(0..chunk.len() as u32);
        starts
            .windows(2)
            .for_each(|key| rows[key[0] as usize..key[1] as usize].sort_by_key(|&row| position(row as usize)));
    }
    if rows.is_empty() { Ok(chunk) } else { Ok(Chunk { arrays: select::take(&chunk.arrays, rows)? }) }
}

/// Two sets of rows with no key in common, as one.
fn merge_rows(parts: [StoredRows; 2]) -> Result<StoredRows> {
    let keys = parts.each_ref().map(|part| &part.keys);
    let slots = order(&keys).slots;
    Ok(StoredRows {
        columns: select::pick(&parts.each_ref().map(|part| part.columns.as_slice()), &slots)?,
        keys: select::pick_bytes(&keys, &slots)?,
        stamps: slots.iter().map(|slot| parts[slot.source as usize].stamps[slot.row as usize]).collect(),
    })
}
