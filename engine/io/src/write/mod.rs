//! Rows out to a file or a terminal.

mod columnar;
mod lines;
mod table;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use lalian::{Batches, Error, Result};

pub use self::table::escape_controls;
use crate::Format;

/// The metadata by which Arrow marks a text column as holding JSON.
pub(crate) const JSON_TEXT: (&str, &str) = ("ARROW:extension:name", "arrow.json");

/// How to write rows.
#[derive(Debug, Clone)]
#[must_use]
pub struct Output {
    format: Format,
    null: String,
    header: bool,
}

impl Output {
    /// Writes `format`.
    pub fn new(format: Format) -> Self {
        Self { format, null: String::new(), header: true }
    }

    /// The text for NULL in CSV, TSV and a table. By default it is nothing.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.null = text.into();
        self
    }

    /// Whether text output starts with the names of the columns, as it does by default.
    pub fn header(mut self, header: bool) -> Self {
        self.header = header;
        self
    }

    /// Writes all of `rows` to `out`, which messages call `name`. Returns `false` if its reader went away first.
    pub fn write(&self, rows: Batches, out: impl Write + Send, name: &str) -> Result<bool> {
        let mut out = Watched { out, failure: None };
        let outcome = match self.format {
            Format::Table => table::write(rows, self, &mut out),
            Format::Csv => lines::write_delimited(rows, b',', self, &mut out),
            Format::Tsv => lines::write_delimited(rows, b'\t', self, &mut out),
            Format::JsonLines => lines::write_json(rows, &mut out),
            Format::Parquet => columnar::write_parquet(rows, &mut out),
            Format::Arrow => columnar::write_arrow(rows, &mut out),
            Format::Debezium | Format::Canal | Format::Maxwell => {
                Err(Error::invalid("change events can be read, but not written"))
            }
        };
        let outcome = outcome.and_then(|()| out.flush().map_err(Error::invalid));
        match out.failure {
            Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            Some(cause) => Err(Error::io("write", Path::new(name), &cause)),
            None => outcome.map(|()| true),
        }
    }

    /// Writes a file, which appears whole or not at all.
    pub fn write_file(&self, rows: Batches, path: impl AsRef<Path>) -> Result<()> {
        let (path, name) = (path.as_ref(), path.as_ref().to_string_lossy());
        let failed = |cause: io::Error| Error::io("write", path, &cause);
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return self.write(rows, File::create(path).map_err(failed)?, &name).map(drop);
        }
        // A link is followed, as a plain write would.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = existing.map_or(PermissionsExt::from_mode(0o666), |existing| existing.permissions());
        let draft = tempfile::Builder::new().prefix(".lalian-").permissions(permissions).tempfile_in(folder);
        let draft = draft.map_err(|cause| failed(cause.kind().into()))?;
        self.write(rows, draft.as_file(), &name)?;
        draft.persist(target).map(drop).map_err(|error| failed(error.error))
    }
}

/// Keeps the first failure to write, which the encoders wrap past recognition.
struct Watched<W> {
    out: W,
    failure: Option<io::Error>,
}

impl<W> Watched<W> {
    fn note(&mut self, cause: io::Error) -> io::Error {
        let kind = cause.kind();
        if kind != io::ErrorKind::Interrupted {
            self.failure.get_or_insert(cause);
        }
        kind.into()
    }
}

impl<W: Write> Write for Watched<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|cause| self.note(cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|cause| self.note(cause))
    }
}

fn put(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes).map_err(Error::invalid)
}

fn printers(batch: &arrow_array::RecordBatch) -> Result<Vec<lalian::text::Printer<'_>>> {
    batch.columns().iter().map(|column| lalian::text::Printer::new(column)).collect()
}
