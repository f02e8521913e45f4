//! One input file: where its bytes are, and what format they have.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lalian::{Error, Result};
use tempfile::TempPath;
use twox_hash::XxHash3_128;

use crate::Format;

#[derive(Debug, Clone)]
pub(super) struct Source {
    /// What messages call it.
    pub(super) name: Arc<str>,
    pub(super) format: Format,
    path: PathBuf,
    _spool: Option<Arc<TempPath>>,
}

impl Source {
    pub(super) fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name: Arc<str> = if is_stdin { "standard input".into() } else { path.to_string_lossy().into() };
        let failed = |cause: io::Error| Error::io("read", Path::new(&*name), &cause);
        // Inference and the digest read a file more than once, which a pipe does not allow.
        let spool = match is_stdin {
            true => Some(spool(&mut io::stdin().lock())),
            false if path.metadata().map_err(failed)?.is_file() => None,
            false => Some(File::open(path).and_then(|mut pipe| spool(&mut pipe))),
        };
        let spool = spool.transpose().map_err(failed)?;
        let (real_path, mut head) = (spool.as_deref().unwrap_or(path).to_owned(), Vec::new());
        File::open(&real_path).and_then(|file| file.take(4096).read_to_end(&mut head)).map_err(failed)?;
        let format = format.unwrap_or_else(|| detect(path, &head));
        if format == Format::Table {
            return Err(Error::invalid(format_args!(
                "{name}: the format table is for people to read, and cannot be loaded"
            )));
        }
        Ok(Self { name, format, path: real_path, _spool: spool.map(Arc::new) })
    }

    pub(super) fn file(&self) -> Result<File> {
        File::open(&self.path).map_err(|cause| self.failed(&cause))
    }

    pub(super) fn failed(&self, cause: &io::Error) -> Error {
        Error::io("read", Path::new(&*self.name), cause)
    }
}

fn spool(pipe: &mut impl Read) -> io::Result<TempPath> {
    let mut file = tempfile::NamedTempFile::new()?;
    io::copy(pipe, &mut file).map(|_| file.into_temp_path())
}

fn detect(path: &Path, head: &[u8]) -> Format {
    let text = head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(head).trim_ascii_start();
    let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match Format::of_path(path) {
        _ if head.starts_with(b"PAR1\x15") => Format::Parquet,
        _ if head.starts_with(b"ARROW1\0") || head.starts_with(&[0xFF; 4]) => Format::Arrow,
        Some(named) => named,
        None if head.starts_with(b"PAR1") => Format::Parquet,
        None if text.starts_with(b"{") => Format::JsonLines,
        None if first_line.contains(&b'\t') && !first_line.contains(&b',') => Format::Tsv,
        None => Format::Csv,
    }
}

pub(super) fn digest(sources: &[Source]) -> Result<String> {
    let (mut hasher, mut buffer) = (XxHash3_128::new(), vec![0; 256 << 10]);
    for source in sources {
        let (mut file, mut len) = (source.file()?, 0u64);
        while let read @ 1.. = file.read(&mut buffer).map_err(|cause| source.failed(&cause))? {
            hasher.write(&buffer[..read]);
            len += read as u64;
        }
        hasher.write(&len.to_le_bytes());
    }
    Ok(format!("{:032x}", hasher.finish_128()))
}

/// Replaces each folder by the files under it, in order of name. As in Hive and Spark, names that start with `.` or
/// `_` are not data.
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
        names.retain(|name| !matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_')));
        names.sort();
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
