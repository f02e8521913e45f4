//! The pages that gets have decoded, up to a limit on their memory.

use std::sync::atomic::{AtomicU64, Ordering};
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
pub(crate) struct PageCache {
    limit_bytes: usize,
    /// Made on first use, which a load or a scan never comes to.
    pages: OnceLock<Cache<Key, ArrayRef, ByMemory>>,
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

    #[inline]
    pub(crate) fn get(
        &self,
        column: usize,
        page: usize,
        decode: impl FnOnce() -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let limit = self.cache.limit_bytes;
        let pages = self.cache.pages.get_or_init(|| {
            Cache::with_weighter((limit / TYPICAL_PAGE_BYTES).clamp(1, 1 << 20), limit as u64, ByMemory)
        });
        let key = (self.segment, column as u32, page as u32);
        pages.get(&key).map_or_else(|| decode().inspect(|values| pages.insert(key, values.clone())), Ok)
    }
}
