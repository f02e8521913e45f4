//! The names of a table's files, and I/O on them whose errors name the file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use lalian_format::FileId;
use parking_lot::Mutex;

use super::cache::PageCache;
use crate::fs::{Filesystem, FollowedFile, WritableFile};
use crate::runtime::lazy::get_or_try_init;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FileName {
    Manifest,
    ManifestDraft,
    Seal,
    Lock,
    /// There until the first manifest is. It tells a creation that failed from a table that lost its manifest.
    Creating,
    Log(FileId),
    Data(FileId),
    Index(FileId),
    Commits(FileId),
    Spill(FileId),
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("MANIFEST"),
            Self::ManifestDraft => f.write_str("MANIFEST.draft"),
            Self::Seal => f.write_str("SEAL"),
            Self::Lock => f.write_str("LOCK"),
            Self::Creating => f.write_str("CREATING"),
            Self::Log(id) => write!(f, "log-{id:08}.wal"),
            Self::Data(id) => write!(f, "segment-{id:08}.parquet"),
            Self::Index(id) => write!(f, "segment-{id:08}.index"),
            Self::Commits(id) => write!(f, "commits-{id:08}.list"),
            Self::Spill(id) => write!(f, "spill-{id:08}.tmp"),
        }
    }
}

impl FileName {
    /// `None` for a file that is not ours.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let numbered = name.split_once('-').and_then(|(kind, rest)| Some((kind, rest.split_once('.')?)));
        let candidate = match numbered {
            Some((kind, (number, extension))) => match (kind, extension, FileId(number.parse().ok()?)) {
                ("log", _, id) => Self::Log(id),
                ("segment", "index", id) => Self::Index(id),
                ("segment", _, id) => Self::Data(id),
                ("commits", _, id) => Self::Commits(id),
                (_, _, id) => Self::Spill(id),
            },
            None => [Self::Manifest, Self::ManifestDraft, Self::Seal, Self::Lock, Self::Creating]
                .into_iter()
                .find(|fixed| fixed.to_string() == name)?,
        };
        (candidate.to_string() == name).then_some(candidate)
    }

    pub(crate) fn of_segment(id: FileId) -> [Self; 2] {
        [Self::Data(id), Self::Index(id)]
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub(crate) fs: Arc<dyn Filesystem>,
    /// As the caller gave it, for messages.
    pub(crate) root: Arc<Path>,
    /// The same, but it stays put when the process changes its working directory.
    pub(crate) anchor: Arc<Path>,
    pub(crate) cache: Arc<PageCache>,
}

impl Directory {
    pub(crate) fn path(&self, name: FileName) -> PathBuf {
        self.root.join(name.to_string())
    }

    fn anchored(&self, name: FileName) -> PathBuf {
        self.anchor.join(name.to_string())
    }

    fn call<T>(&self, action: &str, name: FileName, call: impl FnOnce(&Path) -> std::io::Result<T>) -> Result<T> {
        call(&self.anchored(name)).map_err(|cause| Error::io(action, &self.path(name), &cause))
    }

    pub(crate) fn list(&self) -> Result<Vec<String>> {
        self.fs.list(&self.anchor).map_err(|cause| Error::io("list", &self.root, &cause))
    }

    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.anchor).map_err(|cause| Error::io("sync", &self.root, &cause))
    }

    pub(crate) fn map(&self, name: FileName) -> Result<Bytes> {
        self.call("read", name, |path| self.fs.map(path))
    }

    pub(crate) fn read(&self, name: FileName, offset: u64, limit: u64) -> Result<Vec<u8>> {
        self.call("read", name, |path| self.fs.read(path, offset, limit))
    }

    pub(crate) fn follow(&self, name: FileName) -> Result<Box<dyn FollowedFile>> {
        self.call("read", name, |path| self.fs.follow(path))
    }

    pub(crate) fn reopen(&self, name: FileName) -> Result<OpenFile> {
        Ok(OpenFile { file: self.call("write", name, |path| self.fs.reopen(path))?, path: self.path(name) })
    }

    pub(crate) fn create(&self, name: FileName, bytes: &[u8]) -> Result<OpenFile> {
        let file = OpenFile { file: self.call("create", name, |path| self.fs.create(path))?, path: self.path(name) };
        file.write_at(0, bytes)?;
        Ok(file)
    }

    pub(crate) fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        self.call("rename", from, |path| self.fs.rename(path, &self.anchored(to)))
    }

    /// A file that is gone already is no error.
    pub(crate) fn remove(&self, name: FileName) -> Result<()> {
        self.call("remove", name, |path| self.fs.remove(path))
            .or_else(|e| if e.file_is_missing() { Ok(()) } else { Err(e) })
    }

    pub(crate) fn try_lock(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        self.call("lock", FileName::Lock, |path| self.fs.try_lock(path))
    }
}

pub(crate) struct OpenFile {
    file: Box<dyn WritableFile>,
    path: PathBuf,
}

impl OpenFile {
    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).map_err(|cause| Error::io("write", &self.path, &cause))
    }

    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::io("sync", &self.path, &cause))
    }
}

/// An immutable file, mapped on first use. From then on its removal does no harm.
#[derive(Debug)]
pub(crate) struct LazyFile {
    directory: Directory,
    name: FileName,
    bytes: OnceLock<Bytes>,
}

impl LazyFile {
    pub(crate) fn new(directory: &Directory, name: FileName) -> Self {
        Self { directory: directory.clone(), name, bytes: OnceLock::new() }
    }

    /// Writes the same bytes under the same name in another directory, durably but for that directory's entry.
    pub(crate) fn copy_to(&self, drafts: &Drafts) -> Result<()> {
        drafts.create(self.name, self.bytes()?)?.sync()
    }

    pub(crate) fn path(&self) -> Arc<Path> {
        self.directory.path(self.name).into()
    }

    pub(crate) fn absolute_path(&self) -> PathBuf {
        self.directory.anchored(self.name)
    }

    pub(crate) fn bytes(&self) -> Result<&Bytes> {
        get_or_try_init(&self.bytes, || self.directory.map(self.name))
    }
}

/// Files that nothing refers to yet. They are removed when this is dropped, unless they were kept.
#[derive(Debug)]
pub(crate) struct Drafts {
    directory: Directory,
    names: Mutex<Vec<FileName>>,
}

impl Drafts {
    pub(crate) fn new(directory: &Directory) -> Arc<Self> {
        Arc::new(Self { directory: directory.clone(), names: Mutex::default() })
    }

    pub(crate) fn create(&self, name: FileName, bytes: &[u8]) -> Result<OpenFile> {
        self.names.lock().push(name);
        self.directory.create(name, bytes)
    }

    /// To be called before the step that may commit them: after a failure there, no one knows if they are needed.
    pub(crate) fn keep(&self, is_needed: impl Fn(FileName) -> bool) {
        self.names.lock().retain(|&name| !is_needed(name));
    }
}

impl Drop for Drafts {
    fn drop(&mut self) {
        // What cannot be removed now is removed by the next writer.
        self.names.get_mut().iter().for_each(|&name| drop(self.directory.remove(name)));
    }
}
