use std::io::{BufWriter, Write};

use arrow_ipc::writer::FileWriter;
use lalian::{Batches, Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

/// Small enough that other engines, and a load, can read the groups side by side.
const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(super) fn write_parquet(rows: Batches, out: impl Write + Send) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_dictionary_page_size_limit(128 << 10);
    let mut writer = ArrowWriter::try_new(out, rows.schema(), Some(properties.build())).map_err(Error::invalid)?;
    for batch in rows {
        writer.write(&batch?).map_err(Error::invalid)?;
    }
    writer.close().map(drop).map_err(Error::invalid)
}

pub(super) fn write_arrow(rows: Batches, out: impl Write) -> Result<()> {
    let mut writer = FileWriter::try_new(BufWriter::new(out), &rows.schema())?;
    for batch in rows {
        writer.write(&batch?)?;
    }
    Ok(writer.finish()?)
}
