//! The files that a list of paths stands for.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use lalian::{Error, Result};

/// What marks the folder of a table whose files hold replaced and deleted rows too.
const TABLE_MARKS: [(&str, &str); 3] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi"), ("SEAL", "Lalian")];

/// How the names of files end while they are copied or downloaded.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"];

/// As in Hive and Spark, names that start with `.` or `_` are not data, and nor are Excel's locks, which start with `~`.
pub(crate) fn is_passed_over(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_' | b'~'))
}

/// Replaces each folder by the files under it, in order of name.
pub(crate) fn expand_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    fn walk(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
        if !path.is_dir() {
            files.push(path.to_owned());
            return Ok(());
        }
        let entries = path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>());
        let mut names = entries.map_err(|cause| Error::io("list", path, &cause))?;
        if let Some((_, kind)) = TABLE_MARKS.iter().find(|(mark, _)| names.iter().any(|name| name == mark)) {
            return Err(Error::invalid(format_args!(
                "{} is a {kind} table, whose files hold replaced rows too: export it, and load that",
                path.display()
            )));
        }
        names.retain(|name| !is_passed_over(name));
        names.sort();
        if let Some(name) = names.iter().find(|name| UNFINISHED.iter().any(|end| name.to_string_lossy().ends_with(end)))
        {
            return Err(Error::invalid(format_args!(
                "{} seems to be still on its way: wait for it, remove it, or name the files to load",
                path.join(name).display()
            )));
        }
        names.iter().try_for_each(|name| walk(&path.join(name), files))
    }
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        walk(path, &mut files)?;
        if files.len() == before {
            return Err(Error::invalid(format_args!("the folder {} holds no file to load", path.display())));
        }
    }
    if files.is_empty() { Err(Error::invalid("there is no file to load")) } else { Ok(files) }
}

/// The names in folders such as `country=US`, where Hive keeps a column that its files lack, if their values differ.
pub(crate) fn partition_columns(files: &[PathBuf]) -> BTreeSet<&str> {
    let folders = files.iter().filter_map(|file| file.parent()).flatten();
    let pairs: Vec<_> =
        folders.filter_map(|name| name.to_str()?.split_once('=')).collect::<BTreeSet<_>>().into_iter().collect();
    pairs.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].0).collect()
}
