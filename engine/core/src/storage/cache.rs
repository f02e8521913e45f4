//! The pages that gets have decoded, up to a limit on their memory.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::Result;

const TYPICAL_PAGE_BYTES: usize = 8 << 10;
const ENTRY_BYTES: u64 = 160;

/// A segment, a column and a page.
type Key = (u64, u32, u32);

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, ArrayRef> for ByMemory {
    fn weight(&self, _: &Key, values: &ArrayRef) -> u64 {
        values.get_array_memory_size() as u64 + ENTRY_BYTES
    }
}

#[derive(Debug)]
struct Pages {
    kept: Cache<Key, ArrayRef, ByMemory>,
    /// A hash of each page that was last asked for in vain, at an index that the hash picks.
    missed: Box<[AtomicU32]>,
}

#[derive(Debug)]
pub(crate) struct PageCache {
    limit_bytes: usize,
    /// Made on first use, which a load or a scan never comes to.
    pages: OnceLock<Pages>,
    /// Unlike the id of a file that was never committed, these numbers are never used twice.
    next_segment: AtomicU64,
}

impl PageCache {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, pages: OnceLock::new(), next_segment: AtomicU64::new(0) }
    }
}

/// One segment's part of the cache.
#[derive(Debug)]
pub(crate) struct CachedPages {
    cache: Arc<PageCache>,
    segment: u64,
}

impl CachedPages {
    pub(crate) fn new(cache: &Arc<PageCache>) -> Self {
        Self { cache: cache.clone(), segment: cache.next_segment.fetch_add(1, Ordering::Relaxed) }
    }

    /// `None` the first time that a page is asked for. One row is quicker to decode than all, and takes no memory.
    #[inline]
    pub(crate) fn get(
        &self,
        column: usize,
        page: usize,
        decode: impl FnOnce() -> Result<ArrayRef>,
    ) -> Result<Option<ArrayRef>> {
        let limit = self.cache.limit_bytes;
        let Pages { kept, missed } = self.cache.pages.get_or_init(|| {
            let pages = (limit / TYPICAL_PAGE_BYTES).clamp(1, 1 << 20);
            let missed = (0..2 * pages).map(|_| AtomicU32::new(0)).collect();
            Pages { kept: Cache::with_weighter(pages, limit as u64, ByMemory), missed }
        });
        let key = (self.segment, column as u32, page as u32);
        if let Some(values) = kept.get(&key) {
            return Ok(Some(values));
        }
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        let is_repeated =
            missed[(hash >> 32) as usize % missed.len()].swap(hash as u32, Ordering::Relaxed) == hash as u32;
        is_repeated.then(|| decode().inspect(|values| kept.insert(key, values.clone()))).transpose()
    }
}
