//! Parquet and Arrow files, which bring their own types.

use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use lalian::internal::{cut_batch, flatten, guarded, parallel_map, quoted};
use lalian::{Error, ErrorKind, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type};

use super::file::Source;
use super::{Effort, Stream, stream_or_error};
use crate::Format;

const MOST_BATCH_ROWS: usize = 64 << 10;
/// A row group is decoded whole, beside others, if it is no larger than this many tasks. Otherwise it is streamed.
const TASKS_IN_A_WHOLE_GROUP: usize = 4;
/// The footer counts encoded bytes, and a dictionary can stand for far more.
const LEAST_CELL_BYTES: usize = 10;
const MOST_COPIED_CHUNK_BYTES: i64 = 16 << 20;

/// Runs a step of a decoder. Those have panicked on damaged files, so that too becomes an error that names the file.
pub(super) fn decoding<T, E: std::fmt::Display>(source: &Source, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let kind = match source.format {
        Format::Parquet => "Parquet",
        Format::Arrow => "Arrow",
        _ => "a workbook",
    };
    let outcome = guarded(|| step().map_err(Error::invalid));
    outcome.map_err(|error| {
        let cause = if error.kind() == ErrorKind::Internal {
            "its contents contradict themselves".into()
        } else {
            error.to_string()
        };
        Error::invalid(format_args!(
            "{} cannot be read as {kind}, and may be damaged or cut short: {cause}",
            source.name
        ))
    })
}

fn parquet_metadata(source: &Source) -> Result<ArrowReaderMetadata> {
    let file = source.file()?;
    let plain = decoding(source, || ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
    let metadata = with_views(source, plain)?;
    if int96_columns(&metadata).is_empty() {
        return Ok(metadata);
    }
    with_int96_as(source, &metadata, TimeUnit::Microsecond)
}

/// A dictionary can stand for far more than the file holds. Where the footer does not say how much, its strings are
/// read as views, which share their bytes until the batch has been cut to size.
fn with_views(source: &Source, metadata: ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
    let mut may_expand = vec![false; metadata.schema().fields().len()];
    for (leaf, chunk) in metadata.metadata().row_groups().iter().flat_map(|group| group.columns().iter().enumerate()) {
        let has_dictionary =
            chunk.encodings().any(|used| matches!(used, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY));
        // The longest value is no longer than the chunk, and an even share of the total says nothing of runs of it.
        let most_bytes = chunk.uncompressed_size().saturating_mul(chunk.num_values());
        let bytes = chunk.unencoded_byte_array_data_bytes().unwrap_or(most_bytes);
        if chunk.column_type() == Type::BYTE_ARRAY && has_dictionary && bytes > MOST_COPIED_CHUNK_BYTES {
            may_expand[metadata.parquet_schema().get_column_root_idx(leaf)] = true;
        }
    }
    if !may_expand.contains(&true) {
        return Ok(metadata);
    }
    let fields = metadata.schema().fields().iter().zip(may_expand);
    let fields: Vec<_> =
        fields.map(|(field, may_expand)| if may_expand { as_views(field) } else { field.clone() }).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    decoding(source, || ArrowReaderMetadata::try_new(metadata.metadata().clone(), options))
}

fn as_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::List(item) => DataType::List(as_views(item)),
        DataType::LargeList(item) => DataType::LargeList(as_views(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The timestamps of Hive and Spark. By default they are read as nanoseconds, in which `9999-12-31` wraps around.
fn int96_columns(metadata: &ArrowReaderMetadata) -> Vec<usize> {
    let columns = metadata.parquet_schema().root_schema().get_fields().iter().enumerate();
    columns
        .filter(|(_, column)| column.is_primitive() && column.get_physical_type() == Type::INT96)
        .map(|(index, _)| index)
        .collect()
}

fn with_int96_as(source: &Source, metadata: &ArrowReaderMetadata, unit: TimeUnit) -> Result<ArrowReaderMetadata> {
    let int96 = int96_columns(metadata);
    let fields = metadata.schema().fields().iter().enumerate().map(|(index, field)| match field.data_type() {
        DataType::Timestamp(_, zone) if int96.contains(&index) => {
            field.as_ref().clone().with_data_type(DataType::Timestamp(unit, zone.clone()))
        }
        _ => field.as_ref().clone(),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    decoding(source, || ArrowReaderMetadata::try_new(metadata.metadata().clone(), options))
}

/// Refuses digits that reading as microseconds would drop, by reading those columns as nanoseconds too.
fn check_int96(source: &Source, metadata: &ArrowReaderMetadata, group: usize) -> Result<()> {
    for column in int96_columns(metadata) {
        let read = |unit| {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                source.file()?,
                with_int96_as(source, metadata, unit)?,
            );
            let reader = reader
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [column]));
            Ok::<_, Error>(stream(source, decoding(source, || reader.build())?))
        };
        for (micros, nanos) in read(TimeUnit::Microsecond)?.zip(read(TimeUnit::Nanosecond)?) {
            let micros = micros?.column(0).clone();
            let nanos = nanos?.column(0).clone();
            let mut pairs = micros
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .zip(nanos.as_primitive::<TimestampNanosecondType>());
            if pairs.any(|(micros, nanos)| micros.map(|micros| micros.wrapping_mul(1000)) != nanos) {
                let name = quoted(metadata.schema().field(column).name());
                return Err(Error::new(
                    ErrorKind::Misfit,
                    format_args!("{}: column {name} has times finer than a microsecond", source.name),
                ));
            }
        }
    }
    Ok(())
}

fn arrow_reader(source: &Source) -> Result<Box<dyn RecordBatchReader + Send>> {
    let mut file = source.file()?;
    let mut magic = Vec::new();
    (&file).take(6).read_to_end(&mut magic).and_then(|_| file.rewind()).map_err(|cause| source.failed(&cause))?;
    // A stream that was cut between two batches reads as a whole one, but for its end marker.
    let mut end = [0; 8];
    let _ = file.metadata().and_then(|about| file.read_exact_at(&mut end, about.len().saturating_sub(8)));
    if magic != b"ARROW1" && end != *b"\xFF\xFF\xFF\xFF\0\0\0\0" {
        return decoding(source, || Err("the stream has no end marker"));
    }
    decoding(source, || {
        if magic == b"ARROW1" {
            FileReader::try_new(BufReader::new(file), None)
                .map(|reader| Box::new(reader) as Box<dyn RecordBatchReader + Send>)
        } else {
            StreamReader::try_new(BufReader::new(file), None).map(|reader| Box::new(reader) as _)
        }
    })
}

pub(super) fn schema(source: &Source) -> Result<SchemaRef> {
    Ok(match &source.given {
        Some(given) => given.schema.clone(),
        None if source.format == Format::Parquet => parquet_metadata(source)?.schema().clone(),
        None => arrow_reader(source)?.schema(),
    })
}

/// How many rows the file has, if it says.
pub(super) fn row_count(source: &Source) -> Option<u64> {
    let metadata = (source.format == Format::Parquet).then(|| parquet_metadata(source).ok())??;
    metadata.metadata().file_metadata().num_rows().try_into().ok()
}

fn stream(source: &Source, mut reader: impl RecordBatchReader + Send + 'static) -> Stream<RecordBatch> {
    let source = source.clone();
    Box::new(std::iter::from_fn(move || decoding(&source, || reader.next().transpose()).transpose()))
}

/// There is always a batch, so that a file of no rows still shows its columns.
pub(super) fn batches(source: &Source, effort: Effort) -> Result<Stream<RecordBatch>> {
    let most_bytes = TASKS_IN_A_WHOLE_GROUP * effort.task_bytes;
    let cut = move |batch: RecordBatch| {
        cut_batch(&batch, usize::MAX, most_bytes).into_iter().map(move |rows| batch.slice(rows.start, rows.len()))
    };
    Ok(Box::new(flatten(decoded_batches(source, effort)?.map(move |batch| batch.map(cut)))))
}

fn decoded_batches(source: &Source, effort: Effort) -> Result<Stream<RecordBatch>> {
    let empty = |schema: SchemaRef| [Ok(RecordBatch::new_empty(schema))].into_iter();
    if let Some(given) = &source.given {
        return Ok(Box::new(empty(given.schema.clone()).chain(given.read()?)));
    }
    if source.format == Format::Arrow {
        let reader = arrow_reader(source)?;
        return Ok(Box::new(empty(reader.schema()).chain(stream(source, reader))));
    }
    let metadata = parquet_metadata(source)?;
    let groups = metadata.metadata().row_groups();
    let sizes = groups.iter().map(|group| {
        let rows = group.num_rows().max(1) as usize;
        (
            rows,
            (group.total_byte_size().max(1) as usize).max(rows.saturating_mul(group.num_columns() * LEAST_CELL_BYTES)),
        )
    });
    let row_bytes = sizes.clone().map(|(rows, bytes)| bytes.div_ceil(rows)).max().unwrap_or(1);
    let are_small = sizes.clone().all(|(_, bytes)| bytes <= TASKS_IN_A_WHOLE_GROUP * effort.task_bytes);
    let count = groups.len();
    let schema = metadata.schema().clone();
    let source = source.clone();
    if groups.iter().all(|group| group.num_rows() == 0) {
        return Ok(Box::new(empty(schema)));
    }
    let read_group = move |group: usize| {
        check_int96(&source, &metadata, group)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source.file()?, metadata.clone());
        let builder = builder
            .with_row_groups(vec![group])
            .with_batch_size((effort.task_bytes / row_bytes).clamp(1, MOST_BATCH_ROWS));
        Ok(stream(&source, decoding(&source, || builder.build())?))
    };
    if !are_small {
        return Ok(Box::new((0..count).flat_map(move |group| stream_or_error(read_group(group)))));
    }
    let whole_groups =
        parallel_map((0..count).map(Ok), effort.threads, move |group| read_group(group)?.collect::<Result<Vec<_>>>());
    Ok(Box::new(flatten(whole_groups)))
}
