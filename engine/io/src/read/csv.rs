//! CSV and its kin. csv-core splits the cells. It takes any quoting, so the cutting into blocks, which must follow
//! the quotes anyway, refuses what it would misread.

use std::sync::Arc;

use csv_core::{ReadRecordResult, ReaderBuilder};
use lalian::limits::MAX_COLUMNS;
use lalian::{Error, Result};

use super::blocks::{Block, Blocks};
use super::text_batch::{Kind, TextBatch, TextColumn};

#[derive(Clone)]
pub(super) struct Parser {
    delimiter: u8,
    null: Vec<u8>,
    names: Vec<String>,
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The end of the first record that ends past `least`, or `None` if `block` is too short to tell.
fn cut(block: &Block, is_whole: bool, least: usize, delimiter: u8) -> Result<Option<usize>> {
    let (bytes, mut at) = (&block.bytes, 0);
    let is_boundary = |byte: u8| byte == delimiter || is_line_end(byte);
    loop {
        let early =
            bytes.get(at..least.min(bytes.len())).and_then(|early| memchr::memchr(b'"', early)).map(|found| at + found);
        let from = at.max(least).min(bytes.len());
        let Some(found) =
            early.or_else(|| memchr::memchr3(b'"', b'\n', b'\r', &bytes[from..]).map(|found| from + found))
        else {
            return Ok(None);
        };
        at = found + 1;
        if bytes[found] != b'"' {
            return Ok(Some(at));
        }
        // A quote within a cell that did not begin with one is an ordinary character, as in `5" disk`.
        let mut is_quoted = found == 0 || is_boundary(bytes[found - 1]);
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
                Some(&next) if !is_boundary(next) => {
                    return Err(block.fault_at(
                        found,
                        "text follows the closing quote of a cell; a quote inside one is written twice",
                    ));
                }
                _ => is_quoted = false,
            }
        }
    }
}

impl Parser {
    /// Reads the header. There is always a block, so that a file of no rows still shows its columns.
    pub(super) fn open(
        mut blocks: Blocks,
        delimiter: u8,
        null: Option<&str>,
    ) -> Result<(Arc<Self>, impl Iterator<Item = Result<Block>> + use<>)> {
        let mut parser = Self { delimiter, null: null.unwrap_or_default().into(), names: Vec::new() };
        let header = loop {
            let Some(block) = blocks.next(0, |block, is_whole| cut(block, is_whole, 0, delimiter))? else {
                return Err(Error::invalid(format_args!(
                    "{} is empty: a CSV file has at least a header",
                    blocks.name()
                )));
            };
            block.text()?;
            let mut names = Vec::new();
            parser.for_each_record(&block, |_, cells, ends| {
                names.extend(cell_ranges(ends).map(|cell| String::from_utf8_lossy(&cells[cell]).into_owned()));
                Ok(())
            })?;
            if names.len() > MAX_COLUMNS {
                let cause = format_args!("{} columns are over the limit of {MAX_COLUMNS}", names.len());
                return Err(block.fault(block.first_line, cause));
            }
            if !names.is_empty() {
                parser.names = names;
                break block;
            }
        };
        let least = blocks.block_bytes;
        let mut next = move || blocks.next(least, |block, is_whole| cut(block, is_whole, least, delimiter)).transpose();
        let first = next().unwrap_or(Ok(Block { bytes: Vec::new(), ..header }));
        Ok((Arc::new(parser), [first].into_iter().chain(std::iter::from_fn(next))))
    }

    /// Calls `visit` with each record's line, its cells end to end, and where each of them ends.
    fn for_each_record(&self, block: &Block, mut visit: impl FnMut(u64, &[u8], &[usize]) -> Result<()>) -> Result<()> {
        let mut reader = ReaderBuilder::new().delimiter(self.delimiter).build();
        let (mut cells, mut ends) = (vec![0; 4096], vec![0; self.names.len() + 2]);
        // Only a reader's first input may start with a byte order mark, and this block is not the file's start.
        reader.read_record(b"\n", &mut cells, &mut ends);
        let (mut at, mut line, mut counted) = (0, block.first_line, 0);
        loop {
            let start = at + block.bytes[at..].iter().take_while(|&&byte| is_line_end(byte)).count();
            (line, counted) = (line + block.count_lines(counted..start), start);
            let (mut cells_len, mut ends_len) = (0, 0);
            loop {
                let (outcome, read, written, ended) =
                    reader.read_record(&block.bytes[at..], &mut cells[cells_len..], &mut ends[ends_len..]);
                (at, cells_len, ends_len) = (at + read, cells_len + written, ends_len + ended);
                match outcome {
                    ReadRecordResult::InputEmpty => {}
                    ReadRecordResult::OutputFull => cells.resize(2 * cells.len(), 0),
                    ReadRecordResult::OutputEndsFull => ends.resize(2 * ends.len(), 0),
                    ReadRecordResult::Record => break visit(line, &cells, &ends[..ends_len])?,
                    ReadRecordResult::End => return Ok(()),
                }
            }
        }
    }

    pub(super) fn parse(&self, block: &Block) -> Result<TextBatch> {
        block.text()?;
        let (rows, width) = (block.count_lines(0..block.bytes.len()) as usize + 1, self.names.len());
        let rows = rows.min(block.bytes.len() / width + 1);
        let mut columns: Vec<_> =
            self.names.iter().map(|name| TextColumn::new(name, rows, block.bytes.len() / width)).collect();
        let mut lines = Vec::with_capacity(rows);
        self.for_each_record(block, |line, cells, ends| {
            if ends.len() != width {
                return Err(
                    block.fault(line, format_args!("this row has {} cells, and the header has {width}", ends.len()))
                );
            }
            for (column, cell) in columns.iter_mut().zip(cell_ranges(ends)) {
                column.push(Some(&cells[cell]).filter(|&cell| cell.len() != self.null.len() || cell != self.null));
            }
            lines.push(line);
            Ok(())
        })?;
        TextBatch::new(block, columns, lines, Kind::Delimited)
    }
}

fn cell_ranges(ends: &[usize]) -> impl Iterator<Item = std::ops::Range<usize>> {
    ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
}
