//! Moves rows from the heap to a mapped file.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema};

use super::chunk::Chunk;
use crate::Result;
use crate::storage::directory::Drafts;
use crate::storage::file_name::FileName;
use crate::storage::shared::Shared;

/// The same `chunks`, which have the columns of `like`, as views of one file.
pub(super) fn spill(shared: &Shared, like: &Chunk, chunks: impl Iterator<Item = Result<Chunk>>) -> Result<Vec<Chunk>> {
    let fields = like.arrays.iter().map(|array| Field::new("", array.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    // The file goes as soon as it is mapped, so no failure or crash after that leaves it behind.
    let name = FileName::Spill(shared.new_file_id());
    let drafts = Drafts::new(&shared.directory);
    let file = drafts.create(name, &[])?;
    let mut written = 0;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(like.size().bytes * 9 / 8), &schema)?;
    for chunk in chunks {
        writer.write(&RecordBatch::try_new(schema.clone(), chunk?.arrays)?)?;
        file.write_at(written, writer.get_ref())?;
        written += writer.get_ref().len() as u64;
        writer.get_mut().clear();
    }
    writer.finish()?;
    file.write_at(written, writer.get_ref())?;

    let mut bytes = Buffer::from(shared.directory.map(name)?);
    let mut decoder = StreamDecoder::new();
    let mut mapped = Vec::new();
    while let Some(batch) = decoder.decode(&mut bytes)? {
        mapped.push(Chunk { arrays: batch.columns().to_vec() });
    }
    decoder.finish()?;
    Ok(mapped)
}
