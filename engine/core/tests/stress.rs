//! A writer, constant compaction, readers that hold old snapshots, and a reader in another process.
//!
//! Commit V sets the keys `k` with `k % 7 == V % 7` to V, and deletes and restores others, all by formula. So any
//! reader can tell what every version must hold.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{TryRecvError, sync_channel};

use lalian::arrow_array::BooleanArray;
use lalian::{Options, Rows, ScanOptions, Snapshot, WriteOptions};
use lalian_testkit::*;

const KEYS: u64 = 210;
const COMMITS: u64 = 250;
const TABLE_VARIABLE: &str = "LALIAN_STRESS_TABLE";

fn deletes(key: u64, version: u64) -> bool {
    (key + version).is_multiple_of(5)
}

fn check(snapshot: &Snapshot) {
    let version = snapshot.version();
    let last_write =
        |key: u64| (1..=version).rfind(|version| version % 7 == key % 7).filter(|&version| !deletes(key, version));
    let wanted: Vec<Cells> =
        (0..KEYS).filter_map(|key| Some(vec![Some(key.to_string()), Some(last_write(key)?.to_string())])).collect();
    let mut unordered = cells(snapshot.scan(&ScanOptions::new().unordered(true)));
    unordered.sort_by_key(|row| row[0].as_ref().unwrap().parse::<u64>().unwrap());
    assert_eq!(unordered, wanted, "version {version}");
    assert_eq!(cells(snapshot.scan(&ScanOptions::new())), wanted, "version {version}");
}

/// Returns how many distinct versions it saw.
fn read_until_the_end(table: &lalian::Table, has_failed: impl Fn() -> bool) -> usize {
    let mut random = fastrand::Rng::with_seed(1);
    let mut held = Vec::<Snapshot>::new();
    while held.last().is_none_or(|last| last.version() < COMMITS) && !has_failed() {
        let now = table.snapshot().unwrap();
        assert!(held.last().is_none_or(|last| last.version() <= now.version()));
        check(&now);
        check(&now.at_version(random.u64(..=now.version())).unwrap());
        if held.last().is_none_or(|last| last.version() < now.version()) {
            held.push(now);
        }
        check(&held[random.usize(..held.len())]);
    }
    held.len()
}

#[test]
fn no_reader_sees_a_key_twice_or_a_wrong_row() {
    if let Ok(path) = std::env::var(TABLE_VARIABLE) {
        let table = Options::new().open(&path).unwrap();
        std::fs::write(format!("{path}.ready"), "").unwrap();
        return assert!(read_until_the_end(&table, || false) > 1);
    }
    for mode in MODES {
        let folder = tempfile::tempdir().unwrap();
        let (_, options) = TestDisk::options();
        let table =
            options.background(true).segment_rows(400).create(folder.path().join("t"), &key_and_value(mode)).unwrap();
        let mut other_process =
            Command::new(std::env::current_exe().unwrap()).env(TABLE_VARIABLE, table.path()).spawn().unwrap();
        while !folder.path().join("t.ready").exists() && other_process.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        std::thread::scope(|scope| {
            let table = &table;
            let (meet, meetings) = sync_channel(0);
            let writer = scope.spawn(move || {
                for version in 1..=COMMITS {
                    let keys = || (version % 7..KEYS).step_by(7);
                    let batch = rows(&keys().fold("k,v".to_owned(), |text, key| format!("{text} {key},{version}")));
                    let flags: BooleanArray = keys().map(|key| Some(deletes(key, version))).collect();
                    table.upsert([Rows::new(batch).deletes(flags)], &WriteOptions::new()).unwrap();
                    if version % 3 == 0 {
                        table.flush().unwrap();
                    }
                    // On a busy machine the writer could otherwise outrun every compaction.
                    if version % 25 == 0 {
                        meet.send(()).unwrap();
                    }
                }
            });
            // Readers stop when this is dropped, so a failure elsewhere does not leave them waiting.
            let running = Arc::new(());
            let readers = [0; 2].map(|_| {
                let watched = Arc::downgrade(&running);
                scope.spawn(move || read_until_the_end(table, || watched.strong_count() == 0))
            });
            let mut compactions = 0;
            while meetings.try_recv() != Err(TryRecvError::Disconnected) {
                compactions += u64::from(table.compact_full().unwrap());
            }
            writer.join().unwrap();
            assert!(compactions > 1);
            for reader in readers {
                reader.join().unwrap();
            }
        });
        assert!(other_process.wait().unwrap().success());
    }
}
