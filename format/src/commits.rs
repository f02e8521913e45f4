//! The record of a commit, and the files that list past commits.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::checked::Checked;
use crate::envelope::{self, EnvelopeWriter, Magic, Span};
use crate::packed::Packed;
use crate::{Error, FileId, Position, Result, Version, key};

const MAGIC: Magic = *b"LALC";

/// What a commit did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
// Stored by place, so new ones go last.
pub enum Operation {
    /// Inserted, updated or deleted the given rows.
    Upsert,
    /// Made the table equal to the given rows.
    Sync,
    /// Deleted the given keys.
    Delete,
    /// Made the table equal to an earlier snapshot.
    Restore,
    /// Took over history that was kept elsewhere.
    Import,
    /// Changed the columns or the mode.
    Alter,
    /// Declared some loads a mistake.
    Rollback,
    /// Forgot the history before a horizon.
    Expire,
    /// Erased a key.
    Purge,
}

impl std::fmt::Display for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Upsert => "upsert",
            Self::Sync => "sync",
            Self::Delete => "delete",
            Self::Restore => "restore",
            Self::Import => "import",
            Self::Alter => "alter",
            Self::Rollback => "rollback",
            Self::Expire => "expire",
            Self::Purge => "purge",
        })
    }
}

/// How many rows and keys a commit touched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The rows of the input.
    pub rows: u64,
    /// The rows that were stored.
    pub events: u64,
    /// The input rows that a later one of the same load overrode.
    pub duplicates: u64,
    /// Whether the write did not look at the stored rows, so that the counts below are not known.
    pub blind: bool,
    /// The keys that gained a current row.
    pub inserted: u64,
    /// The keys whose current row changed.
    pub updated: u64,
    /// The keys that lost their current row.
    pub deleted: u64,
    /// The input rows that said what was known.
    pub unchanged: u64,
    /// The events that went into history, behind their key's last.
    pub late: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.events += other.events;
        self.duplicates += other.duplicates;
        self.blind |= other.blind;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.late += other.late;
    }
}

/// What a commit found wrong with its input.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Quality {
    /// The input rows that were set aside.
    pub rejected: u64,
    /// The rows that were accepted though they failed a rule that only warns.
    pub warnings: u64,
    /// Each rule that rows failed, and how many did.
    pub failures: Vec<(String, u64)>,
}

/// One commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommitRecord {
    /// Its number.
    pub version: Version,
    /// What it did.
    pub operation: Operation,
    /// Whether `time` is its own.
    pub has_time: bool,
    /// When it takes effect, or else the time of the last commit that has one and is not rolled back.
    /// So times never fall along the commits that stand, and can be searched.
    pub time: Position,
    /// The clock.
    pub committed_at_micros: i64,
    /// The caller's name for it.
    pub label: Option<String>,
    /// The caller's digest of its input.
    pub digest: Option<String>,
    /// The caller's text.
    pub meta: Vec<(String, String)>,
    /// What it touched.
    pub counts: Counts,
    /// What was wrong with its input, if anything was.
    pub quality: Option<Box<Quality>>,
}

/// What the manifest says of a commit list.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CommitListMeta {
    /// Names its file.
    pub id: FileId,
    /// Its first commit.
    pub first: Version,
    /// How many commits it has.
    pub count: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    meta: CommitListMeta,
    records: Span,
    record_starts: Packed,
    times: Packed,
    labels: usize,
    /// Ascending, each with the version of its commit.
    label_hashes: Packed,
    label_versions: Packed,
}

/// Gathers consecutive commits into a list.
#[derive(Debug, Default)]
pub struct CommitListWriter {
    records: Vec<u8>,
    starts: Vec<i64>,
    times: Vec<i64>,
    labels: Vec<(i64, i64)>,
}

impl CommitListWriter {
    /// Adds the next commit.
    pub fn push(&mut self, commit: &CommitRecord) -> Result<()> {
        self.starts.push(self.records.len() as i64);
        self.records = postcard::to_extend(commit, std::mem::take(&mut self.records)).map_err(Error::unencodable)?;
        self.times.push(commit.time.0);
        self.labels.extend(commit.label.as_deref().map(|label| (label_hash(label), commit.version.0 as i64)));
        Ok(())
    }

    /// Adds all the commits of `list`, without decoding them.
    pub fn extend(&mut self, list: &CommitList) -> Result<()> {
        let (header, file, offset) = (&list.header, &list.file, self.records.len() as i64);
        self.records.extend_from_slice(file.get(header.records.range())?);
        let all = 0..header.meta.count as usize;
        header.record_starts.for_each(file, all.clone(), |_, start| self.starts.push(offset.wrapping_add(start)))?;
        header.times.for_each(file, all, |_, time| self.times.push(time))?;
        for at in 0..header.labels {
            self.labels.push((header.label_hashes.get(file, at)?, header.label_versions.get(file, at)?));
        }
        Ok(())
    }

    /// The file, and its entry for the manifest.
    pub fn finish(mut self, id: FileId, first: Version) -> Result<(CommitListMeta, Vec<u8>)> {
        let meta = CommitListMeta { id, first, count: self.starts.len() as u64 };
        self.starts.push(self.records.len() as i64);
        self.labels.sort_unstable();
        let mut out = EnvelopeWriter::new(MAGIC);
        let header = Header {
            meta,
            records: out.add(&self.records),
            record_starts: Packed::write(&mut out, self.starts.iter().copied()),
            times: Packed::write(&mut out, self.times.iter().copied()),
            labels: self.labels.len(),
            label_hashes: Packed::write(&mut out, self.labels.iter().map(|label| label.0)),
            label_versions: Packed::write(&mut out, self.labels.iter().map(|label| label.1)),
        };
        Ok((meta, out.finish(&header)?))
    }
}

fn label_hash(label: &str) -> i64 {
    key::hash(label.as_bytes()) as i64
}

/// An open list of consecutive commits.
#[derive(Debug)]
pub struct CommitList {
    header: Header,
    file: Checked,
}

impl CommitList {
    /// Reads the header alone, and checks that it is the list that the manifest names.
    pub fn open(path: Arc<Path>, bytes: Bytes, meta: CommitListMeta) -> Result<Self> {
        let (header, file): (Header, _) = envelope::open(path, MAGIC, bytes)?;
        // Counts that no bytes back would otherwise size the reads.
        if header.meta != meta
            || meta.count > header.records.len().min(file.len()) as u64
            || header.labels as u64 > meta.count
        {
            return Err(file.damaged("it lists other commits than the manifest says"));
        }
        Ok(Self { header, file })
    }

    /// Checks every checksum of the file, and that each commit is found by its version, time and label.
    pub fn verify(&self) -> Result<()> {
        self.file.verify_all()?;
        let CommitListMeta { first, count, .. } = self.header.meta;
        (first.0..first.0.saturating_add(count)).map(Version).try_for_each(|version| {
            let commit = self.get(version)?;
            let by_label = commit.label.as_deref().map(|label| self.labelled(label)).transpose()?;
            let is_found = commit.version == version
                && commit.time == self.time(version)?
                && by_label.is_none_or(|found| found.contains(&commit));
            if is_found { Ok(()) } else { Err(self.file.damaged(format_args!("it misfiles version {version}"))) }
        })
    }

    fn offset(&self, version: Version) -> Result<usize> {
        let offset = version.0.checked_sub(self.header.meta.first.0).filter(|&offset| offset < self.header.meta.count);
        offset
            .map(|offset| offset as usize)
            .ok_or_else(|| self.file.damaged(format_args!("it lacks version {version}")))
    }

    /// One of its commits.
    pub fn get(&self, version: Version) -> Result<CommitRecord> {
        let (offset, starts) = (self.offset(version)?, &self.header.record_starts);
        let range = starts.get(&self.file, offset)? as usize..starts.get(&self.file, offset + 1)? as usize;
        envelope::decode_whole(self.file.get(self.header.records.part(range))?)
            .map_err(|error| self.file.damaged(error))
    }

    /// The [`CommitRecord::time`] of one of its commits.
    pub fn time(&self, version: Version) -> Result<Position> {
        self.header.times.get(&self.file, self.offset(version)?).map(Position)
    }

    /// Its commits that carry `label`.
    pub fn labelled(&self, label: &str) -> Result<Vec<CommitRecord>> {
        let (header, hash) = (&self.header, label_hash(label));
        let (mut low, mut high) = (0, header.labels);
        while low < high {
            let middle = low.midpoint(high);
            if header.label_hashes.get(&self.file, middle)? < hash { low = middle + 1 } else { high = middle }
        }
        let mut found = Vec::new();
        while low < header.labels && header.label_hashes.get(&self.file, low)? == hash {
            found.push(self.get(Version(header.label_versions.get(&self.file, low)? as u64))?);
            low += 1;
        }
        found.retain(|commit| commit.label.as_deref() == Some(label));
        Ok(found)
    }
}
