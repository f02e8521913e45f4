//! Which rows of each segment a read sees: from the marks where those are complete, and else by merging keys.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use lalian_format::RowId;

use crate::Result;
use crate::events::timeline::{Event, Sight, Timelines, hashes, probe};
use crate::kernel::key_range::KeyRange;
use crate::storage::state::Base;

/// Some rows of one segment, and which of them are seen.
pub(crate) struct Piece {
    pub(crate) segment: u32,
    pub(crate) first: RowId,
    pub(crate) mask: BooleanBuffer,
}

impl Piece {
    pub(crate) fn rows(&self) -> Range<RowId> {
        self.first..self.first + self.mask.len() as RowId
    }
}

/// The rows that `sight` sees in `range`. If it needs a merge, `segments` are all of [`Sight::segments`].
pub(crate) fn pieces(base: &Base, sight: Sight, segments: &[u32], range: &KeyRange) -> Result<Vec<Piece>> {
    let mut spans = Vec::new();
    for &segment_index in
        segments.iter().filter(|&&segment_index| base.segments[segment_index as usize].overlaps(range))
    {
        spans.extend(
            Some((segment_index, base.segments[segment_index as usize].rows_in(range)?))
                .filter(|(_, rows)| !rows.is_empty()),
        );
    }
    if sight.needs_merge(base) {
        return merge(base, sight, spans, range);
    }
    let piece = |(segment, rows): (u32, Range<RowId>)| {
        Ok(Piece { segment, first: rows.start, mask: base.segments[segment as usize].open_at(sight.version, rows)? })
    };
    spans.into_iter().map(piece).collect()
}

/// The largest rowset usually dwarfs the rest. Then it passes through undecoded, and only the keys of the others are
/// merged and looked up in it.
fn merge(base: &Base, sight: Sight, spans: Vec<(u32, Range<RowId>)>, range: &KeyRange) -> Result<Vec<Piece>> {
    let segment = |segment_index: u32| &base.segments[segment_index as usize];
    let passing = passing_through(base, sight, &spans)?;
    let mut masks = Vec::new();
    let mut mask_of = vec![0; base.segments.len()];
    for (segment_index, rows) in &spans {
        let mut mask = BooleanBufferBuilder::new(rows.len());
        if passing.contains(segment_index) {
            mask.append_buffer(&segment(*segment_index).open_at(sight.version, rows.clone())?)
        } else {
            mask.append_n(rows.len(), false)
        }
        mask_of[*segment_index as usize] = masks.len();
        masks.push(mask);
    }
    let mut set = |event: &Event, is_seen: bool| {
        let at = mask_of[event.segment as usize];
        masks[at].set_bit((event.row - spans[at].1.start) as usize, is_seen);
    };

    let merged: Vec<u32> = spans
        .iter()
        .map(|(segment_index, _)| *segment_index)
        .filter(|segment_index| !passing.contains(segment_index))
        .collect();
    let timelines = Timelines::of_range(base, &merged, range)?;
    let mut winners: Vec<Option<&Event>> = timelines.iter().map(|timeline| sight.last(base, timeline)).collect();
    if !passing.is_empty() && !winners.is_empty() {
        let keys = timelines.keys(0..timelines.len())?;
        let hashes = hashes(&keys);
        for &segment_index in &passing {
            probe(
                segment(segment_index),
                &keys,
                &hashes,
                |_| true,
                |at, rows| {
                    for row in rows {
                        let rival = Event { stamp: segment(segment_index).stamp(row)?, segment: segment_index, row };
                        match winners[at] {
                            Some(winner) if winner.rank() > rival.rank() => set(&rival, false),
                            _ if sight.admits(base, &rival.stamp) => winners[at] = None,
                            _ => {}
                        }
                    }
                    Ok(())
                },
            )?;
        }
    }
    winners.into_iter().flatten().filter(|winner| winner.is_row()).for_each(|winner| set(winner, true));
    let piece = |((segment, rows), mut mask): ((u32, Range<RowId>), BooleanBufferBuilder)| Piece {
        segment,
        first: rows.start,
        mask: mask.finish(),
    };
    Ok(spans.into_iter().zip(masks).map(piece).collect())
}

/// The segments of the rowset that holds most of the rows, if its rows cannot hide one another.
fn passing_through(base: &Base, sight: Sight, spans: &[(u32, Range<RowId>)]) -> Result<Vec<u32>> {
    let meta = |span: &(u32, Range<RowId>)| base.segments[span.0 as usize].meta();
    let rows = |spans: &[(u32, Range<RowId>)]| spans.iter().map(|span| span.1.len()).sum::<usize>();
    let rowsets = spans.chunk_by(|a, b| meta(a).rowset == meta(b).rowset);
    let Some(largest) = rowsets.max_by_key(|rowset| rows(rowset)).filter(|largest| 2 * rows(largest) > rows(spans))
    else {
        return Ok(Vec::new());
    };
    let mut is_simple =
        sight.position.is_none() && largest.windows(2).all(|pair| meta(&pair[0]).keys.max < meta(&pair[1]).keys.min);
    for span in largest {
        let versions = meta(span).versions;
        let has_void_rows =
            base.retention.voids.iter().any(|void| void.target < versions.max && versions.min < void.rollback);
        is_simple &= !has_void_rows && base.segments[span.0 as usize].index()?.has_unique_keys();
    }
    Ok(largest.iter().map(|span| span.0).filter(|_| is_simple).collect())
}
