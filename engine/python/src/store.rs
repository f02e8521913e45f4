//! The key-value store.

use std::ops::Bound::{self as Edge, Excluded, Included, Unbounded};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use lalian::store::{self, Batch};
use lalian::{Error, ErrorKind, TableSpec};
use lalian_io::request::CommitSettings;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes as Bytes;

use crate::errors::{call, to_python};
use crate::keywords::{AnyValue, Keywords};

const ENTRIES_AT_ONCE: usize = 1024;

type Entry = (Vec<u8>, Vec<u8>);
/// The value, when it began and ended, whether by a delete, and its commit's version and text.
type Revision = (Vec<u8>, SystemTime, Option<SystemTime>, bool, u64, Vec<(String, String)>);
/// A version, and each key that it changed, with its value before and after.
type Changes = (u64, bool, Vec<(Vec<u8>, Option<Vec<u8>>, Option<Vec<u8>>)>);

fn bounds(start: Option<Bytes>, end: Option<Bytes>) -> (Edge<Bytes>, Edge<Bytes>) {
    (start.map_or(Unbounded, Included), end.map_or(Unbounded, Excluded))
}

#[pyclass(frozen)]
pub(crate) struct Store(lalian::Store);

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python, path: PathBuf, is_text: bool, keywords: Keywords) -> PyResult<Self> {
        let options = keywords.apply(keywords.options()?, "durable", lalian::Options::durable)?;
        let options = keywords.apply(options, "read_only", lalian::Options::read_only)?;
        keywords.finish()?;
        let spec = if is_text { TableSpec::text_store() } else { TableSpec::store() };
        call(py, || match options.open_store(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                options.open_or_create(path, &spec)?.try_into().map(Self)
            }
            opened => opened.map(Self),
        })
    }

    fn holds_text(&self, py: Python) -> PyResult<bool> {
        call(py, || Ok(self.0.table().schema()?.columns().all(|(_, ty)| *ty == lalian::ColumnType::String)))
    }

    fn get(&self, py: Python, key: &[u8]) -> PyResult<Option<Vec<u8>>> {
        call(py, || self.0.get(key))
    }

    fn snapshot(&self, py: Python, version: Option<u64>, as_of: Option<AnyValue>) -> PyResult<StoreSnapshot> {
        call(py, || {
            let now = self.0.snapshot()?;
            let then = version.map_or(Ok(now.clone()), |version| now.at_version(version))?;
            as_of.map_or(Ok(then.clone()), |time| then.as_of(time)).map(StoreSnapshot)
        })
    }

    fn write(&self, py: Python, writes: Vec<(Bytes, Option<Bytes>)>, keywords: Keywords) -> PyResult<u64> {
        let mut batch = Batch::new();
        let options = keywords.settings::<CommitSettings>()?.options();
        for (key, value) in writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            };
        }
        keywords.finish().and_then(|()| call(py, || Ok(self.0.write(&batch, &options)?.version())))
    }

    fn compare_and_swap(&self, py: Python, key: &[u8], expected: Option<&[u8]>, new: Option<&[u8]>) -> PyResult<bool> {
        call(py, || Ok(self.0.compare_and_swap(key, expected, new)?.is_ok()))
    }

    fn transaction(&self, py: Python) -> PyResult<Transaction> {
        call(py, || Ok(Transaction(Mutex::new(Some(self.0.transaction()?)))))
    }

    /// The commits after `version`, as soon as there is one, or none after `milliseconds`.
    fn changes(&self, py: Python, version: u64, milliseconds: u64) -> PyResult<Vec<Changes>> {
        call(py, || {
            let mut watch = self.0.watch(version)?;
            let mut found = Vec::new();
            while found.len() < ENTRIES_AT_ONCE {
                let next =
                    match watch.next_within(Duration::from_millis(if found.is_empty() { milliseconds } else { 0 })) {
                        Err(error) if error.kind() == lalian::ErrorKind::Closed => None,
                        next => next?,
                    };
                let Some(next) = next else { break };
                found.push((
                    next.commit.version(),
                    next.purged,
                    next.changes.into_iter().map(|change| (change.key, change.before, change.after)).collect(),
                ));
            }
            Ok(found)
        })
    }

    fn purge(&self, py: Python, key: &[u8], block: bool) -> PyResult<u64> {
        call(py, || Ok(self.0.table().purge([key], &lalian::WriteOptions::new().block(block))?.version()))
    }

    fn persist(&self, py: Python) -> PyResult<()> {
        call(py, || self.0.persist())
    }

    fn close(&self, py: Python) -> PyResult<()> {
        call(py, || self.0.clone().close())
    }
}

#[pyclass(frozen)]
pub(crate) struct StoreSnapshot(store::StoreSnapshot);

#[pymethods]
impl StoreSnapshot {
    #[getter]
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn get(&self, py: Python, key: &[u8]) -> PyResult<Option<Vec<u8>>> {
        call(py, || self.0.get(key))
    }

    fn range(&self, start: Option<Bytes>, end: Option<Bytes>, is_reversed: bool) -> Entries {
        Entries(Mutex::new(self.0.range::<Bytes>(bounds(start, end))), is_reversed)
    }

    fn prefix(&self, prefix: &[u8], is_reversed: bool) -> Entries {
        Entries(Mutex::new(self.0.prefix(prefix)), is_reversed)
    }

    fn history(&self, py: Python, key: &[u8]) -> PyResult<Vec<Revision>> {
        let revision = |stored: store::Revision| {
            (
                stored.value,
                stored.valid_from,
                stored.valid_to,
                stored.deleted,
                stored.commit.version(),
                stored.commit.meta().to_vec(),
            )
        };
        call(py, || Ok(self.0.history(key)?.into_iter().map(revision).collect()))
    }
}

#[pyclass(frozen)]
pub(crate) struct Entries(Mutex<store::Entries>, bool);

#[pymethods]
impl Entries {
    /// None are left once this is empty.
    fn take_some(&self, py: Python) -> PyResult<Vec<Entry>> {
        call(py, || {
            let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            std::iter::from_fn(|| if self.1 { entries.next_back() } else { entries.next() })
                .take(ENTRIES_AT_ONCE)
                .collect()
        })
    }
}

#[pyclass(frozen)]
pub(crate) struct Transaction(Mutex<Option<store::Transaction>>);

impl Transaction {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut store::Transaction) -> lalian::Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || work(self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().ok_or_else(is_over)?))
    }
}

fn is_over() -> Error {
    Error::invalid("the transaction is over")
}

#[pymethods]
impl Transaction {
    fn get(&self, py: Python, key: &[u8]) -> PyResult<Option<Vec<u8>>> {
        self.with(py, |transaction| transaction.get(key))
    }

    fn range(&self, py: Python, start: Option<Bytes>, end: Option<Bytes>) -> PyResult<Vec<Entry>> {
        self.with(py, |transaction| transaction.range::<Bytes>(bounds(start, end)))
    }

    fn write(&self, py: Python, key: &[u8], value: Option<&[u8]>) -> PyResult<()> {
        self.with(py, |transaction| {
            match value {
                Some(value) => transaction.put(key, value),
                None => transaction.delete(key),
            }
            Ok(())
        })
    }

    fn commit(&self, py: Python) -> PyResult<u64> {
        let transaction = py.detach(|| self.0.lock().unwrap_or_else(PoisonError::into_inner).take());
        let transaction = transaction.ok_or_else(|| to_python(py, &is_over()))?;
        call(py, || Ok(transaction.commit()?.version()))
    }
}
