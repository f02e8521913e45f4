//! The command that publishes a table to Delta Lake.

use std::path::PathBuf;

use clap::Args;
use lalian::HistoryOptions;

use crate::args::SnapshotArgs;
use crate::failure::Failure;
use crate::print::{counted, say, tell};
use crate::read::present;

#[derive(Args)]
pub(crate) struct PublishArgs {
    /// The table's directory
    pub(crate) table: PathBuf,
    /// The Delta table's directory. It must be empty, absent, or one that was published to
    pub(crate) dest: PathBuf,
    #[command(flatten)]
    pub(crate) snapshot: SnapshotArgs,
    /// Publish the zipper table: each version of each row, and when it was valid
    #[arg(long)]
    pub(crate) history: bool,
    /// Use no deletion vectors, for readers that lack them. History never does
    #[arg(long)]
    pub(crate) plain: bool,
}

pub(crate) fn publish(args: &PublishArgs) -> Result<(), Failure> {
    let snapshot = args.snapshot.apply(&present(&args.table)?)?;
    let done = if args.history {
        lalian_io::publish_history(&snapshot, &HistoryOptions::new(), &args.dest)?
    } else if args.plain {
        lalian_io::publish_plain(&snapshot, &args.dest)?
    } else {
        lalian_io::publish(&snapshot, &args.dest)?
    };
    let version = done.delta_version;
    let rows = counted(done.rows, "row");
    if !done.is_new && done.linked_files + done.written_files == 0 {
        say(format_args!("nothing has changed since Delta version {version}: {rows}"));
        return Ok(());
    }
    let linked = counted(done.linked_files, "file");
    let written = done.written_files;
    say(format_args!("Delta version {version}: {rows}, {linked} linked, {written} written"));
    for reason in done.reasons.iter() {
        tell(format_args!("files were written because {reason}"));
    }
    Ok(())
}
