//! How the records and cells of a CSV file are marked off.
//!
//! csv-core splits the rows that have quotes. It takes any quoting, so the cutting into blocks, which must follow the
//! quotes anyway, refuses what it would misread.

use std::borrow::Cow;
use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};
use lalian::limits::MAX_COLUMNS;
use lalian::{Error, Result, Setting};

use super::ReadOptions;
use super::blocks::Block;
use super::header::{Record, SAMPLED_ROWS};

/// Hive's delimiter. Its files quote nothing.
pub(super) const HIVE: u8 = 1;
/// A spreadsheet may save thousands of empty cells after the last column, but never this many.
const MOST_CELLS: usize = 1 << 15;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// Whether a space after a delimiter belongs to that.
    pub(super) is_spaced: bool,
    quote: Option<u8>,
    /// Within quotes, it makes the next character an ordinary one.
    escape: Option<u8>,
    /// A line that starts with it is no record.
    comment: Option<u8>,
}

pub(super) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Splits the record that `bytes` start with, if it has no quote, and returns where it ends. This looks at eight bytes
/// at a time, where csv-core takes each through a table.
fn split_plain(bytes: &[u8], delimiter: u8, quote: Option<u8>, cells: &mut Vec<Range<usize>>) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The top bit of each byte that is `byte`, and perhaps of some above that, which the loop passes over.
    let flags = |word: u64, byte: u8| {
        let zeroed = word ^ (ONES * u64::from(byte));
        zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
    };
    let mut start = 0;
    for (word, first) in bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).zip((0..).step_by(8)) {
        let mut found =
            flags(word, delimiter) | flags(word, b'\n') | flags(word, b'\r') | flags(word, quote.unwrap_or(delimiter));
        while found != 0 {
            let at = first + found.trailing_zeros() as usize / 8;
            match bytes[at] {
                byte if Some(byte) == quote => return None,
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

pub(super) fn is_blank(bytes: &[u8], cells: &[Range<usize>]) -> bool {
    cells.iter().all(|cell| bytes[cell.clone()].trim_ascii_start().is_empty())
}

fn end_of_line(bytes: &[u8], from: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &bytes[from..]).map_or(bytes.len(), |len| from + len)
}

pub(super) fn with_quote_remedy(error: Error) -> Error {
    error.suggest("quote", Setting::Text("none".into()), "reads quotes as ordinary characters")
}

impl Dialect {
    pub(super) fn new(delimiter: u8, options: &ReadOptions) -> Self {
        let usual_quote = if delimiter == HIVE { None } else { Some(b'"') };
        let quote = options.quote.unwrap_or(usual_quote);
        // A quote that escapes a quote is the usual doubling, which is always read.
        let escape = options.escape.filter(|&escape| Some(escape) != quote);
        Self { delimiter, is_spaced: false, quote, escape, comment: options.comment }
    }

    /// Whether the quote at `at` opens a cell. Any other is an ordinary character, as in `5" disk`.
    fn opens_cell(self, bytes: &[u8], at: usize) -> bool {
        match bytes[..at] {
            [.., before, b' '] if self.is_spaced => before == self.delimiter,
            [.., before] => before == self.delimiter || is_line_end(before),
            [] => true,
        }
    }

    /// Where the comment ends that holds the byte after `unquoted`, if one does. That range lies outside all quotes.
    fn end_of_comment(self, bytes: &[u8], unquoted: Range<usize>) -> Option<usize> {
        let comment = self.comment?;
        let line_start = match memchr::memrchr2(b'\n', b'\r', &bytes[unquoted.clone()]) {
            Some(line_end) => unquoted.start + line_end + 1,
            None if unquoted.start == 0 => 0,
            None => return None,
        };
        (bytes[line_start] == comment).then(|| end_of_line(bytes, line_start))
    }

    /// Just past the quote that closes the cell which opens at `open`, or `None` if `bytes` end first.
    fn end_of_quoted(self, bytes: &[u8], open: usize) -> Option<usize> {
        let quote = bytes[open];
        let mut at = open + 1;
        loop {
            let found = at + memchr::memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[found] == quote && bytes.get(found + 1) != Some(&quote) {
                return Some(found + 1);
            }
            at = found + 2;
        }
    }

    /// The end of the first record that ends past `least`, or `None` if `block` is too short to tell.
    pub(super) fn cut(self, block: &Block, is_whole: bool, least: usize) -> Result<Option<usize>> {
        let bytes = &block.bytes;
        let mut at = 0;
        loop {
            // Up to `least` only quotes matter, and from there on the first line end too.
            let from = at.max(least).min(bytes.len());
            let early = self.quote.and_then(|quote| Some(at + memchr::memchr(quote, bytes.get(at..from)?)?));
            let late = || Some(from + memchr::memchr3(self.quote.unwrap_or(b'\n'), b'\n', b'\r', &bytes[from..])?);
            let Some(found) = early.or_else(late) else { return Ok(None) };
            if is_line_end(bytes[found]) {
                return Ok(Some(found + 1));
            }
            if let Some(end) = self.end_of_comment(bytes, at..found) {
                at = end;
                continue;
            }
            if !self.opens_cell(bytes, found) {
                at = found + 1;
                continue;
            }
            at = match self.end_of_quoted(bytes, found) {
                Some(end) => end,
                None if is_whole => {
                    return Err(with_quote_remedy(block.fault_at(found, "a quote opens here and is never closed")));
                }
                None => return Ok(None),
            };
            if bytes.get(at).is_some_and(|&next| next != self.delimiter && !is_line_end(next)) {
                let cause = "text follows the closing quote of a cell; a quote inside one is written twice";
                let error = block.fault_at(found, cause);
                if bytes[at - 2] == b'\\' && self.escape.is_none() {
                    return Err(error.suggest("escape", Setting::Text("\\".into()), "reads a quote after it as text"));
                }
                return Err(with_quote_remedy(error));
            }
        }
    }

    fn without_spacing(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if !self.is_spaced {
            return bytes.into();
        }
        let mut kept = Vec::with_capacity(bytes.len());
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let before = at.checked_sub(1).map(|before| bytes[before]);
            let end = if Some(byte) == self.quote && self.opens_cell(bytes, at) {
                self.end_of_quoted(bytes, at).unwrap_or(bytes.len())
            } else if Some(byte) == self.comment && before.is_none_or(is_line_end) {
                end_of_line(bytes, at)
            } else {
                at + 1
            };
            if byte != b' ' || before != Some(self.delimiter) {
                kept.extend_from_slice(&bytes[at..end]);
            }
            at = end;
        }
        kept.into()
    }

    /// Calls `visit` with each record's line, its text, some bytes, and where its cells are in those, until it returns
    /// `false`.
    pub(super) fn for_each_record(
        self,
        block: &Block,
        mut visit: impl FnMut(u64, &[u8], &[u8], &[Range<usize>]) -> bool,
    ) -> Result<()> {
        let mut reader = ReaderBuilder::new()
            .delimiter(self.delimiter)
            .quoting(self.quote.is_some())
            .quote(self.quote.unwrap_or(b'"'))
            .escape(self.escape)
            .build();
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
            if self.comment.is_some() && bytes.get(at).copied() == self.comment {
                at = end_of_line(&bytes, at);
                continue;
            }
            let start = at;
            cells.clear();
            if let Some(len) = split_plain(&bytes[start..], self.delimiter, self.quote, &mut cells) {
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
    pub(super) fn sample(self, block: &Block, is_whole: bool) -> Result<Vec<Record>> {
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
            assert_eq!(split_plain(&bytes, b',', Some(b'"'), &mut cells), Some(record.len()));
            assert!(cells.into_iter().map(|cell| &bytes[cell]).eq(record.split(|&byte| byte == b',')));
        }
    }
}
