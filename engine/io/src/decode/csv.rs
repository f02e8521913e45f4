//! CSV and its kin: finds a file's dialect and header, and parses its blocks into columns of text.

use std::ops::Range;

use lalian::{Error, Result, Setting};

use super::blocks::{Block, Blocks};
use super::dialect::{Dialect, HIVE, is_blank, is_line_end, with_quote_remedy};
use super::footer::{self, LastBlocks};
use super::header::{Header, Record};
use super::text_batch::{Kind, TextBatch, TextColumn};
use super::{ReadOptions, Target};

const DELIMITERS: [(u8, &str); 5] =
    [(b',', "commas"), (b'\t', "tabs"), (b';', "semicolons"), (b'|', "bars"), (HIVE, "Hive's delimiter")];

/// A row that is too short still takes a cell in every column. This bounds those of one block.
const MOST_PADDING_CELLS: usize = 16 << 20;

pub(super) struct Parser {
    dialect: Dialect,
    null: Vec<u8>,
    header: Header,
    options: ReadOptions,
    /// How the file differs from plain CSV.
    pub(super) notices: Vec<String>,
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
            let mut dialect = Dialect::new(delimiter, options);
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
        Ok(Self { dialect, null, header, options: options.clone(), notices })
    }

    pub(super) fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    /// There is always a block, so that a file of no rows still shows its columns.
    /// Each comes with whether it is the last.
    pub(super) fn blocks(&self, mut blocks: Blocks) -> impl Iterator<Item = Result<(Block, bool)>> + use<> {
        let least = blocks.block_bytes;
        let dialect = self.dialect;
        let empty = blocks.empty();
        let mut next = move || blocks.next(least, |block, is_whole| dialect.cut(block, is_whole, least)).transpose();
        let all = [next().unwrap_or(Ok(empty))].into_iter().chain(std::iter::from_fn(next));
        LastBlocks::new(all, self.options.skip_footer.unwrap_or(0))
    }

    /// The line on which the footer starts that the load leaves out. `block` is the file's last.
    fn footer_line(&self, block: &Block) -> Result<u64> {
        let Some(count @ 1..) = self.options.skip_footer else { return Ok(u64::MAX) };
        let mut lines = Vec::new();
        self.dialect.for_each_record(block, |line, _, bytes, cells| {
            if !is_blank(bytes, cells) {
                lines.push(line);
            }
            true
        })?;
        match lines.len().checked_sub(count as usize) {
            Some(first) => Ok(lines[first]),
            None => Err(footer::too_long(count).at(&block.source)),
        }
    }

    /// Files that were joined end to end have a header each.
    fn is_repeated_header(&self, bytes: &[u8], cells: &[Range<usize>]) -> bool {
        let names = &self.header.names;
        let is_name = |(cell, name): (&Range<usize>, &String)| {
            let cell = &bytes[cell.clone()];
            cell.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(cell) == name.as_bytes()
        };
        // In a single column, that would as likely be a value.
        cells.len() > 1 && cells.len() == names.len() && cells.iter().zip(names).all(is_name)
    }

    /// Whether each line of a record, which a quoted cell holds together, would by itself be a row like the first.
    fn swallows_rows(&self, text: &[u8], line_end: u8) -> bool {
        let width = self.header.names.len();
        let text = text.strip_suffix(b"\n").or(text.strip_suffix(b"\r")).unwrap_or(text);
        if width < 2 || self.options.quote.is_some() || memchr::memchr(line_end, text).is_none() {
            return false;
        }
        let starts_with_digit = |line: &[u8]| line.first().is_some_and(u8::is_ascii_digit);
        text.split(|&byte| byte == line_end).all(|line| {
            memchr::memchr_iter(self.dialect.delimiter, line).count() + 1 == width
                && starts_with_digit(line) == starts_with_digit(text)
        })
    }

    pub(super) fn parse(&self, block: &Block, is_last: bool) -> Result<TextBatch> {
        block.text()?;
        let footer_line = if is_last { self.footer_line(block)? } else { u64::MAX };
        let mut swallowing_line = None;
        let mut has_repeated_header = false;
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
            if line >= footer_line {
                return false;
            }
            // A record with no quote is its own bytes.
            if text.as_ptr() != bytes.as_ptr() && self.swallows_rows(text, block.line_end) {
                swallowing_line = Some(line);
                return false;
            }
            if self.is_repeated_header(bytes, all) {
                has_repeated_header = true;
                return true;
            }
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
        if let Some(line) = swallowing_line {
            let error =
                block.fault(line, "a quoted cell starts here and takes in lines that would each be a whole row");
            return Err(with_quote_remedy(error).suggest(
                "quote",
                Setting::Text("\"".into()),
                "reads them as one cell",
            ));
        }
        if has_repeated_header {
            self.options.notice(&block.source, "passed over a row that repeats the header");
        }
        if unreadable.len() * width > MOST_PADDING_CELLS {
            let (row, cause, _) = &unreadable[0];
            return Err(block.fault(lines[*row], format_args!("{cause}, and too many rows after it do not fit either")));
        }
        let batch = TextBatch { unreadable, ..TextBatch::new(&block.source, columns, lines, Kind::Delimited)? };
        if is_last && self.options.skip_footer.is_none() {
            footer::refuse_totals(&batch)?;
        }
        Ok(batch)
    }
}
