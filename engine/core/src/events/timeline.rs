//! Each key's stored events, in order of position and version, read from the indexes alone.
//! Reads, writes and compaction all decide here, and fetch values afterwards.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::{Array, BinaryArray};
use lalian_format::index::{Stamp, leading_word};
use lalian_format::{Position, RowId, Version, key};
use roaring::RoaringBitmap;

use crate::Result;
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::{self, Slot, rows_below};
use crate::kernel::select::pick_bytes;
use crate::storage::segment::Segment;
use crate::storage::state::Base;

/// A stored row, and where it is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Event {
    pub(crate) stamp: Stamp,
    /// An index into [`Base::segments`].
    pub(crate) segment: u32,
    pub(crate) row: RowId,
}

impl Event {
    pub(crate) fn rank(&self) -> (Position, Version) {
        (self.stamp.position, self.stamp.version)
    }

    pub(crate) fn is_row(&self) -> bool {
        !self.stamp.tombstone
    }

    pub(crate) fn slot(&self) -> Slot {
        Slot { source: self.segment, row: self.row }
    }
}

/// Some stored rows, by the index of their segment.
#[derive(Debug, Default)]
pub(crate) struct RowSet(BTreeMap<u32, RoaringBitmap>);

impl RowSet {
    pub(crate) fn extend(&mut self, rows: impl IntoIterator<Item = Slot>) {
        for slot in rows {
            let of_segment = self.0.entry(slot.source).or_default();
            if of_segment.try_push(slot.row).is_err() {
                of_segment.insert(slot.row);
            }
        }
    }

    pub(crate) fn contains(&self, slot: Slot) -> bool {
        self.0.get(&slot.source).is_some_and(|rows| rows.contains(slot.row))
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = (u32, &RoaringBitmap)> {
        self.0.iter().map(|(segment_index, rows)| (*segment_index, rows))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Slot> {
        self.segments().flat_map(|(source, rows)| rows.iter().map(move |row| Slot { source, row }))
    }
}

/// Which events a read sees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Sight {
    pub(crate) version: Version,
    /// Only a sequence table needs this: in a plain one a time is a version.
    pub(crate) position: Option<Position>,
}

impl Sight {
    pub(crate) fn at(version: Version) -> Self {
        Self { version, position: None }
    }

    /// The indexes of the segments that may hold a key's last event.
    pub(crate) fn segments(self, base: &Base) -> Vec<u32> {
        segments_where(base, |segment| self.may_need(segment))
    }

    #[inline]
    fn may_need(self, segment: &Segment) -> bool {
        let meta = segment.meta();
        meta.versions.min <= self.version
            && self.position.map_or(meta.ends.max > self.version, |position| meta.positions.min <= position)
    }

    /// Whether the event is its key's last, unless one of higher rank passes too. An end says nothing of the past of
    /// a sequence table, where a late row is closed from birth and yet was in force at its own position.
    #[inline]
    pub(crate) fn admits(self, base: &Base, stamp: &Stamp) -> bool {
        self.position.map_or(stamp.end > self.version, |position| stamp.position <= position)
            && base.stands(stamp.version, self.version)
    }

    /// The last event of each of `keys`, which ascend, if it is open.
    pub(crate) fn look_up(self, base: &Base, keys: &BinaryArray) -> Result<Vec<Option<Event>>> {
        let hashes = hashes(keys);
        let only_one_is_open = !self.needs_merge(base);
        let mut lasts: Vec<Option<Event>> = vec![None; keys.len()];
        let is_found = vec![std::cell::Cell::new(false); keys.len()];
        for segment_index in self.segments(base) {
            probe(
                &base.segments[segment_index as usize],
                keys,
                &hashes,
                |at| !is_found[at].get(),
                |at, rows| {
                    if let Some(event) = self.last_of(base, segment_index, rows)? {
                        lasts[at] = lasts[at].filter(|other| other.rank() > event.rank()).or(Some(event));
                        is_found[at].set(only_one_is_open);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(lasts)
    }

    /// The same for one key.
    pub(crate) fn look_up_one(self, base: &Base, key: &[u8]) -> Result<Option<Event>> {
        let with_history = self.position.is_some() || self.version < base.last_history_end;
        let needed = segments_around(base, key, with_history)
            .filter(|&segment_index| self.may_need(&base.segments[segment_index as usize]));
        let mut last = None::<Event>;
        for segment_index in likely_holders(base, key, needed)? {
            let found = self.last_of(
                base,
                segment_index,
                base.segments[segment_index as usize].index()?.finder()?.rows_of(key)?,
            )?;
            if found.is_some() && !self.needs_merge(base) {
                return Ok(found);
            }
            last = last.into_iter().chain(found).max_by_key(Event::rank);
        }
        Ok(last)
    }

    #[inline]
    fn last_of(self, base: &Base, segment: u32, rows: Range<RowId>) -> Result<Option<Event>> {
        for row in rows.rev() {
            let stamp = base.segments[segment as usize].stamp(row)?;
            if self.admits(base, &stamp) {
                return Ok(Some(Event { stamp, segment, row }));
            }
        }
        Ok(None)
    }

    /// Whether a key may have several events that [`Sight::admits`].
    #[inline]
    pub(crate) fn needs_merge(self, base: &Base) -> bool {
        self.position.is_some() || !base.schema.rules().closes_on_write
    }

    /// The last event of a timeline, which may be a tombstone.
    #[inline]
    pub(crate) fn last<'a>(self, base: &Base, timeline: &'a [Event]) -> Option<&'a Event> {
        // A search, since a load may ask this of one long timeline for each of its rows.
        let end = self.position.map_or(timeline.len(), |p| timeline.partition_point(|event| event.stamp.position <= p));
        timeline[..end].iter().rfind(|event| self.admits(base, &event.stamp))
    }
}

pub(crate) fn segments_where(base: &Base, test: impl Fn(&Segment) -> bool) -> Vec<u32> {
    base.segments.iter().zip(0..).filter(|(segment, _)| test(segment)).map(|(_, segment_index)| segment_index).collect()
}

/// The indexes of the segments that could hold `key`: one from each rowset, or more where its rows span several.
#[inline]
pub(crate) fn segments_around<'a>(base: &'a Base, key: &'a [u8], with_history: bool) -> impl Iterator<Item = u32> {
    let word = leading_word(key);
    base.current.iter().chain(base.history.iter().take_while(move |_| with_history)).flat_map(move |rowset| {
        let segments = &base.segments[rowset.clone()];
        let first = segments.partition_point(|segment| segment.compare_last_key(word, key).is_lt());
        let ending_in_it =
            segments[first..].iter().take_while(|segment| segment.compare_last_key(word, key).is_eq()).count();
        (rowset.start + first) as u32..rowset.end.min(rowset.start + first + ending_in_it + 1) as u32
    })
}

/// Those of `segment_indexes` whose filters pass `key`. No test waits for the outcome of another, so their cache misses overlap.
#[inline]
fn likely_holders(base: &Base, key: &[u8], segment_indexes: impl Iterator<Item = u32>) -> Result<Vec<u32>> {
    let hash = key::hash(key);
    let mut all = Vec::with_capacity(base.current.len() + base.history.len());
    let mut passed = 0;
    all.extend(segment_indexes);
    for at in 0..all.len() {
        let segment_index = all[at];
        all[passed] = segment_index;
        passed += usize::from(base.segments[segment_index as usize].index()?.may_hold(hash)?);
    }
    all.truncate(passed);
    Ok(all)
}

/// Whether `new`, arriving when `last` is its key's last event, takes that place.
pub(crate) fn supersedes(base: &Base, new: &Stamp, last: &Stamp) -> bool {
    new.position >= last.position || base.voided_at(last.version) <= new.version
}

/// Replays a timeline commit by commit, and lowers each event's end to when it stopped being the last.
/// Given only some of a key's events, it finds ends that may be late but are never early.
pub(crate) fn close(base: &Base, timeline: &mut [Event]) {
    if let [only] = timeline {
        only.stamp.end = only.stamp.end.min(base.voided_at(only.stamp.version));
        return;
    }
    let mut by_version: Vec<&mut Stamp> = timeline.iter_mut().map(|event| &mut event.stamp).collect();
    by_version.sort_by_key(|stamp| stamp.version);
    let mut last: Option<&mut Stamp> = None;
    for stamp in by_version {
        stamp.end = stamp.end.min(base.voided_at(stamp.version));
        match last {
            Some(ref earlier) if !supersedes(base, stamp, earlier) => stamp.end = stamp.version,
            _ => {
                let version = stamp.version;
                if let Some(earlier) = last.replace(stamp) {
                    earlier.end = earlier.end.min(version);
                }
            }
        }
    }
}

/// Calls `visit` with the index into `keys`, which ascend, and the rows, of each key that `segment` holds.
pub(crate) fn probe(
    segment: &Segment,
    keys: &BinaryArray,
    hashes: &[u64],
    mut is_wanted: impl FnMut(usize) -> bool,
    mut visit: impl FnMut(usize, Range<RowId>) -> Result<()>,
) -> Result<()> {
    let bounds = &segment.meta().keys;
    let first = rows_below(keys, &bounds.min);
    let last = rows_below(keys, &bounds.max);
    let candidates = first..last + (last..keys.len()).take_while(|&at| keys.value(at) == bounds.max).count();
    if candidates.is_empty() {
        return Ok(());
    }
    let index = segment.index()?;
    let mut finder = None;
    let mut last_was_found = false;
    for at in candidates {
        // Where keys are being found, the filter would only say yes.
        if is_wanted(at) && (last_was_found || index.may_hold(hashes[at])?) {
            let finder = match &mut finder {
                Some(finder) => finder,
                None => finder.insert(index.finder()?),
            };
            let rows = finder.rows_of(keys.value(at))?;
            last_was_found = !rows.is_empty();
            visit(at, rows)?;
        }
    }
    Ok(())
}

pub(crate) fn hashes(keys: &BinaryArray) -> Vec<u64> {
    (0..keys.len()).map(|at| key::hash(keys.value(at))).collect()
}

/// The timelines of some keys, in key order.
pub(crate) struct Timelines {
    events: Vec<Event>,
    starts: Vec<u32>,
    key_sources: Vec<BinaryArray>,
    keys: Vec<Slot>,
}

impl Timelines {
    /// Every key of `range` that `segments` hold.
    pub(crate) fn of_range(base: &Base, segments: &[u32], range: &KeyRange) -> Result<Self> {
        let mut key_sources = Vec::new();
        let mut pieces = Vec::new();
        for &segment_index in segments {
            let segment = &base.segments[segment_index as usize];
            let rows = if segment.overlaps(range) { segment.rows_in(range)? } else { continue };
            if !rows.is_empty() {
                key_sources.push(segment.index()?.keys(rows.clone())?);
                pieces.push((segment_index, rows.start, segment.stamps(rows)?));
            }
        }
        let order::Order { slots, starts } = order::order(&key_sources.iter().collect::<Vec<_>>());
        let event = |slot: &Slot| {
            let (segment, first, stamps) = &pieces[slot.source as usize];
            Event { stamp: stamps[slot.row as usize], segment: *segment, row: first + slot.row }
        };
        let keys = starts[..starts.len() - 1].iter().map(|&start| slots[start as usize]).collect();
        Ok(Self { events: slots.iter().map(event).collect(), starts, key_sources, keys }.ranked())
    }

    /// One timeline for each of `keys`, which ascend. A key that `segments` lack has an empty one.
    pub(crate) fn of_keys(base: &Base, segments: &[u32], keys: &BinaryArray) -> Result<Self> {
        let hashes = hashes(keys);
        let mut found = Vec::new();
        for &segment_index in segments {
            let segment = &base.segments[segment_index as usize];
            probe(
                segment,
                keys,
                &hashes,
                |_| true,
                |at, rows| {
                    for row in rows {
                        found.push((at, Event { stamp: segment.stamp(row)?, segment: segment_index, row }));
                    }
                    Ok(())
                },
            )?;
        }
        let mut starts = vec![0; keys.len() + 1];
        for (at, _) in found.iter() {
            starts[at + 1] += 1;
        }
        for at in 1..starts.len() {
            starts[at] += starts[at - 1];
        }
        let mut next = starts.clone();
        let mut events = vec![Event::default(); found.len()];
        for (at, event) in found {
            events[next[at] as usize] = event;
            next[at] += 1;
        }
        let slots = (0..keys.len() as u32).map(|row| Slot { source: 0, row }).collect();
        Ok(Self { events, starts, key_sources: vec![keys.clone()], keys: slots }.ranked())
    }

    /// The whole timeline of one key.
    pub(crate) fn of_key(base: &Base, key: &BinaryArray) -> Result<Self> {
        let bytes = key.value(0);
        let mut events = Vec::new();
        for segment_index in likely_holders(base, bytes, segments_around(base, bytes, true))? {
            let segment = &base.segments[segment_index as usize];
            for row in segment.index()?.finder()?.rows_of(bytes)? {
                events.push(Event { stamp: segment.stamp(row)?, segment: segment_index, row });
            }
        }
        Ok(Self {
            starts: vec![0, events.len() as u32],
            events,
            key_sources: vec![key.clone()],
            keys: vec![Slot::default()],
        }
        .ranked())
    }

    fn ranked(mut self) -> Self {
        if self.events.len() > self.keys.len() || self.starts.windows(2).any(|pair| pair[0] == pair[1]) {
            self.for_each_mut(|timeline| timeline.sort_unstable_by_key(Event::rank));
        }
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub(crate) fn get(&self, at: usize) -> &[Event] {
        &self.events[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[Event]> {
        (0..self.len()).map(|at| self.get(at))
    }

    /// Some of all the events in their order, each with the number of its timeline.
    pub(crate) fn events_in(&self, range: Range<usize>) -> Vec<(usize, &Event)> {
        let mut key = self.starts.partition_point(|&start| start as usize <= range.start).saturating_sub(1);
        let keyed = range.map(|at| {
            while self.starts[key + 1] as usize <= at {
                key += 1;
            }
            (key, &self.events[at])
        });
        keyed.collect()
    }

    /// The events that pass `test`, each with the number of its timeline.
    pub(crate) fn events_where(&self, test: impl Fn(&Event) -> bool) -> Vec<(usize, &Event)> {
        let mut found = Vec::with_capacity(self.events.len());
        for (key, timeline) in self.iter().enumerate() {
            found.extend(timeline.iter().filter(|event| test(event)).map(|event| (key, event)));
        }
        found
    }

    pub(crate) fn for_each_mut(&mut self, mut visit: impl FnMut(&mut [Event])) {
        for pair in self.starts.windows(2) {
            visit(&mut self.events[pair[0] as usize..pair[1] as usize]);
        }
    }

    #[inline]
    pub(crate) fn key(&self, at: usize) -> &[u8] {
        self.key_sources[self.keys[at].source as usize].value(self.keys[at].row as usize)
    }

    /// The keys of the timelines with these numbers.
    pub(crate) fn keys(&self, wanted: impl Iterator<Item = usize>) -> Result<BinaryArray> {
        pick_bytes(&self.key_sources.iter().collect::<Vec<_>>(), &wanted.map(|at| self.keys[at]).collect::<Vec<_>>())
    }
}
