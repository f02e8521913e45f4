//! Arrow batches that a program gives in place of files.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use lalian::{Batches, Error, Result};

#[derive(Debug)]
enum Rest {
    Unread(Option<Batches>),
    Kept(Vec<RecordBatch>),
}

#[derive(Debug, Clone)]
pub(crate) struct GivenRows {
    pub(crate) schema: SchemaRef,
    rest: Arc<Mutex<Rest>>,
}

impl GivenRows {
    pub(crate) fn new(rows: Batches) -> Self {
        Self { schema: rows.schema(), rest: Arc::new(Mutex::new(Rest::Unread(Some(rows)))) }
    }

    /// Holds the rows in memory, so that they can be read twice.
    pub(crate) fn keep(&self) -> Result<()> {
        let all = self.read()?.collect::<Result<_>>()?;
        *self.rest.lock().unwrap_or_else(PoisonError::into_inner) = Rest::Kept(all);
        Ok(())
    }

    pub(crate) fn read(&self) -> Result<Batches> {
        match &mut *self.rest.lock().unwrap_or_else(PoisonError::into_inner) {
            Rest::Unread(rows) => rows.take().ok_or_else(|| Error::invalid("these rows have been loaded once already")),
            Rest::Kept(all) => Ok(Batches::new(self.schema.clone(), all.clone().into_iter().map(Ok))),
        }
    }
}
