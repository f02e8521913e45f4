//! The file that holds the rows which a load set aside.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use lalian::{Batches, Error, Rejection, Result};

use crate::output::{Draft, JSON_TEXT};
use crate::{Format, Output};

const BATCH_ROWS: usize = 4096;

pub(crate) struct Rejects {
    path: PathBuf,
    output: Output,
    draft: Draft,
    /// The rows not written yet, and the length of the file after the last commit.
    state: Mutex<(Vec<Rejection>, u64)>,
}

impl Rejects {
    pub(crate) fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let format = Format::of_path(path).unwrap_or(Format::Csv);
        if !matches!(format, Format::Csv | Format::Tsv | Format::JsonLines) {
            return Err(Error::invalid(format_args!("{}: rejects are written as csv, tsv or jsonl", path.display())));
        }
        if path
            .canonicalize()
            .is_ok_and(|own| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == own)))
        {
            return Err(Error::invalid(format_args!("{} is an input, and cannot take the rejects", path.display())));
        }
        let (output, draft) = (Output::new(format), Draft::create(path)?);
        let rejects =
            Self { path: path.to_owned(), output: output.clone().header(false), draft, state: Mutex::default() };
        rejects.write(&output, &[]).map(|()| rejects)
    }

    fn write(&self, output: &Output, rows: &[Rejection]) -> Result<()> {
        let cells = |own: &Rejection| serde_json::Value::from_iter(own.cells.iter().cloned()).to_string();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(rows.iter().map(|own| own.source.as_deref()).collect::<StringArray>()),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|own| own.line as i64))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(|own| &own.reason))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(cells))),
        ];
        let (text, json) =
            (|name| Field::new(name, DataType::Utf8, true), HashMap::from([(JSON_TEXT.0.into(), JSON_TEXT.1.into())]));
        let fields = vec![
            text("file"),
            Field::new("line", DataType::Int64, false),
            text("reason"),
            text("row").with_metadata(json),
        ];
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        output.write(Batches::from(batch), self.draft.file(), &self.path.to_string_lossy()).map(drop)
    }

    pub(crate) fn add(&self, rejection: &Rejection) -> Result<()> {
        let pending = &mut self.state.lock().unwrap_or_else(PoisonError::into_inner).0;
        pending.push(rejection.clone());
        if pending.len() < BATCH_ROWS { Ok(()) } else { self.write(&self.output, &std::mem::take(pending)) }
    }

    /// Puts the file in place with the rows so far, whose load has committed. A rerun would skip that load.
    pub(crate) fn keep(&self) -> Result<()> {
        let (pending, kept_bytes) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.write(&self.output, &std::mem::take(pending))?;
        *kept_bytes = self.draft.file().metadata().map_err(|cause| Error::io("write", &self.path, &cause))?.len();
        self.draft.finish()
    }

    /// Takes back the rows of a load that was refused.
    pub(crate) fn drop_unkept(&self) -> Result<()> {
        self.draft.cut_to(self.state.lock().unwrap_or_else(PoisonError::into_inner).1)
    }
}
