//! The zipper table: each key's timeline as intervals. One piece of code serves every mode and both kinds of table.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, SchemaRef};
use lalian_format::{Position, Version};

use super::batches::{Batches, batch};
use super::filter::Condition;
use super::part::Part;
use super::shape::Shape;
use super::snapshot::Snapshot;
use crate::events::fetch::identical;
use crate::events::timeline::{Event, Sight, Timelines, segments_where};
use crate::runtime::pipeline;
use crate::storage::memtable::Keys;
use crate::storage::state::Base;
use crate::{Comparison, Error, Result, Value};

/// Which part of the history to give.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct HistoryOptions {
    key: Option<Vec<Value>>,
    part: Option<Part>,
    from: Option<Value>,
    to: Option<Value>,
    pub(super) open_end: Option<Value>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) conditions: Vec<Condition>,
    pub(super) renames: Vec<(String, String)>,
    pub(super) dates: bool,
    pub(super) end_inclusive: bool,
    pub(super) current_flag: bool,
    pub(super) row_id: bool,
}

impl HistoryOptions {
    /// Every version of every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this key, which has a value for each key column.
    pub fn key(mut self, key: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.key = Some(key.into_iter().map(Into::into).collect());
        self
    }

    /// Only the keys of one part, read on the caller's thread. See [`Snapshot::split`].
    pub fn part(mut self, part: Part) -> Self {
        self.part = Some(part);
        self
    }

    /// Only the versions that were valid at or after `position`.
    pub fn from(mut self, position: impl Into<Value>) -> Self {
        self.from = Some(position.into());
        self
    }

    /// Only the versions that were valid before `position`.
    pub fn to(mut self, position: impl Into<Value>) -> Self {
        self.to = Some(position.into());
        self
    }

    /// Gives this, such as `"9999-12-31"`, as the `_valid_to` of current rows, in place of NULL.
    pub fn open_end(mut self, position: impl Into<Value>) -> Self {
        self.open_end = Some(position.into());
        self
    }

    /// Only these columns, in this order. If none is one that history adds, all of those follow.
    /// Versions that differ only in other columns stay apart.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Only the versions that pass this, and every other filter given. The column may be one that history adds.
    pub fn filter(mut self, column: impl Into<String>, comparison: Comparison, value: impl Into<Value>) -> Self {
        self.conditions.push((column.into(), comparison, value.into()));
        self
    }

    /// Gives a column another name. The other options use the old one.
    pub fn rename(mut self, old: impl Into<String>, new: impl Into<String>) -> Self {
        self.renames.push((old.into(), new.into()));
        self
    }

    /// Gives the bounds as dates in the table's zone. Each day then has the row that was in force at its end.
    pub fn dates(mut self, dates: bool) -> Self {
        self.dates = dates;
        self
    }

    /// Makes `_valid_to` the last day, microsecond or number within its interval, and not the first after it.
    pub fn end_inclusive(mut self, end_inclusive: bool) -> Self {
        self.end_inclusive = end_inclusive;
        self
    }

    /// Adds the column `_is_current`.
    pub fn current_flag(mut self, current_flag: bool) -> Self {
        self.current_flag = current_flag;
        self
    }

    /// Adds the column `_row_id`: 32 hexadecimal digits that depend on the key and the version's start alone.
    pub fn row_id(mut self, row_id: bool) -> Self {
        self.row_id = row_id;
        self
    }
}

/// One row of the zipper table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Interval {
    /// Which of the timelines it is from.
    pub(crate) key: usize,
    pub(crate) event: Event,
    /// The commit that wrote the row; of identical writes in a row, the first.
    pub(crate) version: Version,
    pub(crate) end: Option<Position>,
    pub(crate) ends_in_delete: bool,
    /// Whether another row of the key ends where this starts.
    pub(crate) follows_a_row: bool,
}

impl Interval {
    pub(crate) fn start(&self) -> Position {
        self.event.stamp.position
    }

    pub(super) fn state(&self) -> &'static str {
        match self.end {
            None => "current",
            Some(_) if self.ends_in_delete => "deleted",
            Some(_) => "updated",
        }
    }
}

/// The intervals that `sight` sees, expired ones included, by key and start.
pub(crate) fn intervals(base: &Base, sight: Sight, timelines: &Timelines) -> Result<Vec<Interval>> {
    let is_seen = |event: &&Event| {
        base.stands(event.stamp.version, sight.version) && sight.position.is_none_or(|p| event.stamp.position <= p)
    };
    let seen = timelines
        .iter()
        .enumerate()
        .flat_map(|(key, timeline)| timeline.iter().filter(is_seen).map(move |event| (key, event)));
    let seen: Vec<(usize, &Event)> = seen.collect();

    // The last event at each position, dated from the first of the identical writes that lead up to it.
    let shares_position =
        |pair: &&[(usize, &Event)]| pair[0].0 == pair[1].0 && pair[0].1.stamp.position == pair[1].1.stamp.position;
    let mut repeats =
        identical(base, seen.windows(2).filter(shares_position).map(|pair| (pair[0].1, pair[1].1)))?.into_iter();
    let mut lasts: Vec<(usize, &Event, Version)> = Vec::with_capacity(seen.len());
    for &(key, event) in &seen {
        match lasts.last_mut() {
            Some(last) if last.0 == key && last.1.stamp.position == event.stamp.position => {
                *last = (key, event, if repeats.next() == Some(true) { last.2 } else { event.stamp.version });
            }
            _ => lasts.push((key, event, event.stamp.version)),
        }
    }

    let neighbours = lasts.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| (pair[0].1, pair[1].1));
    let mut repeats = identical(base, neighbours)?.into_iter();
    let mut intervals: Vec<Interval> = Vec::with_capacity(lasts.len());
    for (at, &(key, event, version)) in lasts.iter().enumerate() {
        if at > 0 && lasts[at - 1].0 == key && repeats.next() == Some(true) {
            continue;
        }
        let open = intervals.last_mut().filter(|last| last.key == key && last.end.is_none());
        let follows_a_row = open.is_some();
        if let Some(open) = open {
            (open.end, open.ends_in_delete) = (Some(event.stamp.position), !event.is_row());
        }
        if event.is_row() {
            intervals.push(Interval { key, event: *event, version, end: None, ends_in_delete: false, follows_a_row });
        }
    }
    Ok(intervals)
}

/// From one position up to but not including another. Either may be open.
#[derive(Clone, Copy)]
struct Period {
    from: Option<Position>,
    to: Option<Position>,
}

impl Period {
    fn contains(self, position: Position) -> bool {
        self.from.is_none_or(|from| from <= position) && self.to.is_none_or(|to| position < to)
    }

    fn overlaps(self, interval: &Interval) -> bool {
        let start = self.from.map_or(interval.start(), |from| from.max(interval.start()));
        interval.end.into_iter().chain(self.to).all(|end| start < end)
    }
}

impl Snapshot {
    /// The zipper table, by key and then by `_valid_from`.
    ///
    /// After the table's columns come `_valid_from`, `_valid_to` (NULL while the row is current), `_state`
    /// (`current`, `updated` or `deleted`) and `_version`. An interval holds its start and not its end.
    pub fn history(&self, options: &HistoryOptions) -> Result<Batches> {
        let (shape, period) = (Shape::new(self.schema(), options)?, self.period(options)?);
        self.map_intervals(options, shape.output.clone(), move |base, _, timelines, mut intervals| {
            intervals.retain(|interval| period.overlaps(interval));
            shape.rows(base, timelines, intervals)
        })
    }

    /// How often each key changed in the period: its columns, then `_inserts`, `_updates` and `_deletes`.
    /// Keys that did not change are left out. Options that shape or filter rows are refused.
    pub fn history_counts(&self, options: &HistoryOptions) -> Result<Batches> {
        let HistoryOptions {
            open_end, columns, conditions, renames, dates, end_inclusive, current_flag, row_id, ..
        } = options;
        let has_flag = [dates, end_inclusive, current_flag, row_id].contains(&&true);
        if has_flag || open_end.is_some() || columns.is_some() || !conditions.is_empty() || !renames.is_empty() {
            return Err(Error::invalid("counts of changes take only a key and a period"));
        }
        let (schema, period) = (self.schema(), self.period(options)?);
        let added = ["_inserts", "_updates", "_deletes"].map(|name| Field::new(name, DataType::Int64, false));
        self.map_intervals(
            options,
            schema.output(schema.key_columns(), added),
            move |base, output, timelines, intervals| {
                let count = |own: &[Interval]| {
                    let starts = |is_update| {
                        own.iter().filter(|i| period.contains(i.start()) && i.follows_a_row == is_update).count()
                    };
                    let deletes = own
                        .iter()
                        .filter(|i| i.ends_in_delete && i.end.is_some_and(|end| period.contains(end)))
                        .count();
                    (own[0].key, [starts(false), starts(true), deletes])
                };
                let counts: Vec<_> =
                    intervals.chunk_by(|a, b| a.key == b.key).map(count).filter(|(_, n)| *n != [0; 3]).collect();
                let mut columns = base.schema.decode_keys(counts.iter().map(|(key, _)| timelines.key(*key)))?;
                let column = |kind: usize| {
                    Arc::new(Int64Array::from_iter_values(counts.iter().map(|(_, n)| n[kind] as i64))) as ArrayRef
                };
                columns.extend((0..3).map(column));
                batch(output, counts.len(), columns)
            },
        )
    }

    fn period(&self, options: &HistoryOptions) -> Result<Period> {
        let bound =
            |value: &Option<Value>, role| value.as_ref().map(|value| self.schema().position(value, role)).transpose();
        Ok(Period {
            from: bound(&options.from, "the start of the period")?,
            to: bound(&options.to, "the end of the period")?,
        })
    }

    /// Which events history is made of. Unlike a scan it needs them all, so a time stays a position.
    pub(crate) fn history_sight(&self) -> Sight {
        Sight { version: self.version, position: self.as_of }
    }

    pub(crate) fn history_segments(&self, base: &Base) -> Vec<u32> {
        segments_where(base, |segment| segment.meta().versions.min <= self.version)
    }

    pub(crate) fn unexpired_intervals(&self, base: &Base, timelines: &Timelines) -> Result<Vec<Interval>> {
        let mut all = intervals(base, self.history_sight(), timelines)?;
        all.retain(|interval| interval.end.is_none_or(|end| Some(end) > base.retention.horizon));
        Ok(all)
    }

    fn map_intervals(
        &self,
        options: &HistoryOptions,
        output: SchemaRef,
        finish: impl Fn(&Base, &SchemaRef, &Timelines, Vec<Interval>) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<Batches> {
        let key: Option<BinaryArray> =
            options.key.as_ref().map(|key| self.schema().encode_key(key.iter().cloned())).transpose()?;
        let (snapshot, range) = self.for_part(options.part.as_ref());
        let base = self.state.view(key.as_ref().map_or(Keys::Within(&range), Keys::These))?;

        if let Some(key) = key {
            if !range.contains(key.value(0)) {
                return Ok(Batches::new(output, std::iter::empty()));
            }
            let timelines = Timelines::of_key(&base, &key)?;
            let rows = finish(&base, &output, &timelines, self.unexpired_intervals(&base, &timelines)?);
            return Ok(Batches::new(output, [rows].into_iter()));
        }
        let (segments, threads, schema) = (self.history_segments(&base), snapshot.budget.threads, output.clone());
        let slices = self.slices(&base, &segments, range)?;
        let batches = pipeline::map(slices.into_iter().map(Ok), threads, move |slice| {
            let timelines = Timelines::of_range(&base, &segments, &slice)?;
            finish(&base, &schema, &timelines, snapshot.unexpired_intervals(&base, &timelines)?)
        });
        Ok(Batches::new(output, batches))
    }
}
