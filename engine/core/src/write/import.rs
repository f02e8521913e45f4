//! Takes over a zipper table that was kept elsewhere, with its history.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow_array::{Array, Int64Array};
use lalian_format::commits::{CommitRecord, Counts};
use lalian_format::index::Stamp;
use lalian_format::segment::{Layout, StoredRows};
use lalian_format::{Position, Version, fingerprint};

use super::chunk::Chunk;
use super::findings::Findings;
use super::intake::{Intake, Origins};
use super::load::sort_input;
use super::options::MOST_MICROS_AHEAD;
use super::plan::by_position;
use crate::error::names::{find_name, no_such_column, quoted};
use crate::events::slices::Slicer;
use crate::kernel::compare::mark_differences;
use crate::kernel::key_range::KeyRange;
use crate::kernel::order::Slot;
use crate::kernel::select;
use crate::runtime::pipeline;
use crate::storage::directory::Drafts;
use crate::storage::sink::Sink;
use crate::storage::writer::Turn;
use crate::values::convert::convert;
use crate::values::rows::Rows;
use crate::values::text::MICROS_PER_DAY;
use crate::values::value::describe_misfit;
use crate::{ColumnType, Commit, Error, ErrorKind, Operation, Result, TableSchema, Value, WriteOptions};

/// How to read the intervals of a zipper table. See [`Table::import`](crate::Table::import).
#[derive(Debug, Clone)]
#[must_use]
pub struct ImportOptions {
    bounds: [String; 2],
    open_end: Option<Value>,
    end_inclusive: bool,
    excluded: Vec<String>,
}

impl ImportOptions {
    /// The columns that say from when, and until when, each row was valid. A NULL end is open.
    pub fn new(valid_from: impl Into<String>, valid_to: impl Into<String>) -> Self {
        Self {
            bounds: [valid_from.into(), valid_to.into()],
            open_end: None,
            end_inclusive: false,
            excluded: Vec::new(),
        }
    }

    /// An end at or after this, such as `"9999-12-31"`, is open too.
    pub fn open_end(mut self, position: impl Into<Value>) -> Self {
        self.open_end = Some(position.into());
        self
    }

    /// Whether each end is the last day, second or smaller unit within its interval, and not the first after it.
    pub fn end_inclusive(mut self, inclusive: bool) -> Self {
        self.end_inclusive = inclusive;
        self
    }

    /// Columns to leave out, such as another tool's flags and ids.
    pub fn exclude(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.excluded.extend(columns.into_iter().map(Into::into));
        self
    }

    /// The input's columns that are not stored, unless the table has one so named.
    #[doc(hidden)]
    pub fn unstored_columns(&self) -> impl Iterator<Item = &str> {
        self.bounds.iter().chain(&self.excluded).map(String::as_str)
    }
}

struct Importer {
    schema: TableSchema,
    options: ImportOptions,
    open_end: Option<Position>,
    latest: Position,
    /// The finest unit that any end uses, in microseconds.
    end_unit: AtomicI64,
}

/// A row of a slice, or a tombstone for its key.
#[derive(Clone, Copy)]
struct Step {
    row: u32,
    position: Position,
    tombstone: bool,
    follows_a_row: bool,
}

impl Importer {
    fn accept(&self, intake: &Intake, rows: &Rows, origin: u64) -> Result<(Chunk, Findings)> {
        let names = || rows.batch.schema_ref().fields().iter().map(|field| field.name().as_str());
        let [from, to] = [0, 1].map(|bound| match find_name(names(), &self.options.bounds[bound]) {
            Some(column) => self.positions(rows, column, bound == 0),
            None => Err(rows.source.iter().fold(no_such_column(&self.options.bounds[bound], names()), Error::at)),
        });
        let unstored: Vec<_> = self
            .options
            .unstored_columns()
            .filter(|name| self.schema.find(name).is_none())
            .map(|name| find_name(names(), name))
            .collect();
        let stored: Vec<_> =
            (0..rows.batch.num_columns()).filter(|&column| !unstored.contains(&Some(column))).collect();
        let (chunk, findings) =
            intake.accept(&Rows { batch: rows.batch.project(&stored)?, unsent: Vec::new(), ..rows.clone() }, origin)?;
        Ok((chunk.with_intervals(from?, to?), findings))
    }

    fn positions(&self, rows: &Rows, column: usize, is_start: bool) -> Result<Int64Array> {
        let ty = if self.schema.has_integer_positions() { ColumnType::Int64 } else { ColumnType::TimestampTz };
        let (given, name) = (rows.batch.column(column), quoted(rows.batch.schema_ref().field(column).name()));
        let refuse = |row, kind, cause: String| {
            Err(Error::new(kind, format_args!("{}: column {name}: {cause}", rows.origin().place(rows.number(row)))))
        };
        let converted = convert(given, &ty, self.schema.zone())?;
        if let Some(&row) = converted.misfits.first() {
            return refuse(row, ErrorKind::Misfit, describe_misfit(given, row, &ty));
        }
        let positions = self.schema.positions_of(&converted.values)?;
        // A far end is open in whichever zone it was written.
        let is_open = |end: i64| {
            self.open_end.is_some_and(|open| end >= open.0 || (end > self.latest.0 && open.0 - end < MICROS_PER_DAY))
        };
        let positions: Int64Array = positions.unary_opt(|end| (is_start || !is_open(end)).then_some(end));
        if !is_start && self.options.end_inclusive {
            let unit_of = |end: i64| match self.schema.zone().midnight_after_midnight(end) {
                Some(_) => MICROS_PER_DAY,
                None => [1_000_000, 1000].into_iter().find(|unit| end % unit == 0).unwrap_or(1),
            };
            self.end_unit
                .fetch_min(positions.iter().flatten().map(unit_of).min().unwrap_or(MICROS_PER_DAY), Ordering::Relaxed);
        }
        match positions.iter().position(|position| position.map_or(is_start, |position| position > self.latest.0)) {
            Some(row) if positions.is_null(row) => refuse(row, ErrorKind::Invalid, "an interval needs a start".into()),
            Some(row) => {
                let time = self.schema.show_position(Position(positions.value(row)));
                refuse(
                    row,
                    ErrorKind::Invalid,
                    format!("{time} is more than 24 hours ahead of the clock; an end that means open needs --open-end"),
                )
            }
            None => Ok(positions),
        }
    }

    /// The first position after an inclusive end, given the start of the key's next interval.
    fn after(&self, end: Position, next: Option<Position>) -> Position {
        /// SQL Server's last tick of a day is 23:59:59.997.
        const LONGEST_TICK_MICROS: i64 = 4000;
        let (after, slack) = match self.end_unit.load(Ordering::Relaxed) {
            _ if self.schema.has_integer_positions() => (end.0.saturating_add(1), 0),
            MICROS_PER_DAY => (self.schema.zone().midnight_after_midnight(end.0).unwrap_or(end.0), 0),
            unit => (end.0 + unit, if unit == 1000 { LONGEST_TICK_MICROS - unit } else { 0 }),
        };
        next.filter(|next| *next > end && next.0 <= after + slack).unwrap_or(Position(after))
    }

    /// The events of a slice, in the order of a segment.
    fn steps(&self, chunk: &Chunk, starts: &[u32], origins: &Origins) -> Result<Vec<Step>> {
        let (Some(start_of), width) = (chunk.positions(), self.schema.width()) else {
            return Err(Error::internal("an import has no starts"));
        };
        let (mut steps, show) = (Vec::<Step>::new(), |position| self.schema.show_position(position));
        for key in starts.windows(2) {
            let refuse = |row: usize, fault: String| {
                let (column_index, key) =
                    (origins.describe(chunk.place(row)), self.schema.show_key(chunk.keys().value(row)));
                Err(Error::invalid(format_args!(
                    "{column_index}: the interval of the key {key} from {} {fault}",
                    show(start_of(row))
                )))
            };
            // An interval that ends where it starts was never in force.
            let is_in_force = |&row: &usize| self.options.end_inclusive || chunk.end(row) != Some(start_of(row));
            let (mut rows, mut follows_a_row) =
                ((key[0] as usize..key[1] as usize).filter(is_in_force).peekable(), false);
            while let Some(row) = rows.next() {
                let next = rows.peek().map(|&next| (next, start_of(next)));
                let end = match chunk.end(row) {
                    Some(end) if end < start_of(row) => {
                        return refuse(row, format!("ends before it starts, at {}", show(end)));
                    }
                    Some(end) if self.options.end_inclusive => Some(self.after(end, next.map(|next| next.1))),
                    end => end,
                };
                if let Some((next, _)) = next.filter(|next| end.is_none_or(|end| end > next.1)) {
                    return refuse(
                        next,
                        format!(
                            "overlaps the one from {}, at {}",
                            show(start_of(row)),
                            origins.describe(chunk.place(row))
                        ),
                    );
                }
                steps.push(Step { row: row as u32, position: start_of(row), tombstone: false, follows_a_row });
                follows_a_row = end == next.map(|next| next.1);
                steps.extend(end.filter(|_| !follows_a_row).map(|position| Step {
                    row: row as u32,
                    position,
                    tombstone: true,
                    follows_a_row: true,
                }));
            }
        }
        // A version that differs only in columns that are left out is none here.
        let updates: Vec<usize> =
            (0..steps.len()).filter(|&at| steps[at].follows_a_row && !steps[at].tombstone).collect();
        let (pairs, mut differs): (Vec<_>, _) =
            (updates.iter().map(|&at| (steps[at - 1].row, steps[at].row)).collect(), vec![false; updates.len()]);
        for values in self.schema.compared_columns().iter().map(|&column_index| &chunk.values(width)[column_index]) {
            mark_differences(values, values, &pairs, &mut differs)?;
        }
        let mut differs = differs.into_iter();
        steps.retain(|step| step.tombstone || !step.follows_a_row || differs.next() == Some(true));
        Ok(steps)
    }

    /// The open rows of a slice, and then the closed ones.
    fn to_rows(
        &self,
        chunk: &Chunk,
        steps: &[Step],
        version_at: impl Fn(Position) -> Version,
    ) -> Result<Vec<StoredRows>> {
        let bare = self.schema.bare_rows(chunk.keys())?;
        let stamp = |(at, step): (usize, &Step)| {
            let (version, key) = (version_at(step.position), |step: &Step| chunk.keys().value(step.row as usize));
            let next = steps.get(at + 1).filter(|next| key(next) == key(step));
            let end = next
                .map_or(Version::OPEN, |next| version_at(next.position))
                .min(self.schema.rules().end_at_birth(version, step.tombstone));
            (step.row, Stamp { version, position: step.position, end, fingerprint: 0, tombstone: step.tombstone })
        };
        let (open, closed): (Vec<_>, _) =
            steps.iter().enumerate().map(stamp).partition(|(_, stamp)| stamp.end == Version::OPEN);
        let rows = |events: Vec<(u32, Stamp)>| {
            let slots = |with_bare: bool| {
                events
                    .iter()
                    .map(|(row, stamp)| Slot { source: (with_bare && stamp.tombstone).into(), row: *row })
                    .collect::<Vec<_>>()
            };
            let columns = select::pick(&[chunk.values(self.schema.width()), &bare], &slots(true))?;
            let stamps = events.iter().zip(fingerprint::of_rows(self.schema.definition(), &columns));
            let stamps = stamps.map(|((_, stamp), fingerprint)| Stamp { fingerprint, ..*stamp }).collect();
            Ok(StoredRows { columns, keys: select::pick_bytes(&[chunk.keys()], &slots(false))?, stamps })
        };
        [open, closed].into_iter().map(rows).collect()
    }
}

pub(crate) fn import(
    turn: &mut Turn,
    input: &mut dyn Iterator<Item = Result<Rows>>,
    import: &ImportOptions,
    options: &WriteOptions,
) -> Result<Commit> {
    let (shared, state) = (turn.shared, turn.state().clone());
    if state.version > Version(0) {
        let message =
            format_args!("{} has commits already, and an import makes a new table", shared.directory.root.display());
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    if options.evolves || options.partial || options.on_reject.is_some() {
        return Err(Error::invalid("an import cannot evolve the table, be partial or set rows aside"));
    }
    let (mut last_commit, schema) = (options.record(&state, Operation::Import)?, state.schema.clone());
    let now_micros = last_commit.committed_at_micros;
    let importer = Arc::new(Importer {
        open_end: import.open_end.as_ref().map(|end| schema.position(end, "the open end")).transpose()?,
        latest: Position(if schema.has_integer_positions() { i64::MAX } else { now_micros + MOST_MICROS_AHEAD }),
        options: import.clone(),
        end_unit: MICROS_PER_DAY.into(),
        schema: schema.clone(),
    });
    let intake = Intake {
        schema: schema.clone(),
        added_columns: 0,
        operation: Operation::Import,
        partial: false,
        allow_missing: options.allow_missing,
        // A missing interval would read as a delete.
        sets_aside: false,
        now_micros,
    };
    let reader = importer.clone();
    let (runs, origins) =
        sort_input(shared, input, &mut last_commit, options, move |rows, origin| reader.accept(&intake, rows, origin))?;
    let (mut slicer, input_rows) = (Slicer::new(KeyRange::default(), shared.budget.slice), runs.size().rows as u64);
    runs.add_to(&mut slicer);
    let (slices, planner) = (slicer.cut(1), importer.clone());
    let steps_of = Arc::new(move |slice: KeyRange| {
        let Some(input) = runs.order(&slice) else { return Ok(None) };
        let (chunk, starts) = input.gather(&planner.schema)?;
        let chunk = by_position(chunk, &starts)?;
        planner.steps(&chunk, &starts, &origins).map(|steps| Some((chunk, steps)))
    });

    // The versions must all be known before any row is stamped with one, so the slices are walked twice.
    let (mut counts, first_pass) = (BTreeMap::<Position, Counts>::new(), steps_of.clone());
    let steps = pipeline::map(slices.iter().cloned().map(Ok), shared.budget.threads, move |slice| {
        Ok(first_pass(slice)?.map(|found| found.1).unwrap_or_default())
    });
    let has_sequence = schema.sequence_column().is_some();
    for step in pipeline::flatten(steps) {
        let step = step?;
        count(
            counts.entry(if has_sequence { last_commit.time } else { step.position }).or_default(),
            step,
            has_sequence,
        );
    }
    if counts.is_empty() {
        counts.insert(last_commit.time, Counts::default());
    }
    let times: Vec<Position> = counts.keys().copied().collect();
    let mut commits: Vec<CommitRecord> = counts
        .into_iter()
        .zip(1..)
        .map(|((time, counts), version)| {
            let is_last = version == times.len() as u64;
            CommitRecord {
                version: Version(version),
                time,
                counts,
                label: last_commit.label.clone().filter(|_| is_last),
                quality: last_commit.quality.clone().filter(|_| is_last),
                ..last_commit.clone()
            }
        })
        .collect();
    if has_sequence {
        commits[0].counts.rows = input_rows;
    }
    let [inserted, deleted] =
        commits.iter().fold([0, 0], |sum, c| [sum[0] + c.counts.inserted, sum[1] + c.counts.deleted]);
    let counts = Counts { rows: input_rows, inserted: inserted - deleted, ..Counts::default() };
    let report = Commit::new(CommitRecord { counts, ..commits[commits.len() - 1].clone() });
    if options.dry_run {
        return Ok(report);
    }

    let drafts = Drafts::new(&shared.directory);
    let mut sink = Sink::new(shared, &schema, &drafts);
    (0..2).for_each(|_| sink.add_rowset(shared.budget.segment, Some(Layout::Dense)));
    let version_at = move |position| Version(times.partition_point(|&time| time <= position).max(1) as u64);
    let to_rows = move |slice| {
        steps_of(slice)?.map_or(Ok(Vec::new()), |(chunk, steps)| importer.to_rows(&chunk, &steps, &version_at))
    };
    for rowsets in pipeline::map(slices.into_iter().map(Ok), shared.budget.threads, to_rows) {
        rowsets?.into_iter().enumerate().try_for_each(|(rowset, rows)| sink.push(rowset, rows))?;
    }
    turn.commit_all(commits, sink.finish()?, &drafts).map(|()| report)
}

fn count(counts: &mut Counts, step: Step, is_one_commit: bool) {
    counts.events += 1;
    counts.rows += u64::from(!step.tombstone);
    match (step.tombstone, step.follows_a_row) {
        (false, false) => counts.inserted += 1,
        // One commit reports only the rows that it leaves.
        (true, _) if is_one_commit => counts.inserted -= 1,
        (false, true) if is_one_commit => {}
        (false, true) => counts.updated += 1,
        (true, _) => counts.deleted += 1,
    }
}
