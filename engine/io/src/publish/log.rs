//! The transaction log of a Delta table that Lalian publishes to.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lalian::{Error, Result};
use serde_json::Value;

const FOLDER: &str = "_delta_log";
/// The table property that says what was published, so that a later publish replaces only its own rows.
pub(super) const OURS: &str = "lalian.published";

/// What the log adds up to.
#[derive(Default)]
pub(super) struct Log {
    folder: PathBuf,
    /// The versions that it has.
    pub(super) len: u64,
    pub(super) protocol: Value,
    pub(super) metadata: Value,
    /// The `add` of each live file, by its path.
    pub(super) files: BTreeMap<String, Value>,
}

pub(super) fn sync_folder(path: &Path) -> Result<()> {
    std::fs::File::open(path).and_then(|folder| folder.sync_all()).map_err(|cause| Error::io("sync", path, &cause))
}

impl Log {
    /// Reads the log of `dest`, or begins one if that is empty or absent. `source` is the value for [`OURS`].
    pub(super) fn open(dest: &Path, source: &str) -> Result<Self> {
        let mut log = Self { folder: dest.join(FOLDER), ..Self::default() };
        let has_any = |folder: &Path| {
            let is_ours = |name: std::ffi::OsString| name.as_encoded_bytes().starts_with(b".lalian-");
            folder.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| !is_ours(entry.file_name())))
        };
        loop {
            let path = log.entry();
            match std::fs::read_to_string(&path) {
                Ok(text) => log.replay(&text).map_err(|cause| Error::invalid(cause).at(path.display()))?,
                Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => break,
                Err(cause) => return Err(Error::io("read", &path, &cause)),
            }
        }
        let stranger = match log.metadata["configuration"][OURS].as_str() {
            None => has_any(if log.folder.is_dir() { &log.folder } else { dest })
                .then_some("something that was not published there"),
            Some(former) => (former != source).then_some(former),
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

    fn replay(&mut self, text: &str) -> serde_json::Result<()> {
        let actions: Vec<Value> = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?;
        // A file whose vector changes is removed and added in one version, in either order.
        actions
            .iter()
            .filter_map(|action| action["remove"]["path"].as_str())
            .for_each(|path| drop(self.files.remove(path)));
        for action in actions {
            self.files.extend(action["add"]["path"].as_str().map(|path| (path.to_owned(), action["add"].clone())));
            for (name, known) in [("protocol", &mut self.protocol), ("metaData", &mut self.metadata)] {
                action.get(name).into_iter().for_each(|newer| *known = newer.clone());
            }
        }
        self.len += 1;
        Ok(())
    }

    /// Makes the next version, unless another writer has.
    pub(super) fn commit(&self, actions: &[Value]) -> Result<()> {
        let (path, text) = (self.entry(), actions.iter().map(|action| format!("{action}\n")).collect::<String>());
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
