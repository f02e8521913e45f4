//! Compaction, with a test for each fault that other engines have shipped.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lalian::arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use lalian::{
    Alteration, ColumnType, Comparison, ErrorKind, HistoryOptions, Mode, Options, ScanOptions, Table, TableSpec,
    WriteOptions,
};
use lalian_testkit::*;

struct Fixture {
    table: Table,
    disk: Arc<TestDisk>,
    options: Options,
    _folder: tempfile::TempDir,
}

fn fixture(spec: &TableSpec, tune: impl FnOnce(Options) -> Options) -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let (disk, options) = TestDisk::options();
    let options = tune(options);
    Fixture { table: options.create(folder.path().join("t"), spec).unwrap(), disk, options, _folder: folder }
}

fn numbered(keys: impl Iterator<Item = i64>, value: &str) -> String {
    keys.fold("k,v".to_owned(), |text, key| format!("{text} {key},{value}"))
}

/// A write that leaves a rowset of its own.
fn load(table: &Table, text: &str) {
    upsert(table, text);
    table.flush().unwrap();
}

#[test]
fn key_overwritten_during_a_compaction_appears_once() {
    for (mode, pause) in MODES.into_iter().flat_map(|mode| (0..3).map(move |pause| (mode, pause))) {
        let Fixture { table, disk, .. } = &fixture(&key_and_value(mode), |options| options);
        load(table, "k,v 1,a 2,a");
        load(table, "k,v 3,a");
        interleaved(
            disk,
            || assert!(table.compact_full().unwrap()),
            |step| {
                if step == pause {
                    load(table, "k,v 2,b");
                    load(table, "k,v 2,c 3,c");
                }
            },
        );
        let now = table.snapshot().unwrap();
        assert_eq!(
            [2, 3, 4].map(|version| scan(&now.at_version(version).unwrap())),
            ["1,a 2,a 3,a", "1,a 2,b 3,a", "1,a 2,c 3,c"]
        );
        assert_eq!(now.count().unwrap(), 3, "a row marked before and after the swap counts once");
    }
}

#[test]
fn compacting_only_recent_rowsets_keeps_a_deleted_key_away() {
    for mode in MODES {
        let Fixture { table, .. } = &fixture(&key_and_value(mode), |options| options);
        load(table, &numbered(0..20_000, "base"));
        table.delete_key([7], &WriteOptions::new()).unwrap();
        (0..14).for_each(|n| load(table, &format!("k,v {},new", 30_000 + n)));
        assert!(table.compact().unwrap() > 0);
        let now = table.snapshot().unwrap();
        assert_eq!(now.storage().unwrap().rowsets, 2, "the base was left alone");
        assert_eq!((now.get([7]).unwrap(), now.count().unwrap()), (None, 20_013));
    }
}

#[test]
fn thousands_of_small_loads_leave_few_files() {
    for mode in MODES {
        let Fixture { table, .. } = &fixture(&key_and_value(mode), |options| options.background(true));
        for n in 0..if mode == Mode::CopyOnWrite { 300 } else { 2000 } {
            load(table, &format!("k,v {},{n} {},{n}", n % 50, 100 + n));
            assert!(file_count(table) < 200, "{mode}: {} files after {n} loads", file_count(table));
        }
        let versions = cells(table.snapshot().unwrap().history(&HistoryOptions::new().key([0])));
        assert_eq!(versions.len(), if mode == Mode::CopyOnWrite { 6 } else { 40 });
    }
}

#[test]
fn partial_update_finds_its_source_during_and_after_a_compaction() {
    for mode in MODES {
        let Fixture { table, disk, .. } =
            &fixture(&key_and_value(mode).column("w", ColumnType::String), |options| options);
        load(table, "k,v,w 1,a,kept");
        load(table, "k,v,w 2,a,kept");
        let patch = |text: &str| drop(table.upsert([rows(text)], &WriteOptions::new().partial(true)).unwrap());
        interleaved(disk, || _ = table.compact_full().unwrap(), |_| patch("k,v 1,b"));
        patch("k,v 2,c");
        assert_eq!(present(table), "1,b,kept 2,c,kept");
    }
}

fn count_spills(disk: &TestDisk) -> Arc<AtomicUsize> {
    let spills = Arc::new(AtomicUsize::new(0));
    let counter = spills.clone();
    disk.set_hook(move |call, path| {
        counter.fetch_add(usize::from(call == "map" && path.to_string_lossy().contains("spill-")), Ordering::Relaxed);
        Ok(())
    });
    spills
}

#[test]
fn runs_that_spill_one_by_one_keep_their_order() {
    let Fixture { table, disk, .. } = &fixture(&key_and_value(MODES[0]), |options| options.memory_bytes(24 << 20));
    let spills = count_spills(disk);
    let load = |round: u8| {
        RecordBatch::try_from_iter([
            ("k", Arc::new(Int64Array::from_iter_values((0..100_000).map(|row| row % 1000))) as ArrayRef),
            ("v", Arc::new(StringArray::from(vec![round.to_string(); 100_000]))),
        ])
    };
    table.upsert((0..12).map(load), &WriteOptions::new()).unwrap();
    // A merge would have made one file of them all.
    assert!(spills.load(Ordering::Relaxed) >= 3);
    assert_eq!(format!("k,v {}", present(table)), numbered(0..1000, "11"));
}

#[test]
fn load_that_spills_applies_its_rows_in_order_and_loses_no_mark() {
    for mode in MODES {
        let Fixture { table, disk, .. } =
            &fixture(&key_and_value(mode), |options| options.memory_bytes(8000).segment_rows(64));
        load(table, &numbered(0..1500, "old"));
        let spills = count_spills(disk);
        let all = |value: &str, delete: bool| {
            lalian::Rows::new(rows(&numbered((0..1500).rev(), value))).deletes(BooleanArray::from(vec![delete; 1500]))
        };
        table.upsert([all("first", false), all("", true), all("last", false)], &WriteOptions::new()).unwrap();
        assert!(spills.load(Ordering::Relaxed) >= 3);
        assert_eq!(format!("k,v {}", present(table)), numbered(0..1500, "last"));
    }
}

#[test]
fn long_keys_that_differ_only_at_the_end_stay_apart() {
    let spec = TableSpec::new().column("k", ColumnType::String).column("v", ColumnType::String).key(["k"]);
    let Fixture { table, .. } = &fixture(&spec, |options| options);
    let stem = "x".repeat(65_535);
    load(table, &format!("k,v {stem}1,a {stem}2,a"));
    load(table, &format!("k,v {stem}2,b"));
    table.compact_full().unwrap();
    assert_eq!(shown(table.snapshot().unwrap().scan(&ScanOptions::new().columns(["v"]))), "a b");
}

#[test]
fn large_segment_that_is_mostly_marked_is_compacted() {
    let Fixture { table, .. } = &fixture(&key_and_value(Mode::MergeOnWrite), |options| options);
    load(table, &numbered(0..30_000, "old"));
    table.delete([rows(&numbered(0..27_000, ""))], &WriteOptions::new()).unwrap();
    let before = table.snapshot().unwrap().storage().unwrap();
    assert_eq!((before.rowsets, before.marks, before.pending_rows), (1, 27_000, 30_000));
    assert_eq!(table.compact().unwrap(), 1);
    let after = table.snapshot().unwrap().storage().unwrap();
    assert_eq!((after.marks, after.pending_rows, after.stored_rows), (0, 0, before.stored_rows));
}

#[test]
fn highest_sequence_and_then_latest_write_win_after_a_compaction() {
    for mode in MODES {
        let Fixture { table, .. } =
            &fixture(&key_and_value(mode).column("s", ColumnType::Int64).sequence("s"), |options| options);
        for text in ["k,v,s 1,high,9 2,first,5", "k,v,s 1,low,3 2,second,5", "k,v,s 1,lower,1"] {
            load(table, text);
            table.compact_full().unwrap();
        }
        assert_eq!(present(table), "1,high,9 2,second,5");
    }
}

#[test]
fn unmerged_rowsets_show_each_key_once_in_any_other_mode() {
    for mode in MODES {
        let Fixture { table, .. } = &fixture(&key_and_value(Mode::MergeOnRead), |options| options);
        ["k,v 1,a 2,a", "k,v 1,b", "k,v 1,b 2,c"].into_iter().for_each(|text| load(table, text));
        let history = || shown(table.snapshot().unwrap().history(&HistoryOptions::new()));
        let before = history();
        table.alter(&Alteration::new().mode(mode), &WriteOptions::new()).unwrap();
        assert_eq!((present(table), history()), ("1,b 2,c".into(), before));
    }
}

#[test]
fn skipping_pages_does_not_shift_the_bitmap() {
    let spec = key_and_value(Mode::MergeOnWrite).column("n", ColumnType::Int64);
    let Fixture { table, .. } = &fixture(&spec, |options| options);
    load(table, &(0..6000).fold("k,v,n".to_owned(), |text, key| format!("{text} {key},old,{key}")));
    table.delete([rows("k 0 1 5001 5999")], &WriteOptions::new()).unwrap();
    let between = |low: i64, high: i64| {
        let options =
            ScanOptions::new().columns(["k"]).filter("n", Comparison::Greater, low).filter("n", Comparison::Less, high);
        shown(table.snapshot().unwrap().scan(&options))
    };
    assert_eq!([between(4998, 5004), between(5996, 7000)], ["4999 5000 5002 5003", "5997 5998"]);
}

#[test]
fn scan_ends_at_a_damaged_segment_and_names_it() {
    let Fixture { table, options, .. } =
        &fixture(&key_and_value(Mode::MergeOnWrite), |options| options.segment_rows(100));
    load(table, &numbered(0..1000, "v"));
    let mut files: Vec<_> = std::fs::read_dir(table.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    files.sort();
    let mut bytes = std::fs::read(&files[4]).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&files[4], bytes).unwrap();
    let mut results: Vec<_> = options
        .open(table.path())
        .unwrap()
        .snapshot()
        .unwrap()
        .scan(&ScanOptions::new().unordered(true))
        .unwrap()
        .collect();
    let error = results.pop().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains(&*files[4].to_string_lossy()));
    assert_eq!(results.into_iter().map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 400);
}

#[test]
fn failure_in_the_background_reaches_the_caller_and_loses_nothing() {
    let Fixture { table, disk, options, .. } =
        &fixture(&key_and_value(Mode::MergeOnWrite), |options| options.background(true));
    (0..11).for_each(|n| load(table, &format!("k,v {n},a")));
    let (failed, failure) = std::sync::mpsc::channel();
    // Nothing but a compaction reads the values of these rows.
    disk.set_hook(move |call, _| match call == "map" && std::thread::current().name() == Some("lalian-compaction") {
        true => failed.send(()).map_err(std::io::Error::other).and(Err(std::io::Error::other("the disk is on fire"))),
        false => Ok(()),
    });
    load(table, "k,v 11,a");
    failure.recv().unwrap();
    let error = table.clone().close().unwrap_err();
    assert!(error.to_string().contains("background compaction") && error.to_string().contains("on fire"), "{error}");
    assert_eq!(options.open(table.path()).unwrap().snapshot().unwrap().count().unwrap(), 12);
}

#[test]
fn closing_abandons_a_compaction_and_leaves_none_of_its_files() {
    let tune = |options: Options| options.segment_rows(16).threads(1);
    let Fixture { table, disk, options, .. } = &fixture(&key_and_value(Mode::MergeOnWrite), tune);
    load(table, &numbered(0..4000, "old"));
    table.clone().close().unwrap();
    let table = options.clone().background(true).open(table.path()).unwrap();
    let (began, has_begun) = std::sync::mpsc::channel();
    disk.set_hook(move |call, _| {
        if call == "create" && std::thread::current().name() == Some("lalian-compaction") {
            let _ = began.send(());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(())
    });
    load(&table, &numbered((0..4000).step_by(2), "new"));
    has_begun.recv().unwrap();
    let storage = table.snapshot().unwrap().storage().unwrap();
    table.clone().close().unwrap();
    assert_eq!(table.snapshot().unwrap().storage().unwrap(), storage);
    assert!(storage.pending_rows > 0 && file_count(&table) <= 2 * storage.segments as usize + 6);
}

#[test]
fn full_compaction_merges_the_tiny_segments_of_a_small_budget() {
    let (table, options, folder) = scratch_with(&key_and_value(Mode::MergeOnWrite), |options| options.memory_bytes(1));
    let text = (0..3000).fold("k,v".to_owned(), |text, k| format!("{text} {k},value{k}"));
    table.sync([rows(&text)], &WriteOptions::new()).unwrap();
    assert!(table.snapshot().unwrap().storage().unwrap().segments > 5);
    table.close().unwrap();
    let table = options.memory_bytes(1 << 30).open(folder.path().join("t")).unwrap();
    assert!(table.compact_full().unwrap());
    assert_eq!(table.snapshot().unwrap().storage().unwrap().segments, 1);
    assert!(!table.compact_full().unwrap());
}
