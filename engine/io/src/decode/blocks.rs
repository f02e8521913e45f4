//! Cuts a text file into blocks of whole records, which threads can parse apart.

use std::cell::Cell;
use std::io::Read;
use std::sync::Arc;

use encoding_rs_rw::MalformedError;
use lalian::limits::MAX_LINE_BYTES;
use lalian::{Error, Result, Setting};

use super::file::Source;

/// Read beyond a block's size at first, in the hope that its last record ends there.
const OVERSHOOT_BYTES: usize = 16 << 10;

const LONGEST_HEAD_BYTES: usize = 4 << 20;

/// A field takes several bytes, so only rows that lack most columns reach this.
const MOST_CELLS_PER_BYTE: usize = 4;
const FEWEST_ROWS: usize = 64;

pub(super) struct Block {
    pub(super) bytes: Vec<u8>,
    pub(super) source: Arc<str>,
    pub(super) first_line: u64,
    /// The byte that ends a line: `\n`, or `\r` in a file that has no other.
    pub(super) line_end: u8,
}

impl Block {
    pub(super) fn count_lines(&self, range: std::ops::Range<usize>) -> u64 {
        memchr::memchr_iter(self.line_end, &self.bytes[range]).count() as u64
    }

    pub(super) fn fault(&self, line: u64, cause: impl std::fmt::Display) -> Error {
        Error::invalid(cause).at(format_args!("{}, line {line}", self.source))
    }

    pub(super) fn fault_at(&self, offset: usize, cause: impl std::fmt::Display) -> Error {
        self.fault(self.first_line + self.count_lines(0..offset), cause)
    }

    pub(super) fn text(&self) -> Result<&str> {
        std::str::from_utf8(&self.bytes).map_err(|error| {
            let cause = "this line is not text in the encoding that was named or detected";
            self.fault_at(error.valid_up_to(), cause).suggest("encoding", Setting::Any("NAME"), "names another")
        })
    }
}

pub(super) struct Blocks {
    source: Source,
    reader: Box<dyn Read + Send>,
    /// What has been read and not yet handed out.
    pending: Block,
    is_at_end: bool,
    pub(super) block_bytes: usize,
}

impl Blocks {
    pub(super) fn new(source: &Source, reader: Box<dyn Read + Send>, block_bytes: usize) -> Result<Self> {
        let pending = Block { bytes: Vec::new(), source: source.name.clone(), first_line: 1, line_end: b'\n' };
        let mut blocks = Self { source: source.clone(), reader, pending, is_at_end: false, block_bytes };
        blocks.fill(OVERSHOOT_BYTES)?;
        let head = &mut blocks.pending;
        if head.bytes.starts_with(b"\xEF\xBB\xBF") {
            head.bytes.drain(..3);
        }
        if !head.bytes.contains(&b'\n') && head.bytes.contains(&b'\r') {
            head.line_end = b'\r';
        }
        Ok(blocks)
    }

    /// What comes next, with a few whole lines unless they are very long, and whether that is all.
    pub(super) fn head(&mut self) -> Result<(&Block, bool)> {
        self.fill(OVERSHOOT_BYTES)?;
        while !self.is_at_end
            && self.pending.bytes.len() < LONGEST_HEAD_BYTES
            && self.pending.count_lines(0..self.pending.bytes.len()) < 8
        {
            self.fill(2 * self.pending.bytes.len())?;
        }
        Ok((&self.pending, self.is_at_end))
    }

    pub(super) fn empty(&self) -> Block {
        Block { bytes: Vec::new(), source: self.pending.source.clone(), ..self.pending }
    }

    pub(super) fn skip_lines(&mut self, lines: u64) -> Result<()> {
        let end = |block: &Block, _| Ok(memchr::memchr(block.line_end, &block.bytes).map(|at| at + 1));
        let first = self.pending.first_line;
        while self.pending.first_line - first < lines && self.next(0, end)?.is_some() {}
        Ok(())
    }

    fn fill(&mut self, len: usize) -> Result<()> {
        while self.pending.bytes.len() < len && !self.is_at_end {
            let wanted = len - self.pending.bytes.len();
            self.pending.bytes.reserve(wanted);
            match self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.pending.bytes) {
                Ok(read) => self.is_at_end = read < wanted,
                // No UTF-8 has this byte, so its line is refused like any other that is not text.
                Err(cause) if MalformedError::wrapped_in(&cause).is_some() => self.pending.bytes.push(0xFF),
                Err(cause) => return Err(self.source.failed(&cause)),
            }
        }
        Ok(())
    }

    /// The next block of at least `least` bytes, or the rest. `cut` gets the pending bytes and whether they are all
    /// that is left, and finds the end of the first record that ends past `least`.
    pub(super) fn next(
        &mut self,
        least: usize,
        cut: impl Fn(&Block, bool) -> Result<Option<usize>>,
    ) -> Result<Option<Block>> {
        self.fill(least + OVERSHOOT_BYTES)?;
        let end = loop {
            let len = self.pending.bytes.len();
            match cut(&self.pending, self.is_at_end)? {
                Some(end) => break end,
                None if len > least + MAX_LINE_BYTES => {
                    let cause = format_args!(
                        "this row is over the limit of {} MiB: a quote may be left open, or this may be no text",
                        MAX_LINE_BYTES >> 20
                    );
                    return Err(self.pending.fault_at(least, cause));
                }
                None if self.is_at_end => break len,
                None => self.fill((2 * len).min(least + MAX_LINE_BYTES + 1))?,
            }
        };
        let source = self.source.name.clone();
        let first_line = self.pending.first_line + self.pending.count_lines(0..end);
        let rest =
            Block { bytes: self.pending.bytes.split_off(end), source, first_line, line_end: self.pending.line_end };
        Ok(Some(std::mem::replace(&mut self.pending, rest)).filter(|block| !block.bytes.is_empty()))
    }

    /// Blocks of whole lines, whose rows will have `width` columns.
    pub(super) fn lines(mut self, width: usize) -> impl Iterator<Item = Result<Block>> {
        let pace = Pace::new(self.block_bytes, width);
        std::iter::from_fn(move || {
            let least = pace.least_bytes();
            let cut = |block: &Block, _| {
                let mut line_ends = memchr::memchr_iter(block.line_end, &block.bytes).zip(1..);
                Ok(line_ends.find(|&(end, rows)| pace.ends_block(end, rows)).map(|(end, _)| end + 1))
            };
            self.next(least, cut).transpose()
        })
    }
}

/// Sizes the blocks of JSON. A row takes a cell in every column, however few fields it has, so a block of short rows
/// in a wide table must end early.
pub(super) struct Pace {
    most_bytes: usize,
    most_rows: usize,
    /// What the next block is expected to take, so that little is read past its end and copied.
    least_bytes: Cell<usize>,
}

impl Pace {
    pub(super) fn new(block_bytes: usize, width: usize) -> Self {
        let most_rows = (MOST_CELLS_PER_BYTE * block_bytes / width.max(1)).max(FEWEST_ROWS);
        Self { most_bytes: block_bytes, most_rows, least_bytes: Cell::new(block_bytes) }
    }

    pub(super) fn least_bytes(&self) -> usize {
        self.least_bytes.get()
    }

    /// Whether a block ends with its row number `rows`, which ends at `bytes`.
    #[inline]
    pub(super) fn ends_block(&self, bytes: usize, rows: usize) -> bool {
        let ends = bytes >= self.least_bytes() || rows >= self.most_rows;
        if ends {
            self.least_bytes.set((bytes / rows + 1).saturating_mul(self.most_rows).min(self.most_bytes));
        }
        ends
    }
}
