//! The command line.

mod groups;
mod values;

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use lalian::{Comparison, Mode};

pub(crate) use self::groups::{CommitArgs, InputArgs, OutputArgs, SnapshotArgs, TableArgs, WriterArgs};

const AFTER_HELP: &str = "\
Example:
  lalian sync customers exports/ --key id --at-from-name
  lalian scan customers --as-of 2024-01-31
  lalian history customers 42

TABLE is a directory. A time is 2024-01-31, '2024-01-31 08:00' or RFC 3339, in the table's time zone.
Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 no such key.";

/// Keeps every version of every row: load upserts or snapshots, and ask what the table held at any time.
#[derive(Parser)]
#[command(name = "lalian", version, after_help = AFTER_HELP)]
#[command(mut_subcommands = |command| command.allow_negative_numbers(true))]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make the table equal to full snapshots: new keys are inserted, changed rows updated, missing keys deleted
    #[command(after_help = "Example:\n  lalian sync customers 2024-01-31.csv --key id --at 2024-01-31")]
    Sync(SyncArgs),
    /// Insert and update rows from files
    #[command(after_help = "Example:\n  lalian upsert orders changes.jsonl --key order_id --op-column op")]
    Upsert(UpsertArgs),
    /// Set some columns of one row
    #[command(after_help = "Example:\n  lalian put customers id=42 city=Oslo")]
    Put(PutArgs),
    /// Close the current row of one key, or of the keys in a file
    #[command(after_help = "Example:\n  lalian delete customers 42")]
    Delete(DeleteArgs),
    /// Make an empty table
    #[command(after_help = "Example:\n  lalian create customers --key id --types 'id:int64,name:string'")]
    Create(CreateArgs),
    /// Print the row of one key
    #[command(after_help = "Example:\n  lalian get customers 42 --as-of 2024-01-31")]
    Get(GetArgs),
    /// Print the table, as it is or as it was
    #[command(after_help = "Example:\n  lalian scan customers --as-of 2024-01-31 --where 'city = Oslo' -o oslo.csv")]
    Scan(ScanArgs),
    /// Print the zipper table: each version of each row, and when it was valid
    #[command(after_help = "Example:\n  lalian history customers 42 --open-end 9999-12-31")]
    History(HistoryArgs),
    /// Print what differs between two moments
    #[command(after_help = "Example:\n  lalian diff customers --from 2024-01-01 --to 2024-02-01")]
    Diff(DiffArgs),
    /// Print what each commit changed
    #[command(after_help = "Example:\n  lalian changes customers --since 12 --format jsonl")]
    Changes(ChangesArgs),
    /// Print the commits
    #[command(after_help = "Example:\n  lalian log customers")]
    Log(LogArgs),
    /// Describe the table and its files
    #[command(after_help = "Example:\n  lalian info customers --json")]
    Info(InfoArgs),
    /// Change the table itself
    #[command(after_help = "Example:\n  lalian alter customers --mode mor")]
    Alter(AlterArgs),
    /// Merge the table's files. No history is lost
    #[command(after_help = "Example:\n  lalian compact customers --full")]
    Compact(CompactArgs),
}

impl Command {
    pub(crate) fn table(&self) -> &Path {
        match self {
            Self::Sync(SyncArgs { load, .. }) | Self::Upsert(UpsertArgs { load, .. }) => &load.table,
            Self::Put(PutArgs { table, .. })
            | Self::Delete(DeleteArgs { table, .. })
            | Self::Create(CreateArgs { table, .. })
            | Self::Get(GetArgs { table, .. })
            | Self::Scan(ScanArgs { table, .. })
            | Self::History(HistoryArgs { table, .. })
            | Self::Diff(DiffArgs { table, .. })
            | Self::Changes(ChangesArgs { table, .. })
            | Self::Log(LogArgs { table, .. })
            | Self::Info(InfoArgs { table, .. })
            | Self::Alter(AlterArgs { table, .. })
            | Self::Compact(CompactArgs { table, .. }) => table,
        }
    }
}

#[derive(Args)]
pub(crate) struct LoadArgs {
    /// The table's directory. The first load creates it
    pub(crate) table: PathBuf,
    /// CSV, TSV, JSON lines, Parquet or Arrow files, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Backfill: one commit for each date in the files' or folders' names. Dates already loaded are skipped
    #[arg(long, conflicts_with_all = ["at", "label"])]
    pub(crate) at_from_name: bool,
    /// Make a column that the input lacks NULL
    #[arg(long)]
    pub(crate) allow_missing: bool,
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
pub(crate) struct GetArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// A value for each key column
    #[arg(required = true)]
    pub(crate) key: Vec<String>,
    #[command(flatten)]
    pub(crate) snapshot: SnapshotArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct ScanArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Only these columns
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub(crate) columns: Option<Vec<String>>,
    /// Only rows that pass. OP is =, !=, <, <=, > or >=, and NULL passes none. May be repeated
    #[arg(long = "where", value_name = "'COL OP VALUE'", value_parser = values::condition)]
    pub(crate) conditions: Vec<(String, Comparison, String)>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    /// In any order, which is quicker than by key
    #[arg(long)]
    pub(crate) unordered: bool,
    #[command(flatten)]
    pub(crate) snapshot: SnapshotArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct HistoryArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// A value for each key column [default: all keys]
    pub(crate) key: Vec<String>,
    /// Only versions that were valid at or after this time
    #[arg(long, value_name = "TIME")]
    pub(crate) from: Option<String>,
    /// Only versions that were valid before this time
    #[arg(long, value_name = "TIME")]
    pub(crate) to: Option<String>,
    /// Print this, such as 9999-12-31, as the end of current rows
    #[arg(long, value_name = "TIME", conflicts_with = "count")]
    pub(crate) open_end: Option<String>,
    /// Count each key's inserts, updates and deletes instead
    #[arg(long)]
    pub(crate) count: bool,
    /// The history as it was known at this commit
    #[arg(long, value_name = "N")]
    pub(crate) version: Option<u64>,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("start").args(["from", "from_version"]).required(true).multiple(true))]
pub(crate) struct DiffArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Start as of this time
    #[arg(long, value_name = "TIME")]
    pub(crate) from: Option<String>,
    /// Start at this commit
    #[arg(long, value_name = "N")]
    pub(crate) from_version: Option<u64>,
    /// End as of this time [default: the present]
    #[arg(long, value_name = "TIME")]
    pub(crate) to: Option<String>,
    /// End at this commit
    #[arg(long, value_name = "N")]
    pub(crate) to_version: Option<u64>,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct ChangesArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Only the commits after this one
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) since: u64,
    /// Keep running, and print each new commit's changes as it lands
    #[arg(long, conflicts_with = "output")]
    pub(crate) follow: bool,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct LogArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Args)]
pub(crate) struct InfoArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct AlterArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Convert to mow, mor or cow. This rewrites the table
    #[arg(long, group = "change")]
    pub(crate) mode: Option<Mode>,
    #[command(flatten)]
    pub(crate) commit: CommitArgs,
}

#[derive(Args)]
pub(crate) struct CompactArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// Rewrite everything, not only what is due
    #[arg(long)]
    pub(crate) full: bool,
    #[command(flatten)]
    pub(crate) writer: WriterArgs,
}
