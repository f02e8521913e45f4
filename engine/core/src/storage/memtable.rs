//! A memtable: the rows of small commits, which are durable in the log and kept in memory until a flush.
//!
//! It holds no marks. Which stored row each event closes is worked out when its rows become segments: on disk at a
//! flush, or in memory for a read. So a compaction has nothing here to keep up to date.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::BinaryArray;
use bytes::Bytes;
use lalian_format::Version;
use lalian_format::inline::InlineEvent;
use lalian_format::manifest::SmallCommit;
use parking_lot::{Mutex, RwLock};

use crate::kernel::key_range::KeyRange;

/// What an event and a commit take in memory besides their bytes, with the commit's record in the ledger.
const EVENT_BYTES: usize = 96;
const COMMIT_BYTES: usize = 288;
/// About how many queues one store may have before they forget one another's heads.
const MOST_NOTED_RANGES: usize = 256;
/// Past this many commits, a note takes longer to bring up to date than it saves.
const MOST_COMMITS_SINCE_NOTE: usize = 4096;
const NONE: u32 = u32::MAX;
const FILTER_WORDS: usize = 1 << 15;

#[inline]
fn filter_bits(key: &[u8]) -> (usize, u64) {
    let hash = lalian_format::key::hash(key);
    ((hash >> 32) as usize % FILTER_WORDS, 1 << (hash % 64) | 1 << ((hash >> 6) % 64) | 1 << ((hash >> 12) % 64))
}

/// A key whose first bytes compare without a pointer being followed. No key is a prefix of another, so padding with
/// zeros keeps their order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MapKey(u64, u64, u64, Box<[u8]>);

impl MapKey {
    #[inline]
    fn new(key: &[u8]) -> Self {
        let mut head = [[0; 8]; 3];
        let (start, tail) = key.split_at(key.len().min(24));
        head.as_flattened_mut()[..start.len()].copy_from_slice(start);
        let [a, b, c] = head.map(u64::from_be_bytes);
        Self(a, b, c, tail.into())
    }
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    commit: u32,
    offset: u32,
    /// The key's entry before this one.
    previous: u32,
}

#[derive(Debug, Default)]
struct Contents {
    commits: Vec<SmallCommit>,
    entries: Vec<Entry>,
    last_entries: BTreeMap<MapKey, u32>,
    /// A Bloom filter. Most keys that are asked for are not here, and a search of the map costs a dozen cache misses.
    filter: Vec<u64>,
}

impl Contents {
    /// A key's events up to `version`, newest first, from its last entry.
    fn events(&self, last: u32, version: Version) -> impl Iterator<Item = (Version, InlineEvent<'_>)> {
        let entries =
            std::iter::successors(self.entries.get(last as usize), |entry| self.entries.get(entry.previous as usize));
        entries.filter_map(move |entry| {
            let commit = Some(&self.commits[entry.commit as usize]).filter(|commit| commit.version <= version)?;
            Some((commit.version, InlineEvent::take(commit.time, &mut &commit.rows[entry.offset as usize..])?))
        })
    }

    fn within(&self, range: &KeyRange) -> impl DoubleEndedIterator<Item = u32> {
        let start = MapKey::new(&range.start);
        let end = range.end.as_deref().map(MapKey::new);
        let is_empty = end.as_ref().is_some_and(|end| *end <= start);
        let bounds = (Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded));
        (!is_empty).then(|| self.last_entries.range(bounds)).into_iter().flatten().map(|(_, last)| *last)
    }

    fn first_commit_after(&self, version: Version) -> usize {
        self.commits.partition_point(|commit| commit.version <= version)
    }
}

/// Which keys a read or a write is about.
#[derive(Clone, Copy)]
pub(crate) enum Keys<'a> {
    Within(&'a KeyRange),
    /// They ascend.
    These(&'a BinaryArray),
    WrittenAfter(Version),
}

/// By the start of a range that was read: a version, and the first key from there on that had a value then.
type FirstLiveKeys = HashMap<Vec<u8>, (Version, Vec<u8>)>;

/// Shared by many states. It only grows, and each of them looks no further than its own version.
#[derive(Debug, Default)]
pub(crate) struct Memtable {
    contents: RwLock<Contents>,
    memory_bytes: AtomicUsize,
    first_live: Mutex<FirstLiveKeys>,
}

impl Memtable {
    pub(crate) fn of(commits: Vec<SmallCommit>) -> Result<Arc<Self>, String> {
        let memtable = Self::default();
        commits.into_iter().try_for_each(|commit| memtable.push(commit)).map(|()| Arc::new(memtable))
    }

    pub(crate) fn without_flushed(memtables: &[Arc<Self>], flushed: Version) -> Result<Vec<Arc<Self>>, String> {
        let mut kept = Vec::new();
        for (at, memtable) in memtables.iter().enumerate() {
            match memtable.events_through(flushed) {
                0 => kept.push(memtable.clone()),
                _ if at + 1 < memtables.len() && memtable.last_version() <= Some(flushed) => {}
                // A reader in another process has not parted its commits where the writer did.
                _ => kept.push(Self::of(memtable.commits_after(flushed))?),
            }
        }
        Ok(kept)
    }

    /// A commit that is here already, from a replay that was begun twice, is passed over.
    pub(crate) fn push(&self, commit: SmallCommit) -> Result<(), String> {
        let contents = &mut *self.contents.write();
        if contents.commits.last().is_some_and(|last| last.version >= commit.version) {
            return Ok(());
        }
        let number = contents.commits.len();
        let before = contents.entries.len();
        contents.commits.push(commit);
        contents.filter.resize(FILTER_WORDS, 0);
        let commit = &contents.commits[number];
        let mut rest = &commit.rows[..];
        while !rest.is_empty() {
            let offset = (commit.rows.len() - rest.len()) as u32;
            let event = InlineEvent::take(commit.time, &mut rest).ok_or("the rows of a small commit are malformed")?;
            let (word, bits) = filter_bits(event.key);
            contents.filter[word] |= bits;
            let previous = contents.last_entries.insert(MapKey::new(event.key), contents.entries.len() as u32);
            contents.entries.push(Entry { commit: number as u32, offset, previous: previous.unwrap_or(NONE) });
        }
        let bytes = COMMIT_BYTES + commit.rows.len() + EVENT_BYTES * (contents.entries.len() - before);
        self.memory_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn last_version(&self) -> Option<Version> {
        self.contents.read().commits.last().map(|commit| commit.version)
    }

    pub(crate) fn events_through(&self, version: Version) -> usize {
        let contents = self.contents.read();
        let commits = contents.first_commit_after(version);
        contents.entries.partition_point(|entry| (entry.commit as usize) < commits)
    }

    pub(crate) fn commits_after(&self, version: Version) -> Vec<SmallCommit> {
        let contents = self.contents.read();
        contents.commits[contents.first_commit_after(version)..].to_vec()
    }

    /// Gives `read` the last event written for `key` by `version`, if there is one.
    #[inline]
    pub(crate) fn read_last<T>(
        &self,
        key: &[u8],
        version: Version,
        read: impl FnOnce(Version, InlineEvent) -> T,
    ) -> Option<T> {
        let contents = (self.memory_bytes() > 0).then(|| self.contents.read())?;
        let (word, bits) = filter_bits(key);
        contents.filter.get(word).filter(|&found| found & bits == bits)?;
        let (written, event) = contents.events(*contents.last_entries.get(&MapKey::new(key))?, version).next()?;
        Some(read(written, event))
    }

    /// Notes that at `version` no key from `start` up to `first` has a value, anywhere in the table.
    pub(crate) fn note_first_live(&self, start: Vec<u8>, first: &[u8], version: Version) {
        let mut notes = self.first_live.lock();
        if notes.len() >= MOST_NOTED_RANGES {
            notes.clear();
        }
        notes.insert(start, (version, first.to_vec()));
    }

    /// A key below which none from `start` on has a value at `version`, if a note and the commits since then tell.
    pub(crate) fn first_live_from(&self, start: &[u8], version: Version) -> Option<Vec<u8>> {
        let (noted_at, mut first) = self.first_live.lock().get(start)?.clone();
        let contents = self.contents.read();
        let since =
            contents.commits.get(contents.first_commit_after(noted_at)..contents.first_commit_after(version))?;
        // A commit that is not here may have written anything.
        if version.0.checked_sub(noted_at.0) != Some(since.len() as u64) || since.len() > MOST_COMMITS_SINCE_NOTE {
            return None;
        }
        for commit in since {
            let mut rest = &commit.rows[..];
            while let Some(event) = InlineEvent::take(commit.time, &mut rest) {
                if event.values.is_some() && (start..&*first).contains(&event.key) {
                    first = event.key.to_vec();
                }
            }
        }
        Some(first)
    }

    /// Key number `n` of `range`, from its start or from its end.
    pub(crate) fn nth_key(&self, range: &KeyRange, n: usize, from_end: bool) -> Option<Bytes> {
        let contents = self.contents.read();
        let last = if from_end { contents.within(range).nth_back(n) } else { contents.within(range).nth(n) }?;
        contents.events(last, Version::OPEN).next().map(|(_, event)| Bytes::copy_from_slice(event.key))
    }

    /// Gives `read` the events of `keys` in `memtables` up to `version`, by key, position and version.
    /// Small commits wait meanwhile.
    pub(crate) fn read_events<T>(
        memtables: &[Arc<Self>],
        keys: Keys,
        version: Version,
        read: impl FnOnce(&[(Version, InlineEvent)]) -> T,
    ) -> T {
        let all: Vec<_> = memtables
            .iter()
            .filter(|memtable| memtable.memory_bytes() > 0)
            .map(|memtable| memtable.contents.read())
            .collect();
        let mut wanted: Vec<&[u8]> = Vec::new();
        match keys {
            Keys::Within(_) => {}
            Keys::These(keys) => wanted.extend(keys.iter().flatten()),
            Keys::WrittenAfter(since) => {
                for commit in all.iter().flat_map(|contents| &contents.commits[contents.first_commit_after(since)..]) {
                    let mut rest = &commit.rows[..];
                    wanted.extend(
                        std::iter::from_fn(|| InlineEvent::take(commit.time, &mut rest)).map(|event| event.key),
                    );
                }
                wanted.sort_unstable();
                wanted.dedup();
            }
        }
        let mut events = Vec::new();
        for contents in &all {
            let add = |last: u32| events.extend(contents.events(last, version));
            match keys {
                Keys::Within(range) => contents.within(range).for_each(add),
                _ => {
                    wanted.iter().filter_map(|key| contents.last_entries.get(&MapKey::new(key)).copied()).for_each(add)
                }
            }
        }
        if all.len() > 1 {
            events.sort_by_key(|(_, event)| event.key);
        }
        for timeline in events.chunk_by_mut(|a, b| a.1.key == b.1.key) {
            timeline.sort_unstable_by_key(|(version, event)| (event.position, *version));
        }
        read(&events)
    }
}
