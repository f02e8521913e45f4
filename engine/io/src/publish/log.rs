//! The transaction log of a Delta table that Lalian publishes to.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lalian::{Error, Result};
use parquet::file::reader::SerializedFileReader;
use parquet::record::{Field, Row};
use serde_json::Value;

const FOLDER: &str = "_delta_log";
/// The table property that says what was published, so that a later publish replaces only its own rows.
pub(super) const OWNER: &str = "lalian.published";

/// What the log adds up to.
#[derive(Default)]
pub(super) struct Log {
    folder: PathBuf,
    /// The number of its next version.
    pub(super) len: u64,
    pub(super) protocol: Value,
    pub(super) metadata: Value,
    /// The `add` of each live file, by its path.
    pub(super) files: BTreeMap<String, Value>,
}

pub(super) fn sync_folder(path: &Path) -> Result<()> {
    std::fs::File::open(path).and_then(|folder| folder.sync_all()).map_err(|cause| Error::io("sync", path, &cause))
}

fn version_of(name: &str) -> Option<u64> {
    name.split('.').next()?.parse().ok()
}

/// A row of a checkpoint, as the action would be in the log, which leaves out what is NULL.
fn row_to_json(row: &Row) -> Value {
    let fields = row.get_column_iter().map(|(name, field)| (name.clone(), field_to_json(field)));
    fields.filter(|(_, value)| !value.is_null()).collect()
}

fn field_to_json(field: &Field) -> Value {
    let entry = |(key, value): &(Field, Field)| Some((field_to_json(key).as_str()?.to_owned(), field_to_json(value)));
    match field {
        Field::Bool(value) => (*value).into(),
        Field::Int(value) => (*value).into(),
        Field::Long(value) => (*value).into(),
        Field::Str(value) => value.as_str().into(),
        Field::Group(row) => row_to_json(row),
        Field::ListInternal(list) => list.elements().iter().map(field_to_json).collect(),
        Field::MapInternal(map) => map.entries().iter().filter_map(entry).collect(),
        _ => Value::Null,
    }
}

impl Log {
    /// Reads the log of `dest`, or begins one if that is empty or absent. `source` is the value for [`OWNER`].
    pub(super) fn open(dest: &Path, source: &str) -> Result<Self> {
        let mut log = Self { folder: dest.join(FOLDER), ..Self::default() };
        let has_any = |folder: &Path| {
            let is_ours = |name: std::ffi::OsString| name.as_encoded_bytes().starts_with(b".lalian-");
            folder.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| !is_ours(entry.file_name())))
        };
        log.load_checkpoint()?;
        loop {
            let path = log.entry();
            match std::fs::read_to_string(&path) {
                Ok(text) => log.replay(&text).map_err(|cause| Error::invalid(cause).at(path.display()))?,
                Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => break,
                Err(cause) => return Err(Error::io("read", &path, &cause)),
            }
        }
        if log.names().iter().any(|name| name.ends_with(".json") && version_of(name) > Some(log.len)) {
            return Err(Error::invalid(format_args!(
                "{} is missing, though later versions are there",
                log.entry().display()
            )));
        }
        let stranger = match log.metadata["configuration"][OWNER].as_str() {
            Some(former) if former != source => Some(former),
            None if has_any(if log.folder.is_dir() { &log.folder } else { dest }) => {
                Some("something that was not published there")
            }
            _ => None,
        };
        if let Some(stranger) = stranger {
            return Err(Error::invalid(format_args!(
                "{} holds {stranger}: a Delta table of {source} needs a folder of its own",
                dest.display()
            )));
        }
        std::fs::create_dir_all(&log.folder).map_err(|cause| Error::io("create", &log.folder, &cause))?;
        Ok(log)
    }

    fn entry(&self) -> PathBuf {
        self.folder.join(format!("{:020}.json", self.len))
    }

    fn names(&self) -> Vec<String> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Starts from the last whole checkpoint, if another writer has made one. The versions before it may be gone.
    fn load_checkpoint(&mut self) -> Result<()> {
        let mut checkpoints = BTreeMap::<(u64, usize), Vec<String>>::new();
        for name in self.names() {
            let parts = match name.split('.').collect::<Vec<_>>()[..] {
                [_, "checkpoint", "parquet"] => Some(1),
                [_, "checkpoint", _, parts, "parquet"] => parts.parse().ok(),
                _ => None,
            };
            if let Some(key) = version_of(&name).zip(parts) {
                checkpoints.entry(key).or_default().push(name);
            }
        }
        let mut whole = checkpoints.into_iter().filter(|((_, parts), names)| names.len() == *parts);
        let Some(((version, _), names)) = whole.next_back() else { return Ok(()) };
        for path in names.into_iter().map(|name| self.folder.join(name)).collect::<Vec<_>>() {
            let file = std::fs::File::open(&path).map_err(|cause| Error::io("read", &path, &cause))?;
            let rows =
                SerializedFileReader::new(file).and_then(|reader| reader.into_iter().collect::<Result<Vec<_>, _>>());
            let rows = rows.map_err(|cause| Error::invalid(cause).at(path.display()))?;
            // Its removes are of files that it does not add.
            for action in rows.iter().map(row_to_json) {
                self.apply(&action);
            }
        }
        self.len = version + 1;
        Ok(())
    }

    fn apply(&mut self, action: &Value) {
        if let Some(path) = action["add"]["path"].as_str() {
            self.files.insert(path.to_owned(), action["add"].clone());
        }
        if let Some(protocol) = action.get("protocol").filter(|protocol| protocol.is_object()) {
            self.protocol = protocol.clone();
        }
        if let Some(metadata) = action.get("metaData").filter(|metadata| metadata.is_object()) {
            self.metadata = metadata.clone();
        }
    }

    fn replay(&mut self, text: &str) -> serde_json::Result<()> {
        let actions: Vec<Value> = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?;
        // A file whose vector changes is removed and added in one version, in either order.
        for path in actions.iter().filter_map(|action| action["remove"]["path"].as_str()) {
            drop(self.files.remove(path));
        }
        for action in actions.iter() {
            self.apply(action);
        }
        self.len += 1;
        Ok(())
    }

    /// Makes the next version, unless another writer has.
    pub(super) fn commit(&self, actions: &[Value]) -> Result<()> {
        let path = self.entry();
        let text = actions.iter().map(|action| format!("{action}\n")).collect::<String>();
        let write = || {
            let mut draft = tempfile::Builder::new()
                .prefix(".lalian-")
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(&self.folder)?;
            draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_data())?;
            draft.persist_noclobber(&path).map_err(|failure| failure.error)
        };
        write().map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => {
                Error::new(lalian::ErrorKind::Busy, format_args!("another writer made {} first", path.display()))
            }
            _ => Error::io("write", &path, &cause),
        })?;
        sync_folder(&self.folder)
    }
}
