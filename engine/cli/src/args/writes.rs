//! The arguments of the commands that write rows.

use std::path::PathBuf;

use clap::Args;

use super::{CommitArgs, FormatArgs, InputArgs, OutputArgs, TableArgs, values};

#[derive(Args)]
pub(crate) struct LoadArgs {
    /// The table's directory. The first load creates it
    pub(crate) table: PathBuf,
    /// CSV, JSON, Excel, Parquet or Arrow files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Backfill: one commit for each date in the files' or folders' names. Dates already loaded are skipped
    #[arg(long, conflicts_with_all = ["at", "label"])]
    pub(crate) at_from_name: bool,
    /// Add new columns, and widen integers, decimals and dates as the input needs
    #[arg(long)]
    pub(crate) evolve: bool,
    /// Make a column that the input lacks NULL
    #[arg(long)]
    pub(crate) allow_missing: bool,
    /// Set aside in this file the rows that fail a check or cannot be read, and load the rest
    #[arg(long, value_name = "FILE")]
    pub(crate) rejects: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) spec: TableArgs,
    #[command(flatten)]
    pub(crate) input: InputArgs,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
pub(crate) struct SyncArgs {
    /// The share of the current rows that may be deleted [default: 20, or 50 under 500 rows]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub(crate) max_delete: Option<f64>,
    /// The share of the current rows that may be updated or deleted [default: all]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub(crate) max_change: Option<f64>,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
}

#[derive(Args)]
pub(crate) struct UpsertArgs {
    /// Keep the stored value of each column, or JSON field, that the input lacks
    #[arg(long, conflicts_with = "allow_missing")]
    pub(crate) partial: bool,
    /// A column that is not stored, in which d, delete, true or 1 deletes the row's key
    #[arg(long, value_name = "COL")]
    pub(crate) op_column: Option<String>,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
}

#[derive(Args)]
pub(crate) struct PutArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// The key, and the columns to set. An empty value is NULL
    #[arg(required = true, value_name = "COL=VALUE", value_parser = values::pair)]
    pub(crate) cells: Vec<(String, String)>,
    /// The only value that is NULL
    #[arg(long, value_name = "TEXT")]
    pub(crate) null: Option<String>,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
pub(crate) struct DeleteArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// A value for each key column
    #[arg(required_unless_present = "keys", conflicts_with = "keys")]
    pub(crate) key: Vec<String>,
    /// A file with the key columns
    #[arg(long, value_name = "FILE")]
    pub(crate) keys: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) input: InputArgs,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
#[command(mut_arg("key", |arg| arg.required(true)), mut_arg("types", |arg| arg.required(true)))]
pub(crate) struct CreateArgs {
    /// The table's directory, which must be empty or absent
    pub(crate) table: PathBuf,
    #[command(flatten)]
    pub(crate) spec: TableArgs,
}

#[derive(Args)]
#[command(mut_arg("key", |arg| arg.required(true)))]
pub(crate) struct ImportArgs {
    /// The new table's directory
    pub(crate) table: PathBuf,
    /// The zipper table: files, or folders of them
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The column that says from when each row was valid
    #[arg(long, value_name = "COL")]
    pub(crate) valid_from: String,
    /// The column that says until when. NULL is open
    #[arg(long, value_name = "COL")]
    pub(crate) valid_to: String,
    /// An end at or after this, such as 9999-12-31, is open too
    #[arg(long, value_name = "TIME")]
    pub(crate) open_end: Option<String>,
    /// Each end is the last day or second within its interval, not the first after it
    #[arg(long)]
    pub(crate) end_inclusive: bool,
    /// Columns to leave out, such as another tool's flags and ids
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub(crate) exclude: Vec<String>,
    #[command(flatten)]
    pub(crate) spec: TableArgs,
    #[command(flatten)]
    pub(crate) input: InputArgs,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
pub(crate) struct SqlArgs {
    /// The SQL [default: standard input]. as_of('t', time), at_version('t', n), history('t') and changes('t', since)
    /// read the past. INSERT INTO upserts, and INSERT OVERWRITE syncs
    #[arg(conflicts_with = "file")]
    pub(crate) query: Option<String>,
    /// A script, whose statements run as steps. With --label, each write is labelled LABEL/step
    #[arg(long, value_name = "SCRIPT")]
    pub(crate) file: Option<PathBuf>,
    /// Name a table or a file. A name that is not given here is taken as a path. May be repeated
    #[arg(long = "table", value_name = "NAME=DIR", value_parser = values::pair)]
    pub(crate) tables: Vec<(String, String)>,
    /// Bind $NAME to a value. May be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = values::pair)]
    pub(crate) vars: Vec<(String, String)>,
    /// The share of the current rows that an INSERT OVERWRITE may delete [default: 20, or 50 under 500 rows]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub(crate) max_delete: Option<f64>,
    #[command(flatten)]
    pub(crate) input: FormatArgs,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}
