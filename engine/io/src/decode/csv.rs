//! CSV and its kin. csv-core splits the rows that have quotes. It takes any quoting, so the cutting into blocks, which must follow
//! the quotes anyway, refuses what it would misread.

use std::borrow::Cow;
use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};
use lalian::limits::MAX_COLUMNS;
use lalian::{Error, Result};

use super::blocks::{Block, Blocks};
use super::header::{Header, Record, SAMPLED_ROWS};
use super::text_batch::{Kind, TextBatch, TextColumn};
use super::{ReadOptions, Target};

/// Hive's delimiter. Its files quote nothing.
const HIVE: u8 = 1;
const DELIMITERS: [(u8, &str); 5] =
    [(b',', "commas"), (b'\t', "tabs"), (b';', "semicolons"), (b'|', "bars"), (HIVE, "Hive's delimiter")];

/// A spreadsheet may save thousands of empty cells after the last column, but never this many.
const MOST_CELLS: usize = 1 << 15;
/// A row that is too short still takes a cell in every column. This bounds those of one block.
const MOST_PADDING_CELLS: usize = 16 << 20;

#[derive(Debug, Clone, Copy)]
struct Dialect {
    delimiter: u8,
    /// Whether a space after a delimiter belongs to that.
    is_spaced: bool,
}

pub(super) struct Parser {
    dialect: Dialect,
    null: Vec<u8>,
    header: Header,
    /// How the file differs from plain CSV.
    pub(super) notices: Vec<String>,
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Splits the record that `bytes` start with, if it has no quote, and returns where it ends. This looks at eight bytes
/// at a time, where csv-core takes each through a table.
fn split_plain(bytes: &[u8], delimiter: u8, cells: &mut Vec<Range<usize>>) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The top bit of each byte that is `byte`, and perhaps of some above that, which the loop passes over.
    let flags = |word: u64, byte: u8| {
        let zeroed = word ^ (ONES * u64::from(byte));
        zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
    };
    let mut start = 0;
    for (word, first) in bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).zip((0..).step_by(8)) {
        let mut found = flags(word, delimiter) | flags(word, b'\n') | flags(word, b'\r') | flags(word, b'"');
        while found != 0 {
            let at = first + found.trailing_zeros() as usize / 8;
            match bytes[at] {
                b'"' => return None,
                byte if byte == delimiter => cells.push(std::mem::replace(&mut start, at + 1)..at),
                byte if is_line_end(byte) => {
                    cells.push(start..at);
                    return Some(at);
                }
                _ => {}
            }
            found &= found - 1;
        }
        if cells.len() > MOST_CELLS {
            return None;
        }
    }
    None
}

fn is_blank(bytes: &[u8], cells: &[Range<usize>]) -> bool {
    cells.iter().all(|cell| bytes[cell.clone()].trim_ascii_start().is_empty())
}

impl Dialect {
    /// Whether the quote at `at` opens a cell. Any other is an ordinary character, as in `5" disk`.
    fn opens_cell(self, bytes: &[u8], at: usize) -> bool {
        match bytes[..at] {
            _ if self.delimiter == HIVE => false,
            [.., before, b' '] if self.is_spaced => before == self.delimiter,
            [.., before] => before == self.delimiter || is_line_end(before),
            [] => true,
        }
    }

    /// The end of the first record that ends past `least`, or `None` if `block` is too short to tell.
    fn cut(self, block: &Block, is_whole: bool, least: usize) -> Result<Option<usize>> {
        let bytes = &block.bytes;
        let mut at = 0;
        loop {
            let early = bytes.get(at..least.min(bytes.len())).and_then(|early| memchr::memchr(b'"', early));
            let from = at.max(least).min(bytes.len());
            let late = || memchr::memchr3(b'"', b'\n', b'\r', &bytes[from..]).map(|found| from + found);
            let Some(found) = early.map(|found| at + found).or_else(late) else { return Ok(None) };
            at = found + 1;
            if bytes[found] != b'"' {
                return Ok(Some(at));
            }
            let mut is_quoted = self.opens_cell(bytes, found);
            while is_quoted {
                let Some(quote) = memchr::memchr(b'"', &bytes[at..]) else {
                    return if is_whole {
                        Err(block.fault_at(found, "a quote opens here and is never closed"))
                    } else {
                        Ok(None)
                    };
                };
                at += quote + 1;
                match bytes.get(at) {
                    Some(b'"') => at += 1,
                    Some(&next) if next != self.delimiter && !is_line_end(next) => {
                        let cause = "text follows the closing quote of a cell; a quote inside one is written twice";
                        return Err(block.fault_at(found, cause));
                    }
                    _ => is_quoted = false,
                }
            }
        }
    }

    fn without_spacing(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        let mut is_quoted = false;
        let mut has_just_closed = false;
        let is_kept = |&(at, &byte): &(usize, &u8)| {
            let toggles = byte == b'"' && (is_quoted || has_just_closed || self.opens_cell(bytes, at));
            has_just_closed = is_quoted && toggles;
            is_quoted ^= toggles;
            is_quoted || byte != b' ' || at == 0 || bytes[at - 1] != self.delimiter
        };
        if self.is_spaced {
            bytes.iter().enumerate().filter(is_kept).map(|(_, &byte)| byte).collect()
        } else {
            bytes.into()
        }
    }

    /// Calls `visit` with each record's line, its text, some bytes, and where its cells are in those, until it returns
    /// `false`.
    fn for_each_record(
        self,
        block: &Block,
        mut visit: impl FnMut(u64, &[u8], &[u8], &[Range<usize>]) -> bool,
    ) -> Result<()> {
        let mut reader = ReaderBuilder::new().delimiter(self.delimiter).quoting(self.delimiter != HIVE).build();
        let bytes = self.without_spacing(&block.bytes);
        let mut unquoted = vec![0; 4096];
        let mut ends = vec![0; 64];
        // Only a reader's first input may start with a byte order mark, and this block is not the file's start.
        reader.read_record(b"\n", &mut unquoted, &mut ends);
        let mut at = 0;
        let mut line = block.first_line;
        let mut cells = Vec::new();
        loop {
            while let Some(&byte) = bytes.get(at).filter(|&&byte| is_line_end(byte)) {
                at += 1;
                line += u64::from(byte == block.line_end);
            }
            let start = at;
            cells.clear();
            if let Some(len) = split_plain(&bytes[start..], self.delimiter, &mut cells) {
                at += len;
                if visit(line, &bytes[start..at], &bytes[start..at], &cells) { continue } else { return Ok(()) }
            }
            let mut unquoted_len = 0;
            let mut ends_len = 0;
            loop {
                let (outcome, read, written, ended) =
                    reader.read_record(&bytes[at..], &mut unquoted[unquoted_len..], &mut ends[ends_len..]);
                at += read;
                unquoted_len += written;
                ends_len += ended;
                match outcome {
                    ReadRecordResult::InputEmpty => {}
                    ReadRecordResult::OutputFull => unquoted.resize(2 * unquoted.len(), 0),
                    ReadRecordResult::OutputEndsFull if ends.len() >= MOST_CELLS => {
                        let cause = format_args!(
                            "this row has over {MOST_CELLS} cells, and the limit is {MAX_COLUMNS} columns"
                        );
                        return Err(block.fault(line, cause));
                    }
                    ReadRecordResult::OutputEndsFull => ends.resize(2 * ends.len(), 0),
                    ReadRecordResult::Record => break,
                    ReadRecordResult::End => return Ok(()),
                }
            }
            cells.clear();
            cells.extend(ends[..ends_len].iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end)));
            if !visit(line, &bytes[start..at], &unquoted, &cells) {
                return Ok(());
            }
            line += memchr::memchr_iter(block.line_end, &bytes[start..at]).count() as u64;
        }
    }

    /// The first records that are not blank. One that `block` may have cut short is left out.
    fn sample(self, block: &Block, is_whole: bool) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.for_each_record(block, |line, _, bytes, cells| {
            if !is_blank(bytes, cells) {
                records.push((
                    line,
                    cells.iter().map(|cell| String::from_utf8_lossy(&bytes[cell.clone()]).into()).collect(),
                ));
            }
            records.len() <= SAMPLED_ROWS
        })?;
        records.truncate(if is_whole { usize::MAX } else { records.len().saturating_sub(1).max(1) });
        Ok(records)
    }
}

impl Parser {
    /// Detects the dialect and reads past the header. `usual` is the delimiter of the file's format.
    pub(super) fn open(blocks: &mut Blocks, usual: u8, options: &ReadOptions, target: &Target) -> Result<Self> {
        let mut declared = None;
        if let [b's', b'e', b'p', b'=', delimiter, end, ..] = blocks.head()?.0.bytes[..]
            && is_line_end(end)
            && options.skip_lines.is_none()
        {
            declared = Some(delimiter).filter(|&byte| byte.is_ascii() && byte != b'"' && !is_line_end(byte));
        }
        blocks.skip_lines(options.skip_lines.unwrap_or(declared.is_some().into()))?;
        let given = options.delimiter.or(declared);
        let others = DELIMITERS.into_iter().map(|known| known.0).filter(|_| given.is_none());
        let (head, is_whole) = blocks.head()?;
        let reading = |delimiter: u8| {
            let mut dialect = Dialect { delimiter, is_spaced: false };
            let sample = dialect.sample(head, is_whole)?;
            let Some(header) = Header::find(&sample, target, options) else { return Ok(None) };
            let mut later = header.names.iter().skip(1).filter(|name| !name.is_empty()).peekable();
            dialect.is_spaced = later.peek().is_some() && later.all(|name| name.starts_with(' ')) && !header.is_given;
            let sample = if dialect.is_spaced { dialect.sample(head, is_whole)? } else { sample };
            Ok(Header::find(&sample, target, options).map(|header| (dialect, header, sample)))
        };
        let merit = |(_, header, sample): &(Dialect, Header, Vec<Record>)| {
            let fitting = sample.iter().filter(|record| header.fault_of_width(record.1.len()).is_none()).count();
            std::cmp::Reverse((header.has_key, header.columns().count(), fitting))
        };
        let mut readings: Vec<Result<_>> = [given.unwrap_or(usual)].into_iter().chain(others).map(reading).collect();
        // Another delimiter may give too many cells only because it is the wrong one.
        let first = readings.remove(0)?;
        let Some((dialect, header, sample)) =
            first.into_iter().chain(readings.into_iter().flatten().flatten()).min_by_key(merit)
        else {
            return Err(Error::invalid(format_args!("{} is empty: a CSV file has at least a header", head.source)));
        };
        let header_line = sample[..header.records].last().map(|record| record.0);
        header.check().map_err(|cause| head.fault(header_line.unwrap_or(1), cause))?;
        let mut records_left = header.records;
        while records_left > 0
            && let Some(block) = blocks.next(0, |block, is_whole| dialect.cut(block, is_whole, 0))?
        {
            block.text()?;
            records_left = records_left.saturating_sub(dialect.sample(&block, true)?.len());
        }
        let name = DELIMITERS.iter().find(|known| known.0 == dialect.delimiter).map(|known| known.1);
        let between = name.filter(|_| dialect.delimiter != usual && options.delimiter.is_none());
        let notices =
            between.map(|name| format!("{name} between cells")).into_iter().chain(header.notice(&sample)).collect();
        let null = options.null.as_deref().unwrap_or(if dialect.delimiter == HIVE { "\\N" } else { "" }).into();
        Ok(Self { dialect, null, header, notices })
    }

    pub(super) fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    /// There is always a block, so that a file of no rows still shows its columns.
    pub(super) fn blocks(&self, mut blocks: Blocks) -> impl Iterator<Item = Result<Block>> + use<> {
        let least = blocks.block_bytes;
        let dialect = self.dialect;
        let empty = blocks.empty();
        let mut next = move || blocks.next(least, |block, is_whole| dialect.cut(block, is_whole, least)).transpose();
        [next().unwrap_or(Ok(empty))].into_iter().chain(std::iter::from_fn(next))
    }

    pub(super) fn parse(&self, block: &Block) -> Result<TextBatch> {
        block.text()?;
        let header = &self.header;
        let width = self.header.columns().count();
        let rows = (block.count_lines(0..block.bytes.len()) as usize).min(block.bytes.len() / width.max(1)) + 1;
        let mut columns: Vec<_> =
            header.columns().map(|(_, name)| TextColumn::new(name, rows, block.bytes.len() / width)).collect();
        let mut lines = Vec::with_capacity(rows);
        let mut unreadable = Vec::new();
        let is_all_named = width == header.names.len();
        self.dialect.for_each_record(block, |line, text, bytes, all| {
            let given = |cell: Range<usize>| {
                Some(&bytes[cell]).filter(|&cell| cell.len() != self.null.len() || cell != self.null)
            };
            // Where the empty cell is not NULL, a full row of them is a row.
            if is_blank(bytes, all) && (all.len() != width || self.null.is_empty()) && !text.starts_with(b"\"\"\n") {
                return true;
            }
            if is_all_named && all.len() == width {
                for (column, cell) in columns.iter_mut().zip(all) {
                    column.push(given(cell.clone()));
                }
            } else {
                let mut strays = all.iter().zip(&header.names).enumerate().filter(|(_, (_, name))| name.is_empty());
                let fault = header.fault_of_width(all.len()).or_else(|| {
                    strays.find_map(|(at, (cell, _))| {
                        header.fault_of_stray(at, &String::from_utf8_lossy(&bytes[cell.clone()]))
                    })
                });
                // The last cell of a row that is too short may be cut short too.
                let sure = if fault.is_some() { header.sure_cells.min(all.len() - 1) } else { all.len() };
                for (column, (at, _)) in columns.iter_mut().zip(header.columns()) {
                    column.push(all[..sure].get(at).cloned().and_then(given));
                }
                unreadable
                    .extend(fault.map(|cause| (lines.len(), cause, String::from_utf8_lossy(text).trim_end().into())));
            }
            lines.push(line);
            unreadable.len() * width <= MOST_PADDING_CELLS
        })?;
        if unreadable.len() * width > MOST_PADDING_CELLS {
            let (row, cause, _) = &unreadable[0];
            return Err(block.fault(lines[*row], format_args!("{cause}, and too many rows after it do not fit either")));
        }
        Ok(TextBatch { unreadable, ..TextBatch::new(&block.source, columns, lines, Kind::Delimited)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_record_splits_at_its_delimiters_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            // Each of the last four follows a special byte in order, and so may be flagged beside it.
            let record: Vec<u8> = (0..random.usize(..30)).map(|_| b",,a\xAC-#\x0B\x0C"[random.usize(..8)]).collect();
            let bytes = [&record[..], b"\r\n\"......."].concat();
            let mut cells = Vec::new();
            assert_eq!(split_plain(&bytes, b',', &mut cells), Some(record.len()));
            assert!(cells.into_iter().map(|cell| &bytes[cell]).eq(record.split(|&byte| byte == b',')));
        }
    }
}
