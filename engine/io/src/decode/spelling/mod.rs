//! How each column of a file spells its numbers or dates. It is decided for the whole column, from all its cells.
//!
//! Each cell is read in two ways: with a decimal point or comma, or with the month or the day first. `1,5` and
//! `31/01/2024` read in one way only, and so prove it. `1,234` and `03/04/2024` read in both, and are open: they
//! follow what their column proves, or else what the file's other columns do, or else they are refused.

mod dates;
mod numbers;

use std::borrow::Cow;

use arrow_array::StringArray;
use lalian::internal::{quoted, time_type};
use lalian::{ColumnType, Error, Result, Setting};

use super::text_batch::{Cells, Kind, TextBatch};
use super::{ReadOptions, Target};

/// A column of no known type is given up once this many cells are neither numbers nor dates.
const MOST_STRAYS: usize = 3;
/// The readings: a decimal point or the month first, and a decimal comma or the day first.
const READINGS: [bool; 2] = [false, true];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    Numbers,
    Dates,
    /// Dates as `--date-format` says.
    Formatted,
    Times,
}

/// How to read one column.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spelling {
    family: Family,
    is_second_reading: bool,
}

impl Spelling {
    fn read<'a>(self, text: &'a str, options: &ReadOptions) -> Option<Cow<'a, str>> {
        match self.family {
            Family::Numbers => numbers::read(text, if self.is_second_reading { ',' } else { '.' }),
            Family::Formatted => dates::read_as(text, options.date_format.as_deref()?).map(Cow::Owned),
            Family::Dates if time_type(text).is_some() => Some(text.into()),
            Family::Dates => dates::read(text, self.is_second_reading).map(Cow::Owned),
            Family::Times => dates::read_time(text).map(Cow::Owned),
        }
    }

    fn describe(self) -> &'static str {
        match (self.family, self.is_second_reading) {
            (Family::Numbers, false) => "numbers such as 1,234.5",
            (Family::Numbers, true) => "numbers such as 1.234,5",
            (Family::Dates, false) => "dates with the month before the day",
            (Family::Dates, true) => "dates with the day before the month",
            (Family::Formatted, _) => "dates in the given format",
            (Family::Times, _) => "times of day",
        }
    }

    /// Gives the cells their plain spelling. Returns the rows that read only in the other way, and why.
    pub(super) fn apply(self, cells: &mut Cells, options: &ReadOptions) -> Vec<(usize, String, String)> {
        let mut faults = Vec::new();
        let other = Self { is_second_reading: !self.is_second_reading, ..self };
        let plain = |(row, text): (usize, Option<&str>)| {
            let (text, trimmed) = text.map(|text| (text, text.trim())).filter(|(_, trimmed)| !trimmed.is_empty())?;
            let read = if cells.is_typed(row) { Some(text.into()) } else { self.read(trimmed, options) };
            if read.is_none() && (other.read(trimmed, options).is_some() || self.family == Family::Formatted) {
                let name = quoted(&cells.name);
                let value = quoted(text);
                faults.push((
                    row,
                    format!("column {name}: {value} is unlike its other {}", self.describe()),
                    text.into(),
                ));
                return None;
            }
            Some(read.map_or(text.to_owned(), Cow::into_owned))
        };
        cells.texts = cells.texts.iter().enumerate().map(plain).collect::<StringArray>();
        faults
    }
}

/// A line, and the text of a cell there.
type Example = (u64, String);

/// What the cells of one column say, taken as values of one family.
#[derive(Debug, Clone, Default)]
struct Tally {
    /// The cells that read in any way.
    readable: u64,
    proofs: [u64; 2],
    /// The first that reads in both ways, and differently.
    open: Option<Example>,
    open_cells: u64,
    /// The first that is not spelled plainly.
    respelled: Option<Example>,
    /// The first that reads, and has a point or a comma.
    fraction: Option<Example>,
    /// The first few that do not read at all.
    strays: Vec<Example>,
}

impl Tally {
    fn of(family: Family, cells: &Cells, batch: &TextBatch, is_known: bool, options: &ReadOptions) -> Self {
        let mut tally = Self::default();
        for (row, text) in cells.texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
            let trimmed = text.trim();
            let example = || (batch.lines[row], text.to_owned());
            let may_be_text = match family {
                Family::Numbers => {
                    numbers::may_be_a_label(trimmed) || (batch.kind == Kind::Json && !cells.is_typed(row))
                }
                _ => family == Family::Dates && trimmed.bytes().all(|byte| byte.is_ascii_digit()),
            };
            let readings = match READINGS.map(|is_second_reading| Spelling { family, is_second_reading }) {
                _ if may_be_text && !is_known => [None, None],
                // It says nothing of how the cells that are text are spelled.
                [first, _] if cells.is_typed(row) => [0; 2].map(|_| first.read(text, options)),
                both => both.map(|spelling| spelling.read(trimmed, options)),
            };
            if trimmed.is_empty()
                || readings[0].as_deref().or(readings[1].as_deref()).is_some_and(|plain| plain != text)
            {
                tally.respelled.get_or_insert_with(example);
            }
            if tally.fraction.is_none() && readings.iter().any(Option::is_some) && text.contains(['.', ',']) {
                tally.fraction = Some(example());
            }
            tally.readable += u64::from(!trimmed.is_empty() && readings.iter().any(Option::is_some));
            match readings {
                _ if trimmed.is_empty() => continue,
                [None, None] if tally.strays.len() > MOST_STRAYS && !is_known => break,
                [None, None] if tally.strays.len() > MOST_STRAYS => {}
                [None, None] => tally.strays.push(example()),
                [Some(first), Some(second)] if first != second => {
                    tally.open.get_or_insert_with(example);
                    tally.open_cells += 1;
                }
                [Some(_), Some(_)] => {}
                [first, _] => tally.proofs[usize::from(first.is_none())] += 1,
            }
        }
        tally
    }

    fn add(&mut self, later: Self) {
        self.readable += later.readable;
        self.open_cells += later.open_cells;
        self.proofs = [0, 1].map(|reading| self.proofs[reading] + later.proofs[reading]);
        self.open = self.open.take().or(later.open);
        self.respelled = self.respelled.take().or(later.respelled);
        self.fraction = self.fraction.take().or(later.fraction);
        self.strays.extend(later.strays.into_iter().take(MOST_STRAYS + 1 - self.strays.len()));
    }
}

/// One column, taken as values of one family.
#[derive(Debug, Clone)]
struct Candidate {
    name: String,
    family: Family,
    ty: Option<ColumnType>,
    is_key: bool,
    tally: Tally,
}

impl Candidate {
    /// A key with a point or a comma may be text, and keeps its spelling, or two keys could become one.
    fn is_plausible(&self) -> bool {
        let may_be_inferred = self.tally.strays.is_empty()
            && !(self.is_key && self.family == Family::Numbers && self.tally.fraction.is_some());
        self.tally.readable > 0 && (self.ty.is_some() || may_be_inferred)
    }

    /// The cell that makes a column text, where people would take it for numbers or dates.
    fn spoiler(&self) -> Option<&Example> {
        let tally = &self.tally;
        let is_number = self.family == Family::Numbers;
        let are_few = tally.strays.len() <= MOST_STRAYS && tally.readable > tally.strays.len() as u64;
        let have_units = is_number && tally.strays.iter().all(|stray| numbers::has_unit(&stray.1));
        let in_key = tally.fraction.as_ref().filter(|_| self.is_key && is_number && tally.strays.is_empty());
        tally.strays.first().filter(|_| are_few || have_units).or(in_key).filter(|_| self.ty.is_none())
    }
}

/// What the cells of a file so far say of their spelling.
#[derive(Default)]
pub(super) struct Survey(Vec<Candidate>);

impl Survey {
    pub(super) fn of(batch: &TextBatch, target: &Target, options: &ReadOptions) -> Self {
        use ColumnType::*;
        let mut candidates = Vec::new();
        for cells in &batch.columns {
            let ty = target.type_of(&cells.name);
            let families: &[Family] = match ty {
                None => &[Family::Formatted, Family::Dates, Family::Numbers],
                Some(Date | Timestamp | TimestampTz) => &[Family::Formatted, Family::Dates],
                Some(Time) => &[Family::Times],
                Some(ty) if ty.to_arrow("UTC").is_numeric() => &[Family::Numbers],
                Some(_) => &[],
            };
            for &family in
                families.iter().filter(|&&family| family != Family::Formatted || options.date_format.is_some())
            {
                let tally = Tally::of(family, cells, batch, ty.is_some(), options);
                candidates.push(Candidate {
                    name: cells.name.clone(),
                    family,
                    ty: ty.cloned(),
                    is_key: target.is_key(&cells.name),
                    tally,
                });
            }
        }
        Self(candidates)
    }

    pub(super) fn add(&mut self, later: Self) {
        for (hint, new) in later.0.into_iter().enumerate() {
            let is_same = |candidate: &Candidate| (&candidate.name, candidate.family) == (&new.name, new.family);
            match self
                .0
                .get(hint)
                .filter(|candidate| is_same(candidate))
                .map(|_| hint)
                .or_else(|| self.0.iter().position(is_same))
            {
                Some(index) => self.0[index].tally.add(new.tally),
                None => self.0.push(new),
            }
        }
    }

    /// Whether the column is plainly text, however the file goes on.
    pub(super) fn has_given_up(&self, name: &str) -> bool {
        let mut candidate = self.0.iter().filter(|candidate| candidate.name.trim() == name).peekable();
        candidate.peek().is_some()
            && candidate.all(|candidate| candidate.tally.strays.len() > MOST_STRAYS && candidate.spoiler().is_none())
    }

    /// `Err` says why it cannot be told.
    fn reading(&self, candidate: &Candidate, delimiter: Option<u8>, options: &ReadOptions) -> Result<bool> {
        let only = |proofs: [u64; 2]| (proofs.contains(&0) && proofs != [0, 0]).then_some(proofs[1] > 0);
        let kin = self.0.iter().filter(|other| other.family == candidate.family && other.is_plausible());
        let of_file = kin.fold([0, 0], |sum, other| [0, 1].map(|at| sum[at] + other.tally.proofs[at]));
        let proofs = candidate.tally.proofs;
        let is_number = candidate.family == Family::Numbers;
        let (line, text) = candidate.tally.open.clone().unwrap_or_default();
        let given = options.decimal_comma.filter(|_| is_number);
        // Where cells are not parted by semicolons, a point is a point. Between commas an integer's comma is no fraction.
        let is_usual = is_number
            && if text.contains(',') {
                delimiter == Some(b',') && candidate.ty.as_ref().is_some_and(ColumnType::is_integer)
            } else {
                delimiter != Some(b';')
            };
        match given {
            Some(reading) => Ok(reading),
            None if candidate.tally.open.is_none() => Ok(proofs[1] > proofs[0]),
            None => {
                // Between commas, another column's "1,2" is as likely a list as a number.
                let is_credible = |has_comma: &bool| !(*has_comma && is_usual && delimiter == Some(b','));
                let elsewhere =
                    || only(of_file).or(is_usual.then_some(false)).filter(is_credible).filter(|_| proofs == [0, 0]);
                // A slip in one cell must not multiply all the others by a thousand.
                let is_outvoted = is_usual && proofs[1] > 0 && proofs[1] < candidate.tally.open_cells;
                only(proofs).filter(|_| !is_outvoted).or_else(elsewhere).ok_or_else(|| {
                    let [first, second] = READINGS.map(|is_second_reading| {
                        Spelling { family: candidate.family, is_second_reading }
                            .read(text.trim(), options)
                            .unwrap_or_default()
                            .into_owned()
                    });
                    let gap = if text.contains('/') { '/' } else { '-' };
                    let (option, readings) = if is_number {
                        ("decimal", ["point".to_owned(), "comma".to_owned()])
                    } else {
                        ("date_format", [format!("%m{gap}%d{gap}%Y"), format!("%d{gap}%m{gap}%Y")])
                    };
                    let message = format!(
                        "line {line}: column {}: {} may be {first} or {second}",
                        quoted(&candidate.name),
                        quoted(&text)
                    );
                    let [as_first, as_second] = readings.map(Setting::Text);
                    Error::invalid(message).suggest(option, as_first, format!("reads {first}")).suggest(
                        option,
                        as_second,
                        format!("reads {second}"),
                    )
                })
            }
        }
    }

    /// The columns that are not spelled plainly. One of no known type that is in doubt stays text, with a notice.
    pub(super) fn decide(
        &self,
        source: &str,
        delimiter: Option<u8>,
        options: &ReadOptions,
    ) -> Result<Vec<(String, Spelling)>> {
        let mut spellings = Vec::new();
        let mut settled = None;
        for candidate in &self.0 {
            let name = quoted(&candidate.name);
            let tally = &candidate.tally;
            if settled == Some(&candidate.name) {
                continue;
            }
            if let Some((line, text)) = candidate.spoiler() {
                let text = quoted(text);
                options.notice(
                    source,
                    format_args!("column {name} is text because of {text} on line {line}: if it is not, give its type, or the text for NULL"),
                );
            }
            // Blank cells alone are worth a second reading in a column whose type is known.
            let has_only_blanks =
                candidate.ty.is_some() && candidate.family != Family::Formatted && tally.respelled.is_some();
            if !candidate.is_plausible() && !has_only_blanks {
                continue;
            }
            settled = Some(&candidate.name);
            let spelling = match self.reading(candidate, delimiter, options) {
                Ok(_) if candidate.ty.is_none() && !tally.proofs.contains(&0) => continue,
                Ok(is_second_reading) => Spelling { family: candidate.family, is_second_reading },
                Err(doubt) if candidate.ty.is_some() => {
                    let error = Error::invalid(format_args!("{source}, {doubt}"));
                    return Err(doubt.remedies().iter().cloned().fold(error, Error::with_remedy));
                }
                Err(doubt) => {
                    let what = if candidate.family == Family::Numbers { "decimal mark" } else { "date format" };
                    options.notice(source, format_args!("{doubt}: it is text until the {what} is given"));
                    continue;
                }
            };
            let example = tally.open.as_ref().filter(|_| spelling.is_second_reading).or(tally.respelled.as_ref());
            if let Some((_, text)) = example {
                if let Some(plain) = spelling.read(text.trim(), options).filter(|plain| plain != text.trim()) {
                    options.notice(
                        source,
                        format_args!("column {name}: read {} as {plain}, and the rest alike", quoted(text)),
                    );
                }
                spellings.push((candidate.name.clone(), spelling));
            } else if spelling.is_second_reading {
                spellings.push((candidate.name.clone(), spelling));
            }
        }
        Ok(spellings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_by_their_decimal_mark() {
        let cases = [
            ("1,234.50", Some("1234.50"), None),
            ("1.234.567", None, Some("1234567")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("12,34,567.8", Some("1234567.8"), None),
            ("−1\u{A0}234,5", None, Some("-1234.5")),
            ("(1'000)", Some("-1000"), Some("-1000")),
            ("1,5E+03", None, Some("1.5E+03")),
            ("１２．５", Some("12.5"), None),
            ("1,23,4", None, None),
            ("1 234,567.8", None, None),
            ("-", None, None),
            ("1e", None, None),
        ];
        for (text, with_point, with_comma) in cases {
            assert_eq!(
                (numbers::read(text, '.').as_deref(), numbers::read(text, ',').as_deref()),
                (with_point, with_comma),
                "{text}"
            );
        }
    }

    #[test]
    fn dates_read_in_their_usual_spellings() {
        for text in [
            "2024/1/31",
            "31.01.2024",
            "31 Jan 2024",
            "31-JAN-2024",
            "January 31, 2024",
            "2024年1月31日",
            "20240131",
            "1/31/2024",
        ] {
            assert_eq!(dates::read(text, false).as_deref(), Some("2024-01-31"), "{text}");
        }
        assert_eq!(dates::read("3/4/2024 12:05 AM", true).as_deref(), Some("2024-04-03 00:05"));
        assert_eq!(dates::read("03.04.2024, 8:00:01,5+02:00", false).as_deref(), Some("2024-04-03 08:00:01.5+02:00"));
        assert_eq!(dates::read_as("31/01/24 1:30 pm", "%d/%m/%y").as_deref(), Some("2024-01-31 13:30"));
        assert_eq!(dates::read_as("08h05 31012024", "%Hh%M %d%m%Y").as_deref(), Some("2024-01-31 08:05:00"));
        for text in ["31/01/24", "30.02.2024", "1/2-2024", "1.2.3", "2024/1/31x", "31 Janus 2024", "1/1/2024 13:00 PM"]
        {
            assert_eq!(dates::read(text, true), None, "{text}");
        }
    }
}
