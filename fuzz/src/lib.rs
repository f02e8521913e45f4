//! What the fuzz targets share: a table on the simulated disk, and edits to its files that keep their checksums right.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use lalian::{Mode, Options, TableSpec};
use lalian_io::{Load, ReadOptions};
use lalian_testkit::simulation::disk::{Machine, SimulatedDisk};
use lalian_testkit::simulation::step::Kind::*;
use lalian_testkit::simulation::world::{self, Session, TABLE, World};

/// A closed table with marks in its manifest and its log, a commit list, a rollback, and rows that are not flushed.
pub static SAMPLE: LazyLock<Machine> = LazyLock::new(|| {
    let kinds = [Sync, LargeUpsert, Purge, AddColumn, LargeUpsert, Rollback, LargeUpsert, SmallUpsert, Delete];
    let mut world = World::new(0, Mode::MergeOnWrite, false);
    let session =
        Session { steps: kinds.into_iter().zip(1..).collect(), is_durable: false, closes: true, spills: false };
    world.run(&session, &[]).unwrap();
    world.machine
});

pub fn sample_file(name_part: &str) -> (PathBuf, &'static [u8]) {
    let (path, bytes) = SAMPLE.files().find(|(path, _)| path.to_str().unwrap().contains(name_part)).unwrap();
    (path.to_owned(), bytes)
}

pub fn any_path() -> Arc<Path> {
    Path::new("fuzzed").into()
}

/// Applies edits of four bytes each: what to do, where, and with which byte.
pub fn edited(valid: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for &[action, high, low, byte] in edits.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1);
        match action % 4 {
            0 => bytes.insert(at, byte),
            // A run of these makes a huge number.
            1 => drop(bytes.splice(at..at, std::iter::repeat_n(0xFF, usize::from(byte % 10)))),
            _ if bytes.is_empty() => {}
            2 => bytes[at] = byte,
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

/// An index, a manifest or a commit list with its sections and its header edited, and its frame made right again.
pub fn edited_envelope(valid: &[u8], edits: &[u8]) -> Vec<u8> {
    let body = &valid[..valid.len() - 4 * valid.len().div_ceil(4100)];
    let (body, header_len) = body.split_last_chunk().unwrap();
    let (sections, header) = body.split_at(body.len() - u32::from_le_bytes(*header_len) as usize);
    let (of_header, of_sections): (Vec<[u8; 4]>, Vec<_>) = edits.as_chunks().0.iter().partition(|edit| edit[0] < 128);
    let header = edited(header, of_header.as_flattened());
    let header_len = (header.len() as u32).to_le_bytes();
    let mut file = [&sections[..8], &edited(&sections[8..], of_sections.as_flattened()), &header, &header_len].concat();
    let checksums: Vec<u8> = file.chunks(4096).flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect();
    file.extend(checksums);
    file
}

/// Opens the sample table with one of its files replaced.
pub fn open_with(path: &Path, bytes: Vec<u8>) {
    let mut machine = SAMPLE.clone();
    machine.replace(path, Some(bytes));
    let opened = world::options(&SimulatedDisk::new(machine)).open(TABLE).and_then(|table| table.snapshot());
    assert_is_not_internal(opened);
}

pub fn assert_is_not_internal<T>(outcome: lalian::Result<T>) {
    assert!(
        outcome.as_ref().err().is_none_or(|error| error.kind() != lalian::ErrorKind::Internal),
        "{:?}",
        outcome.err()
    );
}

/// Loads `bytes` as a first load, with inferred types and then with given ones.
pub fn load(bytes: &[u8], read: ReadOptions) {
    static FILE: LazyLock<tempfile::NamedTempFile> = LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), bytes).unwrap();
    let typed =
        [("id", "int64"), ("price", "decimal(10,2)"), ("day", "date"), ("seen", "timestamptz"), ("raw", "binary")];
    let typed = typed.into_iter().fold(TableSpec::new(), |spec, (name, ty)| spec.column(name, ty.parse().unwrap()));
    for spec in [TableSpec::new(), typed] {
        let disk = Arc::new(SimulatedDisk::new(Machine::new(0)));
        let options = Options::new().filesystem(disk).background(false).threads(1).memory_bytes(1 << 20);
        let write = lalian::WriteOptions::new().allow_missing(true).dry_run(true);
        let load = Load::upsert([FILE.path()]).spec(spec.key(["id"])).read(read.clone()).options(options).write(write);
        assert_is_not_internal(load.run(TABLE, |_, _| Ok(())));
    }
}
