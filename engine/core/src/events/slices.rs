//! Cuts the key space into slices of bounded size. Every ordered operation works one slice at a time, on several
//! threads, and since a slice holds all the rows of its keys, no task needs to know of another.

use arrow_array::{Array, BinaryArray};
use lalian_format::index::BLOCK_ROWS;

use crate::Result;
use crate::kernel::key_range::KeyRange;
use crate::runtime::budget::Size;
use crate::storage::segment::Segment;

/// How finely each source is sampled, against the size of a slice.
const SAMPLES_PER_SLICE: f64 = 128.0;

pub(crate) struct Slicer {
    range: KeyRange,
    limit: Size,
    /// Sorted keys, and how many slices the rows from one of them to the next would fill.
    sources: Vec<(BinaryArray, f64)>,
}

impl Slicer {
    pub(crate) fn new(range: KeyRange, limit: Size) -> Self {
        Self { range, limit, sources: Vec::new() }
    }

    pub(crate) fn add_keys(&mut self, sorted: &BinaryArray, size: Size) {
        self.sources.push((sorted.clone(), size.share_of(self.limit) / sorted.len().max(1) as f64));
    }

    pub(crate) fn add_segments<'a>(&mut self, segments: impl IntoIterator<Item = &'a Segment>) -> Result<()> {
        for segment in segments.into_iter().filter(|segment| segment.overlaps(&self.range)) {
            let (meta, index) = (segment.meta(), segment.index()?);
            let share = Size { rows: meta.rows as usize, bytes: meta.memory_bytes as usize }.share_of(self.limit);
            let fences_will_do = share * 8.0 <= f64::from(meta.rows.div_ceil(BLOCK_ROWS));
            let keys = if fences_will_do { index.finder()?.fences()? } else { index.keys(0..meta.rows)? };
            self.sources.push((keys.clone(), share / keys.len().max(1) as f64));
        }
        Ok(())
    }

    /// Ranges that ascend and cover the whole range. There are at least `fewest` if there are enough keys.
    pub(crate) fn cut(self, fewest: usize) -> Vec<KeyRange> {
        let mut samples: Vec<(&[u8], f64)> = Vec::new();
        for (keys, share) in &self.sources {
            let stride = ((1.0 / SAMPLES_PER_SLICE / share) as usize).max(1);
            let rows = self.range.rows_of(keys);
            samples.extend(
                rows.clone().step_by(stride).map(|row| (keys.value(row), share * stride.min(rows.end - row) as f64)),
            );
        }
        samples.sort_by(|a, b| a.0.cmp(b.0));
        let total: f64 = samples.iter().map(|sample| sample.1).sum();
        let target = total / total.ceil().max(fewest as f64);
        let (mut slices, mut start, mut filled) = (Vec::new(), self.range.start.clone(), 0.0);
        for (key, share) in samples {
            if filled >= target && key > &*start {
                slices.push(KeyRange { start: std::mem::replace(&mut start, key.to_vec()), end: Some(key.to_vec()) });
                filled = 0.0;
            }
            filled += share;
        }
        slices.push(KeyRange { start, end: self.range.end.clone() });
        slices
    }
}
