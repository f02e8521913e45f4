//! The commands that tend a table.

use lalian::{Alteration, Storage};

use crate::args::{AlterArgs, CompactArgs};
use crate::failure::Failure;
use crate::info::size;
use crate::print::{counted, say};
use crate::write::commit_to;

pub(crate) fn alter(args: &AlterArgs) -> Result<(), Failure> {
    let alteration = args.mode.into_iter().fold(Alteration::new(), Alteration::mode);
    commit_to(&args.table, &args.commit, |table, options| table.alter(&alteration, &options))
}

pub(crate) fn compact(args: &CompactArgs) -> Result<(), Failure> {
    let table = args.writer.options().open(&args.table)?;
    let before = table.snapshot()?.storage()?;
    let did_work = if args.full { table.compact_full()? } else { table.compact()? > 0 };
    let after = table.snapshot()?.storage()?;
    table.close()?;
    let describe =
        |s: &Storage| format!("{}, {}, {}", counted(s.rowsets, "rowset"), counted(s.marks, "mark"), size(s.bytes));
    match did_work {
        true => say(format_args!("compacted from {} to {}", describe(&before), describe(&after))),
        false => say(format_args!("nothing to compact: {}", describe(&after))),
    }
    Ok(())
}
