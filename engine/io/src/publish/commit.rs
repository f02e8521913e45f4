//! Makes the next version of the Delta table, and erases the files that must not stay.

use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use lalian::{Error, Result};
use serde_json::{Value, json};

use super::files::{DataFile, Origin, write_whole};
use super::log::sync_folder;
use super::vectors::{self, VectorFile};
use super::{Destination, Publication};

/// Says which purge the folder was last cleared for. Delta passes over names that start with `_`.
const PURGE_MARK: &str = "_lalian_purge";
/// Format 1 named its files so, and linked them whatever they hid.
const UNCHECKED_PREFIX: &str = "part-";

impl Publication {
    fn count(&mut self, file: &DataFile) {
        self.rows += file.rows - file.hidden.len();
        match &file.origin {
            Origin::Present => {}
            Origin::Linked => self.linked_files += 1,
            Origin::Written(reason) => {
                self.written_files += 1;
                if !self.reasons.contains(reason) {
                    self.reasons.push(reason.clone());
                }
            }
        }
    }
}

impl Destination {
    pub(super) fn commit(&self, files: impl Iterator<Item = Result<DataFile>>, version: u64) -> Result<Publication> {
        let now_millis = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
        let mut done = Publication::default();
        let mut gone = self.log.files.clone();
        let mut vectors = VectorFile::new();
        let mut adds = Vec::new();
        let mut in_use = HashSet::from([vectors.name()]);
        for file in files {
            let file = file?;
            done.count(&file);
            in_use.insert(file.name.clone());
            let known = gone.get(&file.name);
            let hides_the_same =
                known.and_then(|add| vectors::hidden_by(add, &self.folder)).as_ref() == Some(&file.hidden);
            if hides_the_same && let Some(add) = gone.remove(&file.name) {
                // It is not removed even if it had to be written again, since one version cannot both remove and add it.
                if add["size"] == file.bytes {
                    in_use.extend(vectors::file_of(&add));
                    continue;
                }
                if !file.hidden.is_empty() {
                    gone.insert(file.name.clone(), add);
                }
            }
            adds.push(add_action(file, &mut vectors, now_millis));
        }
        let mut actions = self.table_actions(now_millis);
        actions.extend(gone.values().map(|add| remove_action(add, now_millis)));
        actions.append(&mut adds);

        done.is_new = !actions.is_empty();
        done.delta_version = if done.is_new { self.log.len } else { self.log.len - 1 };
        if !vectors.is_empty() {
            write_whole(&self.folder.join(vectors.name()), &vectors.bytes)?;
        }
        // The files must be durable before the log names them.
        sync_folder(&self.folder)?;
        if done.is_new {
            let about = json!({
                "timestamp": now_millis,
                "operation": "WRITE",
                "engineInfo": "Lalian",
                "userMetadata": format!("version {version}"),
            });
            actions.insert(0, json!({"commitInfo": about}));
            self.log.commit(&actions)?;
        }
        self.erase_old_files(&in_use)?;
        Ok(done)
    }

    /// After a purge, any file of an older version may hold the key, and so they all go.
    fn erase_old_files(&self, in_use: &HashSet<String>) -> Result<()> {
        let mark_path = self.folder.join(PURGE_MARK);
        let mark = format!("{:016x} {}\n", self.source.lineage, self.source.last_purge);
        let is_after_purge =
            self.source.last_purge > 0 && std::fs::read_to_string(&mark_path).ok().as_ref() != Some(&mark);
        for entry in self.folder.read_dir().map_err(|cause| Error::io("list", &self.folder, &cause))? {
            let path = entry.map_err(|cause| Error::io("list", &self.folder, &cause))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // Other writers use this prefix too, but with longer names.
            let is_unchecked = name.starts_with(UNCHECKED_PREFIX) && name.len() == "part-.parquet".len() + 32;
            let holds_rows = name.ends_with(".parquet") || name.starts_with(".lalian-");
            if !in_use.contains(&*name) && (is_unchecked || (is_after_purge && holds_rows)) {
                std::fs::remove_file(&path).map_err(|cause| Error::io("remove", &path, &cause))?;
            }
        }
        if !is_after_purge {
            return Ok(());
        }
        // The mark comes last, so that the next publish finishes the work of one that failed.
        sync_folder(&self.folder)?;
        write_whole(&mark_path, mark.as_bytes())
    }
}

fn add_action(file: DataFile, vectors: &mut VectorFile, now_millis: u64) -> Value {
    let mut add = json!({
        "path": file.name,
        "partitionValues": {},
        "size": file.bytes,
        "modificationTime": now_millis,
        "dataChange": true,
        "stats": json!({"numRecords": file.rows}).to_string(),
    });
    if !file.hidden.is_empty() {
        add["deletionVector"] = vectors.add(file.hidden);
    }
    json!({"add": add})
}

fn remove_action(add: &Value, now_millis: u64) -> Value {
    let mut remove =
        json!({"path": add["path"], "deletionTimestamp": now_millis, "dataChange": true, "size": add["size"]});
    // A file is known by its path and its vector. Without that the old one would stay, beside the new.
    if !add["deletionVector"].is_null() {
        remove["deletionVector"] = add["deletionVector"].clone();
    }
    json!({"remove": remove})
}
