//! Sorts a load within the memory budget.
//!
//! Each batch is sorted as it arrives, while it is in the cache. A slice of keys then takes its rows from every run
//! and merges them, again within the cache. When the runs outgrow their share of memory they are merged into a file,
//! which is mapped, and whose batches are runs like any other.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};

use super::chunk::Chunk;
use crate::budget::Size;
use crate::kernel::order::{Order, Slot, distinct_keys, order};
use crate::kernel::select;
use crate::slices::{KeyRange, Slicer};
use crate::storage::directory::{Drafts, FileName};
use crate::storage::shared::Shared;
use crate::{Result, pipeline};

pub(super) fn sort(chunk: Chunk) -> Result<Chunk> {
    Ok(Chunk { arrays: select::pick(&[&chunk.arrays], &order(&[chunk.keys()]).slots)? })
}

/// Sorted runs, in the order that their rows arrived.
#[derive(Default)]
pub(super) struct Runs(Vec<Chunk>);

impl Runs {
    pub(super) fn size(&self) -> Size {
        let sizes = self.0.iter().map(Chunk::size);
        Size { rows: sizes.clone().map(|size| size.rows).sum(), bytes: sizes.map(|size| size.bytes).sum() }
    }

    pub(super) fn distinct_keys(&self) -> Result<BinaryArray> {
        distinct_keys(&self.0.iter().map(Chunk::keys).collect::<Vec<_>>())
    }

    pub(super) fn add_to(&self, slicer: &mut Slicer) {
        self.0.iter().for_each(|run| slicer.add_keys(run.keys(), run.size()));
    }

    /// The rows of `slice`, if there are any.
    pub(super) fn order(&self, slice: &KeyRange) -> Option<Ordered> {
        let spans = self.0.iter().map(|run| (run, slice.rows_of(run.keys())));
        let pieces: Vec<Chunk> =
            spans.filter(|(_, rows)| !rows.is_empty()).map(|(run, rows)| run.slice(rows)).collect();
        let Order { slots, starts } = order(&pieces.iter().map(Chunk::keys).collect::<Vec<_>>());
        (!pieces.is_empty()).then_some(Ordered { pieces, slots, starts })
    }
}

/// Rows that still lie in their runs, and their order: by key, and then as they arrived.
pub(super) struct Ordered {
    pub(super) pieces: Vec<Chunk>,
    slots: Vec<Slot>,
    /// Where each key's slots start, and last where they all end.
    starts: Vec<u32>,
}

impl Ordered {
    /// The rows of each key.
    pub(super) fn by_key(&self) -> impl Iterator<Item = &[Slot]> {
        self.starts.windows(2).map(|bounds| &self.slots[bounds[0] as usize..bounds[1] as usize])
    }

    pub(super) fn distinct_keys(&self) -> Result<BinaryArray> {
        let firsts: Vec<_> = self.by_key().map(|rows| rows[0]).collect();
        select::pick_bytes(&self.pieces.iter().map(Chunk::keys).collect::<Vec<_>>(), &firsts)
    }

    /// Only the keys at `places`, which ascend.
    pub(super) fn only(self, places: &[u32]) -> Self {
        let (mut slots, mut starts) = (Vec::new(), vec![0]);
        for bounds in places.iter().map(|&key| &self.starts[key as usize..][..2]) {
            slots.extend_from_slice(&self.slots[bounds[0] as usize..bounds[1] as usize]);
            starts.push(slots.len() as u32);
        }
        Self { slots, starts, ..self }
    }

    /// The rows in their order, and where each key's start.
    pub(super) fn gather(self) -> Result<(Chunk, Vec<u32>)> {
        let sources: Vec<_> = self.pieces.iter().map(|piece| piece.arrays.as_slice()).collect();
        Ok((Chunk { arrays: select::pick(&sources, &self.slots)? }, self.starts))
    }
}

pub(super) struct Sorter<'a> {
    shared: &'a Shared,
    spilled: Runs,
    in_memory: Runs,
    memory_bytes: usize,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        Self { shared, spilled: Runs::default(), in_memory: Runs::default(), memory_bytes: 0 }
    }

    pub(super) fn push(&mut self, run: Chunk) -> Result<()> {
        if run.len() > 0 {
            self.memory_bytes += run.size().bytes;
            self.in_memory.0.push(run);
        }
        if self.memory_bytes > self.shared.budget.memory_bytes / 2 { self.spill() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> Runs {
        self.spilled.0.append(&mut self.in_memory.0);
        self.spilled
    }

    fn spill(&mut self) -> Result<()> {
        let (runs, budget) = (std::mem::take(&mut self.in_memory), self.shared.budget);
        self.memory_bytes = 0;
        let fields = runs.0[0].arrays.iter().map(|array| Field::new("", array.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut slicer = Slicer::new(KeyRange::default(), budget.slice);
        runs.add_to(&mut slicer);
        let merged = pipeline::map(slicer.cut(1).into_iter().map(Ok), budget.threads, move |slice| {
            runs.order(&slice).map(Ordered::gather).transpose()
        });

        // The file goes as soon as it is mapped, so no failure or crash after that leaves it behind.
        let (name, drafts) = (FileName::Spill(self.shared.new_file_id()), Drafts::new(&self.shared.directory));
        let (file, mut written) = (drafts.create(name, &[])?, 0);
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        for chunk in merged {
            let Some((chunk, _)) = chunk? else { continue };
            writer.write(&RecordBatch::try_new(schema.clone(), chunk.arrays)?)?;
            file.write_at(written, writer.get_ref())?;
            written += writer.get_ref().len() as u64;
            writer.get_mut().clear();
        }
        writer.finish()?;
        file.write_at(written, writer.get_ref())?;
        let (mut bytes, mut decoder) = (Buffer::from(self.shared.directory.map(name)?), StreamDecoder::new());
        while let Some(batch) = decoder.decode(&mut bytes)? {
            self.spilled.0.push(Chunk { arrays: batch.columns().to_vec() });
        }
        Ok(decoder.finish()?)
    }
}
