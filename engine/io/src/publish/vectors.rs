//! Deletion vectors in Delta's form. Those of one publish share a file.

use std::os::unix::fs::FileExt;
use std::path::Path;

use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::{Value, json};
use uuid::Uuid;

const MAGIC: [u8; 4] = 1_681_511_377u32.to_le_bytes();
const FILE_VERSION: u8 = 1;
const LENGTH_BYTES: u64 = 4;

pub(super) struct VectorFile {
    id: Uuid,
    pub(super) bytes: Vec<u8>,
}

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

impl VectorFile {
    pub(super) fn new() -> Self {
        Self { id: Uuid::new_v4(), bytes: vec![FILE_VERSION] }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.len() == 1
    }

    pub(super) fn name(&self) -> String {
        file_name(self.id)
    }

    /// Returns the vector's description for an `add`.
    pub(super) fn add(&mut self, mut hidden: RoaringBitmap) -> Value {
        let cardinality = hidden.len();
        hidden.optimize();
        let mut vector = MAGIC.to_vec();
        // Writing to memory cannot fail.
        let _ = RoaringTreemap::from_bitmaps([(0, hidden)]).serialize_into(&mut vector);
        let description = json!({
            "storageType": "u",
            "pathOrInlineDv": z85::encode(self.id.as_bytes()),
            "offset": self.bytes.len(),
            "sizeInBytes": vector.len(),
            "cardinality": cardinality,
        });
        self.bytes.extend((vector.len() as u32).to_be_bytes());
        self.bytes.extend(&vector);
        self.bytes.extend(crc32fast::hash(&vector).to_be_bytes());
        description
    }
}

/// The file that holds the vector of `add`, if it has one in the form that this writes.
pub(super) fn file_of(add: &Value) -> Option<String> {
    let id = z85::decode(add["deletionVector"]["pathOrInlineDv"].as_str()?).ok()?;
    Uuid::from_slice(&id).ok().map(file_name)
}

/// The rows that `add` hides, or `None` if its vector is gone or cannot be read.
pub(super) fn hidden_by(add: &Value, folder: &Path) -> Option<RoaringBitmap> {
    let description = &add["deletionVector"];
    if description.is_null() {
        return Some(RoaringBitmap::new());
    }
    let file = std::fs::File::open(folder.join(file_of(add)?)).ok()?;
    let len = description["sizeInBytes"].as_u64().filter(|&len| file.metadata().is_ok_and(|file| len < file.len()))?;
    let mut bytes = vec![0; len as usize + size_of::<u32>()];
    file.read_exact_at(&mut bytes, description["offset"].as_u64()?.checked_add(LENGTH_BYTES)?).ok()?;
    let (vector, _) =
        bytes.split_last_chunk().filter(|(vector, sum)| crc32fast::hash(vector).to_be_bytes() == **sum)?;
    let rows = RoaringTreemap::deserialize_from(vector.strip_prefix(&MAGIC)?).ok()?;
    rows.bitmaps().next().map(|(_, rows)| rows.clone())
}
