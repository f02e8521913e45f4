//! Decides what becomes of the files that a table's state does not name.
//!
//! Most are what a crash left half done. But if the end of the log is damaged, the recovered state is an old one, and
//! such files may hold the only copy of later commits. So nothing goes unless the state is whole, and where a commit
//! may have been lost, files are set aside and not removed.

use std::collections::HashSet;

use lalian_format::log::FIRST_OFFSET;

use super::directory::Directory;
use super::file_name::FileName;
use super::recover::Recovered;
use crate::{Error, ErrorKind, Result};

/// What a new writer found in the folder besides the table.
pub(super) struct Leftovers {
    /// What the log's records replaced. A power cut that took those records would bring them back into use.
    pub(super) replaced: Vec<FileName>,
    /// What may belong to a commit that can no longer be read.
    pub(super) in_doubt: Vec<FileName>,
    pub(super) useless: Vec<FileName>,
    /// Whether the log itself ends in bytes that are no record.
    pub(super) log_is_torn: bool,
}

impl Leftovers {
    /// Fails if a file that the state needs is not among those `present`.
    pub(super) fn find(directory: &Directory, recovered: &Recovered, present: &[FileName]) -> Result<Self> {
        let needed = recovered.state.files();
        check_is_whole(directory, &needed, present)?;
        let replaced: HashSet<_> = recovered.replaced.iter().copied().flat_map(FileName::of_segment).collect();
        let mut may_have_lost_commits = recovered.is_torn;
        for &name in present {
            // A checkpoint that was cut short leaves an empty log. One with records means that the manifest is old.
            if matches!(name, FileName::Log(id) if id > recovered.state.log.file) {
                may_have_lost_commits |= !directory.read(name, FIRST_OFFSET, 1)?.is_empty();
            }
        }
        let mut leftovers =
            Self { replaced: Vec::new(), in_doubt: Vec::new(), useless: Vec::new(), log_is_torn: recovered.is_torn };
        for &name in present.iter().filter(|name| !needed.contains(name)) {
            let could_be_committed = name.id().is_some() && !matches!(name, FileName::Spill(_));
            if replaced.contains(&name) {
                leftovers.replaced.push(name);
            } else if may_have_lost_commits && could_be_committed {
                leftovers.in_doubt.push(name);
            } else {
                leftovers.useless.push(name);
            }
        }
        Ok(leftovers)
    }
}

fn check_is_whole(directory: &Directory, needed: &HashSet<FileName>, present: &[FileName]) -> Result<()> {
    let present: HashSet<_> = present.iter().collect();
    let missing = needed.iter().filter(|&name| *name != FileName::Seal && !present.contains(name));
    let Some(first) = missing.map(|&name| directory.path(name)).min() else { return Ok(()) };
    let message = format_args!("{} is missing, so the table takes no writes, and no file was touched", first.display());
    Err(Error::new(ErrorKind::Damaged, message))
}

/// Removes the table's own files that are not needed.
pub(super) fn remove_leftovers(directory: &Directory, is_needed: impl Fn(FileName) -> bool) -> Result<()> {
    directory.own_files()?.into_iter().filter(|&name| !is_needed(name)).try_for_each(|name| directory.remove(name))
}
