use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::reader::{ChunkReader, Length};

use crate::checked::{BLOCK_BYTES, Checked};
use crate::index::Index;
use crate::{Error, Result, RowId};

/// The Parquet file of a segment. No byte reaches the decoder before its checksum is verified.
#[derive(Debug)]
pub struct SegmentData {
    file: CheckedFile,
    schema: SchemaRef,
    metadata: ArrowReaderMetadata,
    with_statistics: OnceLock<Result<ArrowReaderMetadata>>,
}

/// What the values in each page of a column lie between. A bound is NULL where it is not known.
#[derive(Debug)]
pub struct PageBounds {
    /// The rows of each page.
    pub rows: Vec<Range<RowId>>,
    /// No value of the page is less.
    pub mins: ArrayRef,
    /// No value of the page is greater, NaN aside.
    pub maxes: ArrayRef,
}

impl SegmentData {
    /// Reads the footer and the places of the pages.
    pub fn open(path: Arc<Path>, bytes: Bytes, index: &Index, timezone: &str) -> Result<Self> {
        let file = CheckedFile(Arc::new(Checked::new(path, bytes, index.data_checksums()?)?));
        let schema = super::schema(index.columns().iter().map(|c| (c.id, c.name.as_str(), &c.ty)), timezone);
        let metadata = file.metadata(&schema, PageIndexPolicy::Skip)?;
        Ok(Self { file, schema, metadata, with_statistics: OnceLock::new() })
    }

    /// Checks every checksum of the file.
    pub fn verify(&self) -> Result<()> {
        self.file.0.get(0..self.file.0.len()).map(drop)
    }

    /// Decodes `ranges` of rows, which ascend, in batches of `batch_rows`.
    /// `columns` are places in the segment, and come back in the segment's order.
    pub fn decode(
        &self,
        columns: &[usize],
        ranges: &[Range<RowId>],
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let rows = self.metadata.metadata().file_metadata().num_rows() as usize;
        let ranges = ranges.iter().map(|range| range.start as usize..range.end as usize);
        let file = self.file.clone();
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows))
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(batch_rows)
            .build()
            .map_err(|error| file.blame(error))?;
        Ok(reader.map(move |batch| batch.map_err(|error| file.blame(error))))
    }

    /// The bounds of each page of a column that is not nested.
    pub fn page_bounds(&self, column: usize) -> Result<PageBounds> {
        let loaded = self.with_statistics.get_or_init(|| self.file.metadata(&self.schema, PageIndexPolicy::Optional));
        let loaded = loaded.as_ref().map_err(Clone::clone)?;
        let (metadata, leaves) = (loaded.metadata(), loaded.parquet_schema());
        let bounds = || {
            let leaf = (0..leaves.num_columns()).find(|&leaf| leaves.get_column_root_idx(leaf) == column)?;
            let converter =
                StatisticsConverter::from_column_index(leaf, self.schema.fields().get(column)?, leaves).ok()?;
            let pages = metadata.page_index()?.as_ref();
            let starts = pages.page_locations(0, leaf)?.iter().map(|page| page.first_row_index as RowId);
            let ends = starts.clone().skip(1).chain([metadata.file_metadata().num_rows() as RowId]);
            Some(PageBounds {
                rows: starts.zip(ends).map(|(start, end)| start..end).collect(),
                mins: converter.data_page_mins(pages, &[0]).ok()?,
                maxes: converter.data_page_maxes(pages, &[0]).ok()?,
            })
        };
        bounds().ok_or_else(|| self.file.0.damaged("it has no page index"))
    }
}

#[derive(Debug, Clone)]
struct CheckedFile(Arc<Checked>);

impl CheckedFile {
    fn metadata(&self, schema: &SchemaRef, statistics: PageIndexPolicy) -> Result<ArrowReaderMetadata> {
        let options = ArrowReaderOptions::new()
            .with_schema(schema.clone())
            .with_offset_index_policy(PageIndexPolicy::Required)
            .with_column_index_policy(statistics);
        ArrowReaderMetadata::load(self, options).map_err(|error| self.blame(error))
    }

    /// A checksum that fails is a plainer cause than the decoder's account of it.
    fn blame(&self, error: impl std::fmt::Display) -> Error {
        self.0.get(0..self.0.len()).err().unwrap_or_else(|| self.0.damaged(error))
    }
}

impl Length for CheckedFile {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl ChunkReader for CheckedFile {
    type T = CheckedReader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<CheckedReader> {
        Ok(CheckedReader { file: self.0.clone(), at: start as usize })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let range = start as usize..(start as usize).saturating_add(length);
        self.0.share(range).map_err(|error| ParquetError::External(Box::new(error)))
    }
}

struct CheckedReader {
    file: Arc<Checked>,
    at: usize,
}

impl Read for CheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(BLOCK_BYTES).min(self.file.len().saturating_sub(self.at));
        buffer[..len].copy_from_slice(self.file.get(self.at..self.at + len).map_err(std::io::Error::other)?);
        self.at += len;
        Ok(len)
    }
}
