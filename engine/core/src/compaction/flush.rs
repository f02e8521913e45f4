//! Turns the delta store into a rowset, with the marks that its rows put on older ones: on disk for good, or in
//! memory for one read. So every read but the quickest gets knows only segments.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::BinaryArray;
use lalian_format::index::Stamp;
use lalian_format::inline::{InlineEvent, take_columns};
use lalian_format::log::Record;
use lalian_format::marks::NewMarks;
use lalian_format::segment::{SegmentMeta, StoredRows};
use lalian_format::{RowId, Version, fingerprint};

use super::relocate::Relocated;
use crate::budget::Budget;
use crate::kernel::order::Slot;
use crate::kernel::select::pick_bytes;
use crate::slices::KeyRange;
use crate::storage::delta::{Delta, Keys};
use crate::storage::directory::{Drafts, get_or_try_init};
use crate::storage::segment::Segment;
use crate::storage::shared::Shared;
use crate::storage::sink::Sink;
use crate::storage::state::{Base, State};
use crate::storage::writer::Turn;
use crate::timeline::{Event, Sight, close};
use crate::{Error, ErrorKind, Result, TableSchema};

/// Each opening replays what is not flushed, so a handle that closes leaves no more than this.
pub(crate) const MOST_BYTES_LEFT_UNFLUSHED: usize = 1 << 20;
const PART_BYTES: usize = 8 << 20;

/// The size at which a delta is flushed. Scans pay for a large one, and only a store's are rare.
pub(crate) fn full_delta_bytes(schema: &TableSchema, budget: Budget) -> usize {
    (budget.memory_bytes / 16).min(if schema.definition().serves_gets { 64 << 20 } else { 8 << 20 })
}

#[derive(Default)]
struct Settled {
    /// In key order.
    parts: Vec<StoredRows>,
    /// By the place of their segment.
    marks: BTreeMap<u32, Vec<(RowId, Version)>>,
}

fn settle(base: &Base, deltas: &[Arc<Delta>], keys: Keys, version: Version) -> Result<Settled> {
    let parts = Delta::read_events(deltas, keys, version, |events| {
        let mut filled = 0;
        let parts = events.chunk_by(|(_, a), (_, b)| {
            filled += a.key.len() + a.values.map_or(0, <[u8]>::len);
            filled < PART_BYTES || a.key == b.key || std::mem::take(&mut filled) == 0
        });
        parts.map(|events| to_rows(&base.schema, events)).collect::<Result<Vec<_>>>()
    })?;
    let mut settled = Settled::default();
    for mut part in parts {
        close_rows(base, version, &mut part, &mut settled.marks)?;
        settled.parts.push(part);
    }
    Ok(settled)
}

fn to_rows(schema: &TableSchema, events: &[(Version, InlineEvent)]) -> Result<StoredRows> {
    let keys = BinaryArray::from_iter_values(events.iter().map(|(_, event)| event.key));
    let values = take_columns(
        schema.value_places().map(|place| schema.data_type(place)),
        events.iter().map(|(_, e)| e.values).collect(),
    );
    let values = values
        .ok_or_else(|| Error::new(ErrorKind::Damaged, "the log holds rows that do not fit the table's columns"))?;
    let mut columns = schema.bare_rows(&keys)?;
    schema.value_places().zip(values).for_each(|(place, values)| columns[place] = values);
    let rules = schema.rules();
    let stamp = |(&(version, event), fingerprint): (&(Version, InlineEvent), u16)| {
        let tombstone = event.values.is_none();
        let end = rules.end_at_birth(version, tombstone);
        Stamp { version, position: event.position, end, fingerprint, tombstone }
    };
    let stamps = events.iter().zip(fingerprint::of_rows(schema.definition(), &columns)).map(stamp).collect();
    Ok(StoredRows { columns, keys, stamps })
}

/// Gives the rows their ends, and adds the marks that they put on the rows of `base`.
fn close_rows(
    base: &Base,
    version: Version,
    rows: &mut StoredRows,
    marks: &mut BTreeMap<u32, Vec<(RowId, Version)>>,
) -> Result<()> {
    let starts_a_key = |&row: &usize| row == 0 || rows.keys.value(row - 1) != rows.keys.value(row);
    let starts: Vec<_> =
        (0..rows.stamps.len()).filter(starts_a_key).map(|row| Slot { source: 0, row: row as u32 }).collect();
    let stored = match base.schema.rules().closes_on_write {
        true => Sight::at(version).look_up(base, &pick_bytes(&[&rows.keys], &starts)?)?,
        false => vec![None; starts.len()],
    };
    let (ends, mut timeline) =
        (starts.iter().skip(1).map(|next| next.row as usize).chain([rows.stamps.len()]), Vec::new());
    for ((start, end), stored) in starts.iter().zip(ends).zip(stored) {
        let own = &mut rows.stamps[start.row as usize..end];
        timeline.clear();
        timeline.extend(own.iter().map(|&stamp| Event { stamp, ..Event::default() }).chain(stored));
        close(base, &mut timeline);
        own.iter_mut().zip(&timeline).for_each(|(stamp, event)| stamp.end = event.stamp.end);
        if let Some(closed) = timeline.get(own.len()).filter(|stored| stored.stamp.end != Version::OPEN) {
            marks.entry(closed.segment).or_default().push((closed.row, closed.stamp.end));
        }
    }
    Ok(())
}

impl State {
    /// A base whose segments hold every event of `keys`, those of the delta store included.
    pub(crate) fn view(&self, keys: Keys) -> Result<Arc<Base>> {
        match (self.whole.get(), keys) {
            _ if self.unflushed_bytes() == 0 => Ok(self.base.clone()),
            (Some(whole), _) => Ok(whole.clone()),
            (None, Keys::Within(range)) if *range == KeyRange::default() => {
                get_or_try_init(&self.whole, || self.build_view(keys)).cloned()
            }
            _ => self.build_view(keys),
        }
    }

    fn build_view(&self, keys: Keys) -> Result<Arc<Base>> {
        let settled = settle(self, &self.deltas, keys, self.version)?;
        if settled.parts.is_empty() {
            return Ok(self.base.clone());
        }
        let mut base = Base::clone(self);
        let marks = settled
            .marks
            .into_iter()
            .map(|(place, marks)| NewMarks::each(self.segments[place as usize].meta().id, marks));
        base.mark(marks.collect()).map_err(Error::internal)?;
        for (number, part) in settled.parts.into_iter().enumerate() {
            base.segments.push(Segment::in_memory(&self.schema, number, part)?);
        }
        base.arrange();
        Ok(Arc::new(base))
    }
}

/// The frozen deltas of one state, on their way to disk.
struct Flush {
    base: Arc<Base>,
    through: Version,
    drafts: Arc<Drafts>,
    added: Vec<SegmentMeta>,
    marks: BTreeMap<u32, Vec<(RowId, Version)>>,
}

impl Flush {
    fn begin(turn: &mut Turn) -> Option<Self> {
        turn.freeze_delta();
        let base = turn.state().base.clone();
        let through = base.deltas.iter().filter_map(|delta| delta.last_version()).max()?;
        Some(Self {
            base,
            through,
            drafts: Drafts::new(&turn.shared.directory),
            added: Vec::new(),
            marks: BTreeMap::new(),
        })
    }

    fn write(&mut self, shared: &Shared) -> Result<()> {
        let frozen = &self.base.deltas[..self.base.deltas.len() - 1];
        let settled = settle(&self.base, frozen, Keys::Within(&KeyRange::default()), self.through)?;
        let mut sink = Sink::new(shared, &self.base.schema, &self.drafts);
        sink.add_rowset(shared.budget.segment, None);
        settled.parts.into_iter().try_for_each(|part| sink.push(0, part))?;
        (self.added, self.marks) = (sink.finish()?, settled.marks);
        Ok(())
    }

    fn commit(self, turn: &mut Turn) -> Result<()> {
        // A large commit that came meanwhile flushed these rows itself.
        if !turn.state().deltas.first().zip(self.base.deltas.first()).is_some_and(|(now, then)| Arc::ptr_eq(now, then))
        {
            return Ok(());
        }
        let mut relocated = Relocated::default();
        for (place, marks) in self.marks {
            relocated.add(&self.base.segments[place as usize], marks, turn.state().current_segments())?;
        }
        turn.commit(
            Record { added: self.added, marks: relocated.marks(), flushed: Some(self.through), ..Record::default() },
            &self.drafts,
        )?;
        turn.checkpoint_if_due()
    }
}

/// Flushes while other commits go on. Returns whether there was anything to flush.
pub(crate) fn flush(shared: &Shared) -> Result<bool> {
    let _alone = shared.flushing.lock();
    let mut turn = shared.lock()?;
    let Some(mut flush) = Flush::begin(&mut turn) else { return Ok(false) };
    // From here on a compaction may remove them.
    flush.base.current_segments().iter().try_for_each(Segment::pin)?;
    drop(turn);
    flush.write(shared)?;
    // This is the last hold on the flushed rows, and freeing them is slow, so it outlasts the turn.
    let _flushed = flush.base.clone();
    flush.commit(&mut shared.lock()?).map(|()| true)
}

pub(crate) fn flush_in_turn(turn: &mut Turn) -> Result<()> {
    Flush::begin(turn).map_or(Ok(()), |mut flush| flush.write(turn.shared).and_then(|()| flush.commit(turn)))
}
