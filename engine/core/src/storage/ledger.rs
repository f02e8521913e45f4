//! Every commit's record: the older ones in lists on disk, and those since the last checkpoint in memory.

use std::sync::{Arc, OnceLock};

use lalian_format::commits::{CommitList, CommitListMeta, CommitListWriter, CommitRecord};
use lalian_format::{FileId, Position, Version};
use parking_lot::RwLock;

use super::directory::{Directory, Drafts, FileName, LazyFile};
use crate::runtime::lazy::get_or_try_init;
use crate::{Error, Result};

#[derive(Debug)]
struct List {
    meta: CommitListMeta,
    file: LazyFile,
    open: OnceLock<CommitList>,
}

impl List {
    fn open(&self) -> Result<&CommitList> {
        get_or_try_init(&self.open, || Ok(CommitList::open(self.file.path(), self.file.bytes()?.clone(), self.meta)?))
    }
}

/// Shared by all the states between two checkpoints. It only grows, and each state looks no further than its version.
#[derive(Debug)]
pub(crate) struct Ledger {
    lists: Vec<List>,
    first_recent: Version,
    recent: RwLock<Vec<CommitRecord>>,
}

impl Ledger {
    pub(crate) fn new(directory: &Directory, lists: &[CommitListMeta], last_listed: Version) -> Arc<Self> {
        let list = |&meta: &CommitListMeta| List {
            meta,
            file: LazyFile::new(directory, FileName::Commits(meta.id)),
            open: OnceLock::new(),
        };
        Arc::new(Self {
            lists: lists.iter().map(list).collect(),
            first_recent: last_listed.next(),
            recent: RwLock::default(),
        })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileName> {
        self.lists.iter().map(|list| FileName::Commits(list.meta.id))
    }

    pub(crate) fn pin(&self) -> Result<()> {
        self.lists.iter().try_for_each(|list| list.file.bytes().map(drop))
    }

    /// The outcome for each list.
    pub(crate) fn verify(&self) -> impl Iterator<Item = Result<()>> {
        self.lists.iter().map(|list| Ok(list.open()?.verify()?))
    }

    pub(crate) fn copy_to(&self, drafts: &Drafts) -> Result<()> {
        self.lists.iter().try_for_each(|list| list.file.copy_to(drafts))
    }

    /// Replaces the record of a commit that was prepared at this version and never made.
    pub(crate) fn push(&self, commit: CommitRecord) {
        let mut recent = self.recent.write();
        let offset = (commit.version.0 - self.first_recent.0) as usize;
        match recent.get_mut(offset) {
            Some(stale) => *stale = commit,
            None => recent.push(commit),
        }
    }

    fn read<T>(
        &self,
        version: Version,
        recent: impl FnOnce(&CommitRecord) -> T,
        listed: impl FnOnce(&CommitList) -> lalian_format::Result<T>,
    ) -> Result<T> {
        let found = match version.0.checked_sub(self.first_recent.0) {
            Some(offset) => self.recent.read().get(offset as usize).map(recent),
            None => match self.lists.iter().rfind(|list| list.meta.first <= version) {
                Some(list) => Some(listed(list.open()?)?),
                None => None,
            },
        };
        found.ok_or_else(|| Error::internal(format_args!("version {version} has no record")))
    }

    pub(crate) fn get(&self, version: Version) -> Result<CommitRecord> {
        self.read(version, CommitRecord::clone, |list| list.get(version))
    }

    pub(crate) fn time(&self, version: Version) -> Result<Position> {
        match version {
            Version(0) => Ok(Position::EARLIEST),
            _ => self.read(version, |commit| commit.time, |list| list.time(version)),
        }
    }

    pub(crate) fn labelled(&self, label: &str) -> Result<Vec<CommitRecord>> {
        let mut found: Vec<_> =
            self.recent.read().iter().filter(|c| c.label.as_deref() == Some(label)).cloned().collect();
        for list in &self.lists {
            found.extend(list.open()?.labelled(label)?);
        }
        Ok(found)
    }

    /// Writes the recent commits up to `last` as a list, and returns all the lists.
    /// It takes in the older lists that are not much longer, so that there are only a logarithm of them.
    pub(crate) fn checkpoint(&self, last: Version, id: FileId, drafts: &Drafts) -> Result<Vec<CommitListMeta>> {
        let recent = (last.next().0 - self.first_recent.0) as usize;
        let (mut kept, mut count) = (self.lists.len(), recent as u64);
        while kept > 0 && self.lists[kept - 1].meta.count <= 2 * count {
            kept -= 1;
            count += self.lists[kept].meta.count;
        }
        let mut metas: Vec<_> = self.lists[..kept].iter().map(|list| list.meta).collect();
        if count > 0 {
            let mut writer = CommitListWriter::default();
            self.lists[kept..].iter().try_for_each(|list| Ok::<_, Error>(writer.extend(list.open()?)?))?;
            self.recent.read()[..recent].iter().try_for_each(|commit| writer.push(commit))?;
            let (meta, bytes) = writer.finish(id, Version(last.next().0 - count))?;
            drafts.create(FileName::Commits(id), &bytes)?.sync()?;
            metas.push(meta);
        }
        Ok(metas)
    }
}
