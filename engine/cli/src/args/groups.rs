//! The options that several commands share, and the library's settings that they stand for.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use lalian::{Mode, Options, Snapshot, TableSpec, WriteOptions};
use lalian_io::{Format, ReadOptions};

use super::values::{self, Types};
use crate::print::tell;
use crate::progress;

/// Applies `set` to `builder` if the option was given.
fn with<B, V>(builder: B, option: Option<V>, set: impl FnOnce(B, V) -> B) -> B {
    match option {
        Some(value) => set(builder, value),
        None => builder,
    }
}

#[derive(Args)]
#[command(next_help_heading = "Table options")]
pub(crate) struct TableArgs {
    /// The columns that identify a row
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    key: Vec<String>,
    /// Column types, as 'id:int64,price:decimal(10,2)'. A load infers the rest
    #[arg(long, value_name = "COL:TYPE,...", value_parser = values::types)]
    types: Vec<Types>,
    /// mow (merge-on-write), mor (merge-on-read) or cow (copy-on-write) [default: mow]
    #[arg(long)]
    mode: Option<Mode>,
    /// The timestamp, date or integer column that says when each row took effect at its source
    #[arg(long, value_name = "COL")]
    sequence: Option<String>,
    /// Columns whose changes alone open no version, such as a load timestamp
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    ignore: Option<Vec<String>>,
    /// The zone of dates and times that name none, such as Asia/Shanghai [default: UTC]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    timezone: Option<String>,
    /// A rule for new rows: 'COL not null', 'COL not empty', 'COL OP VALUE', 'COL in A,B' or 'COL matches REGEX'.
    /// One that starts with 'warn:' only counts. May be repeated
    #[arg(long, value_name = "RULE")]
    check: Vec<String>,
}

impl TableArgs {
    pub(crate) fn spec(&self) -> TableSpec {
        let spec = Types::spec(&self.types);
        let spec = with(self.check.iter().fold(spec, TableSpec::check).key(&self.key), self.mode, TableSpec::mode);
        let spec = with(spec, self.sequence.as_ref(), TableSpec::sequence);
        with(with(spec, self.ignore.as_ref(), TableSpec::ignore), self.timezone.as_ref(), TableSpec::timezone)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Input options")]
pub(crate) struct FormatArgs {
    /// csv, tsv, json, xlsx, parquet or arrow; or the change events of debezium, canal or maxwell [default: detected]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// The character between cells, or 'tab' [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = values::delimiter)]
    delimiter: Option<u8>,
    /// Such as utf-8, utf-16, gbk, windows-1251 or windows-1252 [default: detected]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The columns of a file that has no header. An empty name leaves a column out
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    names: Option<Vec<String>>,
    /// The lines above the header, or with --names above the data [default: detected]
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// The sheet of a workbook, by name or number [default: the one that has the key]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// How dates are spelled, such as %d/%m/%Y [default: detected]
    #[arg(long, value_name = "FORMAT")]
    date_format: Option<String>,
    /// The decimal mark: 1,234.5 has a point, and 1.234,5 a comma [default: detected]
    #[arg(long, value_name = "MARK", value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// For change events: the tables at the source whose events to load [default: the only one]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    source_tables: Vec<String>,
}

impl FormatArgs {
    pub(crate) fn options(&self, null: Option<&String>) -> ReadOptions {
        let options = with(ReadOptions::new().on_notice(|line| tell(line)), self.input_format, ReadOptions::format);
        let options =
            with(with(options, self.encoding.as_ref(), ReadOptions::encoding), self.sheet.as_ref(), ReadOptions::sheet);
        let options =
            with(with(options, self.names.as_ref(), ReadOptions::names), self.skip_lines, ReadOptions::skip_lines);
        let options =
            with(options.source_tables(&self.source_tables), self.date_format.as_ref(), ReadOptions::date_format);
        let options = with(options, self.decimal.as_ref().map(|mark| mark == "comma"), ReadOptions::decimal_comma);
        with(with(options, self.delimiter, ReadOptions::delimiter), null, ReadOptions::null)
    }
}

#[derive(Args)]
pub(crate) struct InputArgs {
    #[command(flatten)]
    format: FormatArgs,
    /// The only text that is NULL in CSV [default: the empty cell]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
}

impl InputArgs {
    pub(crate) fn options(&self) -> ReadOptions {
        self.format.options(self.null.as_ref())
    }
}

#[derive(Args)]
pub(crate) struct WriterArgs {
    /// How long to wait for another writer
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::seconds)]
    wait: Duration,
    /// The memory to work within, beyond which a load spills to disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
    memory: usize,
}

impl WriterArgs {
    pub(crate) fn options(&self) -> Options {
        progress::options().wait(self.wait).memory_bytes(self.memory).background(false)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Commit options")]
pub(crate) struct CommitArgs {
    /// When the write takes effect [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Name the commit. A write whose label is in the log already is skipped
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// Attach text to the commit, such as who=ana. May be repeated
    #[arg(long, value_name = "NAME=TEXT", value_parser = values::pair)]
    meta: Vec<(String, String)>,
    /// Report what would change, column by column, and commit nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Report as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// Leave any compaction that is due for later
    #[arg(long)]
    pub(crate) no_compact: bool,
    #[command(flatten)]
    pub(crate) writer: WriterArgs,
}

impl CommitArgs {
    pub(crate) fn options(&self) -> WriteOptions {
        let options = self.meta.iter().fold(WriteOptions::new(), |options, (name, text)| options.meta(name, text));
        with(
            with(options.dry_run(self.dry_run), self.at.as_ref(), WriteOptions::at),
            self.label.as_ref(),
            WriteOptions::label,
        )
    }
}

#[derive(Args)]
pub(crate) struct SnapshotArgs {
    /// As the table was at this time, or at this value of an integer sequence
    #[arg(long, value_name = "TIME")]
    pub(crate) as_of: Option<String>,
    /// Only what commits up to this one wrote
    #[arg(long, value_name = "N")]
    pub(crate) version: Option<u64>,
}

impl SnapshotArgs {
    pub(crate) fn apply(&self, now: &Snapshot) -> lalian::Result<Snapshot> {
        let snapshot = now.at_version(self.version.unwrap_or(now.version()))?;
        self.as_of.as_ref().map_or(Ok(snapshot.clone()), |position| snapshot.as_of(position))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output options")]
pub(crate) struct OutputArgs {
    /// table, csv, tsv, jsonl, xlsx, parquet or arrow [default: table on a terminal, else csv]
    #[arg(long)]
    pub(crate) format: Option<Format>,
    /// Write to a file, whose extension gives the format
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// The text for NULL [default: nothing]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) null: Option<String>,
    /// In CSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    pub(crate) escape_formulas: bool,
}
