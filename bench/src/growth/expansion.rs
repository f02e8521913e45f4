//! Files of a megabyte or so that stand for gigabytes. Each must give the right table or a refusal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use lalian::limits::MAX_LINE_BYTES;
use lalian::{ErrorKind, Table, TableSpec};
use lalian_io::Load;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{Case, options};
use crate::Result;
use crate::measure::ensure;

const INPUT: &str = "input";
const MEBIBYTE: usize = 1 << 20;

pub(super) const ALL: [Case; 4] = [
    Case {
        name: "Commas in a gzipped row, refused",
        sizes: &[200_000_000],
        largest_value_bytes: 0,
        prepare: |folder, count| write_commas(folder, "id,v\n1,a\n", count),
        work: is_refused,
    },
    Case {
        name: "Commas in a gzipped header, refused",
        sizes: &[4 * MAX_LINE_BYTES],
        largest_value_bytes: 0,
        prepare: |folder, count| write_commas(folder, "id", count),
        work: is_refused,
    },
    Case {
        name: "Bytes in a workbook's cell, refused",
        sizes: &[1 << 30],
        largest_value_bytes: 0,
        prepare: write_workbook,
        work: is_refused,
    },
    Case {
        name: "Rows of one 1 MiB value in Parquet",
        sizes: &[200, 2000],
        largest_value_bytes: MEBIBYTE,
        prepare: write_dictionary,
        work: |folder, count| ensure(load(folder)?.snapshot()?.count()? == count as u64, "a load lost rows"),
    },
];

fn load(folder: &Path) -> lalian::Result<Table> {
    let load = Load::upsert([folder.join(INPUT)]).spec(TableSpec::new().key(["id"])).options(options());
    load.run(folder.join("t"), |_, _| Ok(()))
}

fn is_refused(folder: &Path, _: usize) -> Result<()> {
    let names_a_limit =
        |error: lalian::Error| error.kind() == ErrorKind::Invalid && error.to_string().contains("limit");
    ensure(load(folder).is_err_and(names_a_limit), "an input over a limit was not refused")
}

fn write_commas(folder: &Path, start: &str, count: usize) -> Result<()> {
    let mut file = flate2::write::GzEncoder::new(File::create(folder.join(INPUT))?, flate2::Compression::default());
    io::copy(&mut start.as_bytes().chain(io::repeat(b',').take(count as u64)), &mut file)?;
    Ok(file.finish().map(drop)?)
}

fn write_workbook(folder: &Path, bytes: usize) -> Result<()> {
    let mut archive = zip::ZipWriter::new(File::create(folder.join(INPUT))?);
    archive.start_file("xl/sharedStrings.xml", zip::write::SimpleFileOptions::default())?;
    archive.write_all(b"<sst><si><t>")?;
    io::copy(&mut io::repeat(b'a').take(bytes as u64), &mut archive)?;
    Ok(archive.finish().map(drop)?)
}

fn write_dictionary(folder: &Path, count: usize) -> Result<()> {
    let value = Arc::new(StringArray::from(vec!["x".repeat(MEBIBYTE)]));
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int32Array::from_iter_values(0..count as i32)) as ArrayRef),
        ("v", Arc::new(DictionaryArray::new(Int32Array::from(vec![0; count]), value))),
    ])?;
    let properties = WriterProperties::builder()
        .set_dictionary_page_size_limit(4 * MEBIBYTE)
        .set_statistics_enabled(EnabledStatistics::None);
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(File::create(folder.join(INPUT))?, batch.schema(), options)?;
    writer.write(&batch)?;
    Ok(writer.close().map(drop)?)
}
