//! Publishes a snapshot as a Delta Lake table.
//!
//! Segments are Parquet already, so they are linked, and the rows that the snapshot does not see in each become its
//! deletion vector. A file is named by a hash of what it holds, which is how a later publish knows that it is there.
//!
//! Column mapping and type widening would spare the rewrite after a change of columns, but Polars reads neither.

mod log;
mod schema;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use lalian::internal::{SeenSegment, parallel_map, seen_segments, table_id};
use lalian::{Batches, Error, HistoryOptions, Options, Result, Rows, Snapshot};
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::{Value, json};
use twox_hash::XxHash3_128;
use uuid::Uuid;

use self::log::{Log, OURS, sync_folder};
use self::schema::DeltaSchema;
use crate::output::Draft;
use crate::{Format, Output};

const VECTOR_MAGIC: u32 = 1_681_511_377;
/// The tag of an `add` that holds a hash of its vector.
const VECTOR_TAG: &str = "lalian.vector";
const HISTORY_BATCHES_PER_FILE: usize = 4;

/// What a publish did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Publication {
    /// The Delta table's version now.
    pub delta_version: u64,
    /// Whether this made that version. If nothing had changed, it made none.
    pub is_new: bool,
    /// The rows that a reader sees.
    pub rows: u64,
    /// The files that were linked, or copied from another filesystem.
    pub linked_files: u64,
    /// The files that were written anew.
    pub written_files: u64,
    /// Why they were.
    pub reasons: Vec<String>,
}

struct DataFile {
    name: String,
    bytes: u64,
    rows: u64,
    hidden: RoaringBitmap,
    origin: Origin,
}

enum Origin {
    Present,
    Linked,
    Written(String),
}

struct Destination {
    folder: PathBuf,
    schema: DeltaSchema,
    log: Log,
    source: String,
}

fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = Draft::create(path)?;
    draft.file().write_all(bytes).map_err(|cause| Error::io("write", path, &cause))?;
    draft.finish()
}

impl Destination {
    fn open(folder: &Path, what: &str, snapshot: &Snapshot, columns: &arrow_schema::Schema) -> Result<Arc<Self>> {
        let (schema, source) = (DeltaSchema::new(columns)?, format!("the {what} of table {:016x}", table_id(snapshot)));
        Ok(Arc::new(Self { schema, log: Log::open(folder, &source)?, folder: folder.to_owned(), source }))
    }

    /// The file whose contents `hash` names. `make` is called unless the table has it, and returns its size.
    fn file(
        &self,
        hash: u128,
        rows: u64,
        origin: Origin,
        make: impl FnOnce(&Path) -> Result<usize>,
    ) -> Result<DataFile> {
        let name = format!("part-{hash:032x}.parquet");
        let (bytes, origin) = match self.log.files.get(&name).and_then(|add| add["size"].as_u64()) {
            Some(bytes) => (bytes, Origin::Present),
            None => (make(&self.folder.join(&name))? as u64, origin),
        };
        Ok(DataFile { name, bytes, rows, hidden: RoaringBitmap::new(), origin })
    }

    fn encode(&self, rows: Batches) -> Result<Vec<u8>> {
        let (schema, mut bytes) = (self.schema.arrow.clone(), Vec::new());
        let typed = Batches::new(schema.clone(), rows.map(move |batch| Rows::new(batch?).convert(&schema)));
        Output::new(Format::Parquet).write(typed, &mut bytes, "memory").map(|_| bytes)
    }

    fn file_of_rows(&self, rows: Batches, count: u64, reason: &str) -> Result<DataFile> {
        let bytes = self.encode(rows)?;
        self.file(XxHash3_128::oneshot(&bytes), count, Origin::Written(reason.into()), |path| {
            write_whole(path, &bytes).map(|()| bytes.len())
        })
    }

    fn file_of_segment(&self, segment: SeenSegment) -> Result<DataFile> {
        let (rows, altered) =
            (segment.row_count().into(), "Delta cannot read a segment from before a column was renamed or widened");
        let file = match (segment.file()?, &self.schema.retyped) {
            (None, _) => self.file_of_rows(segment.rows()?, rows, "the rows of small commits are only in the log")?,
            (Some((source, hash)), None) if segment.has_todays_columns()? => {
                self.file(hash, rows, Origin::Linked, |path| {
                    // A compaction may have removed the segment by now, but the snapshot still has its bytes.
                    let bytes = segment.bytes()?;
                    std::fs::hard_link(source, path).or_else(|_| write_whole(path, &bytes)).map(|()| bytes.len())
                })?
            }
            (Some((_, hash)), retyped) => {
                let hash = XxHash3_128::oneshot(format!("{hash} {}", segment.columns_id()).as_bytes());
                self.file(hash, rows, Origin::Written(retyped.as_deref().unwrap_or(altered).into()), |path| {
                    let bytes = self.encode(segment.rows()?)?;
                    write_whole(path, &bytes).map(|()| bytes.len())
                })?
            }
        };
        Ok(DataFile { hidden: segment.hidden, ..file })
    }

    /// The `protocol` and `metaData` actions, where they change.
    fn table_actions(&self, now_millis: u64) -> Vec<Value> {
        let (mut actions, mut protocol, mut metadata) =
            (Vec::new(), self.log.protocol.clone(), self.log.metadata.clone());
        if self.log.len == 0 {
            protocol =
                json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [], "writerFeatures": []});
            metadata = json!({
                "id": Uuid::new_v4().to_string(),
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": [],
                "createdTime": now_millis,
                // A publish reads the log from its start.
                "configuration": {"delta.enableDeletionVectors": "true", "delta.enableExpiredLogCleanup": "false", OURS: self.source},
            });
        }
        for list in ["readerFeatures", "writerFeatures"] {
            if let Some(known) = protocol.get_mut(list).and_then(Value::as_array_mut) {
                let new: Vec<Value> =
                    self.schema.features().into_iter().map(Value::from).filter(|own| !known.contains(own)).collect();
                known.extend(new);
            }
        }
        metadata["schemaString"] = self.schema.json.as_str().into();
        actions.extend((protocol != self.log.protocol).then(|| json!({"protocol": protocol})));
        actions.extend((metadata != self.log.metadata).then(|| json!({"metaData": metadata})));
        actions
    }

    fn commit(&self, files: impl Iterator<Item = Result<DataFile>>, version: u64) -> Result<Publication> {
        let now_millis = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
        let (mut actions, mut gone, mut done) =
            (self.table_actions(now_millis), self.log.files.clone(), Publication::default());
        let (vector_id, mut vectors, mut adds) = (Uuid::new_v4(), vec![1], Vec::new());
        for file in files {
            let DataFile { name, bytes, rows, hidden, origin } = file?;
            done.rows += rows - hidden.len();
            match origin {
                Origin::Present => {}
                Origin::Linked => done.linked_files += 1,
                Origin::Written(reason) => {
                    done.written_files += 1;
                    done.reasons.extend((!done.reasons.contains(&reason)).then_some(reason));
                }
            }
            let (cardinality, vector) = (hidden.len(), encode_vector(hidden));
            let tag = format!("{:032x}", XxHash3_128::oneshot(&vector));
            if gone.get(&name).is_some_and(|add| add["tags"][VECTOR_TAG] == tag) {
                gone.remove(&name);
                continue;
            }
            let mut add = json!({
                "path": name,
                "partitionValues": {},
                "size": bytes,
                "modificationTime": now_millis,
                "dataChange": true,
                // The rows in the file, whether or not they are deleted.
                "stats": json!({"numRecords": rows}).to_string(),
                "tags": {VECTOR_TAG: tag},
            });
            if cardinality > 0 {
                add["deletionVector"] = json!({
                    "storageType": "u",
                    "pathOrInlineDv": z85::encode(vector_id.as_bytes()),
                    "offset": vectors.len(),
                    "sizeInBytes": vector.len(),
                    "cardinality": cardinality,
                });
                vectors.extend(
                    [&(vector.len() as u32).to_be_bytes()[..], &vector, &crc32fast::hash(&vector).to_be_bytes()]
                        .concat(),
                );
            }
            adds.push(json!({"add": add}));
        }
        for (name, add) in gone {
            let mut remove =
                json!({"path": name, "deletionTimestamp": now_millis, "dataChange": true, "size": add["size"]});
            // A file is known by its path and its vector. Without that the old one would stay, beside the new.
            add.get("deletionVector").into_iter().for_each(|vector| remove["deletionVector"] = vector.clone());
            actions.push(json!({"remove": remove}));
        }
        actions.append(&mut adds);
        if actions.is_empty() {
            return Ok(Publication { delta_version: self.log.len - 1, ..done });
        }
        if vectors.len() > 1 {
            write_whole(&self.folder.join(format!("deletion_vector_{vector_id}.bin")), &vectors)?;
        }
        sync_folder(&self.folder)?;
        let about = json!({"timestamp": now_millis, "operation": "WRITE", "engineInfo": "Lalian", "userMetadata": format!("version {version}")});
        actions.insert(0, json!({"commitInfo": about}));
        self.log.commit(&actions).map(|()| Publication { delta_version: self.log.len, is_new: true, ..done })
    }
}

/// Delta's form is the portable one for 64-bit bitmaps.
fn encode_vector(mut hidden: RoaringBitmap) -> Vec<u8> {
    hidden.optimize();
    let mut bytes = VECTOR_MAGIC.to_le_bytes().to_vec();
    // Writing to memory cannot fail.
    let _ = RoaringTreemap::from_bitmaps([(0, hidden)]).serialize_into(&mut bytes);
    bytes
}

/// Makes the Delta Lake table in the directory `dest` equal to `snapshot`, in one version that holds what changed.
///
/// `dest` must be empty, absent, or one that this table's rows were published to before.
/// Its files are hard links where they can be.
pub fn publish(snapshot: &Snapshot, dest: impl AsRef<Path>) -> Result<Publication> {
    let (segments, table) =
        (seen_segments(snapshot)?, Destination::open(dest.as_ref(), "rows", snapshot, &snapshot.schema().arrow())?);
    let (own, threads) = (table.clone(), Options::new().reader_budget().0);
    table.commit(
        parallel_map(segments.into_iter().map(Ok), threads, move |segment| own.file_of_segment(segment)),
        snapshot.version(),
    )
}

/// Like [`publish`], but for the zipper table. Its intervals are in no segment, so its files are written anew.
pub fn publish_history(snapshot: &Snapshot, options: &HistoryOptions, dest: impl AsRef<Path>) -> Result<Publication> {
    let mut history = snapshot.history(options)?;
    let (schema, threads) = (history.schema(), Options::new().reader_budget().0);
    let table = Destination::open(dest.as_ref(), "history", snapshot, &schema)?;
    let groups = std::iter::from_fn(move || {
        let group = history.by_ref().take(HISTORY_BATCHES_PER_FILE).collect::<Result<Vec<_>>>();
        Some(group).filter(|group| !group.as_ref().is_ok_and(Vec::is_empty))
    });
    let own = table.clone();
    let files = parallel_map(groups, threads, move |group: Vec<arrow_array::RecordBatch>| {
        let count = group.iter().map(|batch| batch.num_rows() as u64).sum();
        own.file_of_rows(
            Batches::new(schema.clone(), group.into_iter().map(Ok)),
            count,
            "the intervals of history are in no segment",
        )
    });
    table.commit(files, snapshot.version())
}
