//! The marks of a segment: which rows were closed after it was written, and by which commit.
//!
//! Say that commit 5 replaces rows 2 and 7 of a segment, and commit 9 deletes row 3. Each logs only its own rows:
//!
//! ```text
//! log:         5 -> {2, 7}     9 -> {3}
//! checkpoint:  union {2, 3, 7}, with the ends [5, 9, 5] in the order of the rows
//! ```
//!
//! The present hides the union. A read at version 6 hides the rows whose end is at most 6: `{2, 7}`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};

use crate::codec::checked::Checked;
use crate::codec::envelope::{EnvelopeWriter, Span};
use crate::codec::packed::Packed;
use crate::{Error, FileId, Result, RowId, Version};

/// The rows of one segment that one record of the log closes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewMarks {
    /// The segment.
    pub segment: FileId,
    /// The commit that closed them: one for all the rows, or else one for each in their order.
    ends: Vec<Version>,
    /// The rows, none of which was marked before.
    #[serde(with = "portable_bitmap")]
    rows: RoaringBitmap,
}

impl NewMarks {
    /// The rows that one commit closes.
    pub fn all(segment: FileId, mut rows: RoaringBitmap, end: Version) -> Self {
        rows.optimize();
        Self { segment, ends: vec![end], rows }
    }

    /// Rows, in any order, each with the commit that closed it.
    pub fn each(segment: FileId, mut marks: Vec<(RowId, Version)>) -> Self {
        marks.sort_unstable();
        let mut ends: Vec<_> = marks.iter().map(|mark| mark.1).collect();
        if ends.iter().all(|end| *end == ends[0]) {
            ends.truncate(1);
        }
        Self { segment, ends, rows: marks.iter().map(|mark| mark.0).collect() }
    }

    /// Whether these can be marks of a segment of so many rows.
    pub fn fit(&self, rows: u32) -> bool {
        self.rows.max().is_some_and(|last| last < rows) && [1, self.rows.len()].contains(&(self.ends.len() as u64))
    }

    /// Calls `visit` with each marked row of `rows` and its end.
    pub fn for_each(&self, rows: Range<RowId>, mut visit: impl FnMut(RowId, Version)) {
        match self.ends.as_slice() {
            _ if rows.len() == 1 && !self.rows.contains(rows.start) => {}
            [end] => self.rows.range(rows).for_each(|row| visit(row, *end)),
            ends if self.rows.range(rows.clone()).next().is_some() => {
                let skipped = self.rows.range_cardinality(..rows.start) as usize;
                for (row, end) in self.rows.range(rows).zip(ends.iter().skip(skipped)) {
                    visit(row, *end);
                }
            }
            _ => {}
        }
    }
}

mod portable_bitmap {
    use roaring::RoaringBitmap;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(rows: &RoaringBitmap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(rows.serialized_size());
        rows.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RoaringBitmap, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        RoaringBitmap::deserialize_from(bytes).map_err(serde::de::Error::custom)
    }
}

/// Where a manifest keeps the marks of one segment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MarksEntry {
    count: u32,
    last_end: Version,
    union: Span,
    ends: Packed,
}

#[derive(Debug)]
struct Checkpointed {
    entry: MarksEntry,
    file: Arc<Checked>,
    /// Those of the segment.
    rows: RowId,
    union: OnceLock<Result<RoaringBitmap>>,
}

impl Checkpointed {
    fn union(&self) -> Result<&RoaringBitmap> {
        let decode = || {
            let bytes = self.file.get(self.entry.union.range())?;
            let union = RoaringBitmap::deserialize_from(bytes).map_err(|error| self.file.damaged(error))?;
            let fits = union.len() == u64::from(self.entry.count) && union.max().is_none_or(|last| last < self.rows);
            if fits { Ok(union) } else { Err(self.file.damaged("it marks rows that are not there")) }
        };
        self.union.get_or_init(decode).as_ref().map_err(Clone::clone)
    }
}

/// All the marks of one segment. Those of the last checkpoint are decoded on first use.
#[derive(Debug, Default)]
pub struct Marks {
    checkpointed: Option<Arc<Checkpointed>>,
    logged: Vec<Arc<NewMarks>>,
    count: u32,
    last_end: Version,
    union: OnceLock<Result<RoaringBitmap>>,
}

impl Marks {
    pub(crate) fn from_checkpoint(entry: MarksEntry, file: Arc<Checked>, rows: RowId) -> Self {
        let count = entry.count;
        let last_end = entry.last_end;
        let checkpointed = Some(Arc::new(Checkpointed { entry, file, rows, union: OnceLock::new() }));
        Self { checkpointed, count, last_end, ..Self::default() }
    }

    pub(crate) fn checkpoint(&self, out: &mut EnvelopeWriter) -> Result<Option<MarksEntry>> {
        if self.count == 0 {
            return Ok(None);
        }
        let mut union = self.union()?.clone();
        union.optimize();
        let mut ends = vec![0; union.max().map_or(0, |last| last as usize + 1)];
        self.for_each(0..ends.len() as RowId, |row, end| ends[row as usize] = end.0 as i64)?;
        ends.retain(|&end| end != 0);
        let mut bitmap = Vec::with_capacity(union.serialized_size());
        union.serialize_into(&mut bitmap).map_err(Error::unencodable)?;
        let union = out.add(&bitmap);
        let ends = Packed::write(out, ends.iter().copied());
        Ok(Some(MarksEntry { count: self.count, last_end: self.last_end, union, ends }))
    }

    /// These marks and `new`.
    pub fn with(&self, new: NewMarks) -> Self {
        Self {
            checkpointed: self.checkpointed.clone(),
            count: self.count.saturating_add(new.rows.len() as u32),
            last_end: new.ends.iter().copied().fold(self.last_end, Version::max),
            logged: self.logged.iter().cloned().chain([Arc::new(new)]).collect(),
            union: OnceLock::new(),
        }
    }

    /// Checks the checksums of the manifest, and returns whether no row is marked twice.
    pub fn verify(&self) -> Result<bool> {
        self.checkpointed.iter().try_for_each(|checkpointed| checkpointed.file.verify_all())?;
        Ok(self.union()?.len() == u64::from(self.count))
    }

    /// How many rows are marked.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The last commit that marked a row.
    pub fn last_end(&self) -> Version {
        self.last_end
    }

    /// The delete bitmap of the present.
    #[inline]
    pub fn union(&self) -> Result<&RoaringBitmap> {
        let checkpointed = self.checkpointed.as_deref().map(Checkpointed::union);
        match checkpointed {
            Some(union) if self.logged.is_empty() => union,
            _ => {
                let logged = self.logged.iter().map(|new| Ok(&new.rows));
                self.union.get_or_init(|| checkpointed.into_iter().chain(logged).union()).as_ref().map_err(Clone::clone)
            }
        }
    }

    /// The delete bitmap of a read at `version`, right for `rows` at least.
    pub fn closed_by(&self, version: Version, rows: Range<RowId>) -> Result<Cow<'_, RoaringBitmap>> {
        if version >= self.last_end {
            return self.union().map(Cow::Borrowed);
        }
        let mut bits = vec![0u8; rows.end.div_ceil(8) as usize];
        self.for_each(rows, |row, end| bits[row as usize / 8] |= u8::from(end <= version) << (row % 8))?;
        Ok(Cow::Owned(RoaringBitmap::from_lsb0_bytes(0, &bits)))
    }

    /// The commit that closed `row`, if one did.
    #[inline]
    pub fn end_of(&self, row: RowId) -> Result<Option<Version>> {
        let mut found = None;
        if self.count > 0 && self.union()?.contains(row) {
            self.for_each(row..row + 1, |_, end| found = Some(end))?;
        }
        Ok(found)
    }

    /// Calls `visit` with each marked row of `rows` and its end, in no order.
    pub fn for_each(&self, rows: Range<RowId>, mut visit: impl FnMut(RowId, Version)) -> Result<()> {
        self.for_each_checkpointed(rows.clone(), &mut visit)?;
        for new in self.logged.iter() {
            new.for_each(rows.clone(), &mut visit);
        }
        Ok(())
    }

    fn for_each_checkpointed(&self, rows: Range<RowId>, mut visit: impl FnMut(RowId, Version)) -> Result<()> {
        let Some(checkpointed) = &self.checkpointed else { return Ok(()) };
        let union = checkpointed.union()?;
        let count = if rows.len() == 1 {
            union.contains(rows.start).into()
        } else {
            union.range_cardinality(rows.clone()) as usize
        };
        let first = if count == 0 { return Ok(()) } else { union.range_cardinality(..rows.start) as usize };
        let mut marked = union.range(rows);
        checkpointed.entry.ends.for_each(&checkpointed.file, first..first + count, |_, end| {
            if let Some(row) = marked.next() {
                visit(row, Version(end as u64));
            }
        })
    }
}
