//! Late rows, changing columns, imports and forgetting.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::path::Path;

use lalian::arrow_array::BooleanArray;
use lalian::{
    Alteration, ColumnType, ErrorKind, HistoryOptions, ImportOptions, Mode, Rows, Store, Table, TableSpec, WriteOptions,
};
use lalian_testkit::*;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

fn small_segments(spec: &TableSpec) -> (Table, tempfile::TempDir) {
    let (table, _, folder) = scratch_with(spec, |options| options.segment_rows(200));
    (table, folder)
}

/// Without `_version`, which says when a row arrived.
fn intervals(table: &Table) -> Vec<Cells> {
    let mut all = cells(table.snapshot().unwrap().history(&HistoryOptions::new()));
    all.iter_mut().for_each(|row| drop(row.pop()));
    all
}

fn at(time: &str) -> WriteOptions {
    WriteOptions::new().at(time)
}

#[test]
fn order_of_arrival_and_split_into_commits_never_change_the_intervals() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events: Vec<_> =
            (0..120).map(|n| (format!("{},{},{}", n % 6, random.u8(..3), n / 6), random.u8(..4) == 0)).collect();
        let mut load = |mode: Mode, most_in_a_commit: Option<usize>| {
            let (table, _folder) = small_segments(&key_and_value(mode).column("s", ColumnType::Int64).sequence("s"));
            most_in_a_commit.into_iter().for_each(|_| random.shuffle(&mut events));
            let mut rest = events.as_slice();
            while let Some(commit) = rest
                .split_off(..most_in_a_commit.map_or(120, |most| random.usize(1..=most)).min(rest.len()))
                .filter(|c| !c.is_empty())
            {
                let batch = rows(&commit.iter().fold("k,v,s".to_owned(), |text, event| format!("{text} {}", event.0)));
                let deletes: BooleanArray = commit.iter().map(|event| Some(event.1)).collect();
                table.upsert([Rows::new(batch).deletes(deletes)], &WriteOptions::new()).unwrap();
                match random.u8(..8) {
                    0 => _ = table.compact_full().unwrap(),
                    1 | 2 => table.flush().unwrap(),
                    _ => {}
                }
            }
            (intervals(&table), present(&table))
        };
        let in_order = load(Mode::MergeOnWrite, None);
        assert!(in_order.0.len() > 60);
        MODES
            .into_iter()
            .for_each(|mode| assert_eq!(load(mode, Some([4, 30][seed as usize % 2])), in_order, "seed {seed}, {mode}"));
    }
}

fn segment_files(table: &Table) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(table.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
    paths.sort();
    paths
}

#[test]
fn changes_of_columns_rewrite_nothing_and_widenings_apply_in_order() {
    let (table, _folder) = small_segments(&key_and_value(Mode::MergeOnWrite).column("n", ColumnType::Int8));
    table.sync([rows("k,v,n 1,a,7")], &WriteOptions::new()).unwrap();
    let files = segment_files(&table);
    let alter = |change: Alteration| table.alter(&change, &WriteOptions::new()).map(drop);
    alter(Alteration::new().rename_column("v", "n").rename_column("n", "v").add_column("x", ColumnType::Date)).unwrap();
    alter(Alteration::new().widen_column("v", ColumnType::Decimal(5, 2))).unwrap();
    alter(Alteration::new().widen_column("v", ColumnType::String)).unwrap();
    assert_eq!((present(&table), segment_files(&table)), ("1,a,7.00,".into(), files));
    assert_eq!(upsert(&table, "k,n,v,x 1,a,7.00,").unchanged(), Some(1));
    for refused in [
        Alteration::new().widen_column("v", ColumnType::Int64),
        Alteration::new().widen_column("k", ColumnType::String),
        Alteration::new().rename_column("x", "n"),
    ] {
        assert_eq!(alter(refused).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn widening_is_checked_against_all_of_history() {
    let (table, _folder) = small_segments(&key_and_value(Mode::MergeOnWrite).column("n", ColumnType::Int8));
    ["k,v,n 1,a,-1", "k,v,n 1,a,1"].into_iter().for_each(|text| drop(upsert(&table, text)));
    let error =
        table.alter(&Alteration::new().widen_column("n", ColumnType::UInt64), &WriteOptions::new()).unwrap_err();
    assert_eq!(error.to_string(), "column \"n\": uint64 cannot hold the stored value -1 exactly");
}

#[test]
fn exported_history_imports_as_the_same_history() {
    for mode in MODES {
        let mut random = fastrand::Rng::with_seed(3);
        let (source, _folder) = small_segments(&key_and_value(mode));
        for day in 1..=9 {
            let snapshot = (0..150).fold("k,v".to_owned(), |text, key| {
                if random.u8(..5) == 0 { text } else { format!("{text} {key},{}", random.u8(..2)) }
            });
            source.sync([rows(&snapshot)], &at(&format!("2024-01-0{day}"))).unwrap();
        }
        let (copy, _folder) = small_segments(&key_and_value(mode));
        let old = source.snapshot().unwrap();
        let options = ImportOptions::new("_valid_from", "_valid_to").exclude(["_state", "_version"]);
        assert_eq!(
            copy.import(old.history(&HistoryOptions::new()).unwrap(), &options, &WriteOptions::new())
                .unwrap()
                .version(),
            9
        );
        let new = copy.snapshot().unwrap();
        assert_eq!(cells(new.history(&HistoryOptions::new())), cells(old.history(&HistoryOptions::new())));
        for version in 1..=9 {
            assert_eq!(scan(&new.at_version(version).unwrap()), scan(&old.at_version(version).unwrap()));
            let [old, new] = [&old, &new]
                .map(|side| side.commit(version).map(|c| (c.at(), c.inserted(), c.updated(), c.deleted())).unwrap());
            assert_eq!(new, old);
        }
        assert_eq!(
            copy.sync(old.scan(&lalian::ScanOptions::new()).unwrap(), &WriteOptions::new()).unwrap().changed(),
            Some(false)
        );
    }
}

/// Whether any file holds `secret`, as it is or once its pages are decompressed.
fn holds(folder: &Path, secret: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        let is_parquet = path.extension().is_some_and(|extension| extension == "parquet");
        let batches = is_parquet.then(|| {
            ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&path).unwrap()).unwrap().build().unwrap()
        });
        let mut decoded = batches.into_iter().flatten().flat_map(|batch| cells_of(&batch.unwrap())).flatten().flatten();
        decoded.any(|cell| cell.contains(secret))
            || std::fs::read(&path).unwrap().windows(secret.len()).any(|bytes| bytes == secret.as_bytes())
    })
}

#[test]
fn purge_leaves_no_byte_of_the_key_or_its_values_in_any_file() {
    for mode in MODES {
        let (table, _folder) = small_segments(
            &TableSpec::new().column("k", ColumnType::String).column("v", ColumnType::String).key(["k"]).mode(mode),
        );
        // As the last key it is also in the manifest and the log, as a bound of its segments.
        let load = |value: &str| {
            (0..500).fold(format!("k,v zz-secret-key,secret-{value}"), |text, key| format!("{text} {key},{value}"))
        };
        table.sync([rows(&load("history"))], &WriteOptions::new()).unwrap();
        table.sync([rows(&load("base"))], &WriteOptions::new()).unwrap();
        table.compact_full().unwrap();
        table.sync([rows(&load("void"))], &WriteOptions::new()).unwrap();
        table.rollback(2, &WriteOptions::new()).unwrap();
        upsert(&table, "k,v zz-secret-key,secret-logged");
        let secrets = ["secret-key", "secret-history", "secret-base", "secret-void", "secret-logged"];
        assert_eq!(secrets.map(|secret| holds(table.path(), secret)), [true; 5]);

        assert_eq!(table.purge(["zz-secret-key"], &WriteOptions::new()).unwrap().deleted(), Some(1));
        assert!(!holds(table.path(), "secret"));
        assert_eq!(intervals(&table).len(), 1000);
    }
}

#[test]
fn expiry_gives_the_space_back_and_a_watch_of_the_past_fails() {
    for mode in MODES {
        let (table, _folder) = small_segments(&TableSpec::text_store().mode(mode));
        let bytes = || {
            std::fs::read_dir(table.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>()
        };
        let mut random = fastrand::Rng::with_seed(4);
        let mut after_one_load = 0;
        for day in 1..=8 {
            let load =
                (0..1500).fold("key,value".to_owned(), |text, key| format!("{text} {key},{:x}", random.u128(..)));
            table.sync([rows(&load)], &at(&format!("2024-01-0{day}"))).unwrap();
            after_one_load = if day == 1 { bytes() } else { after_one_load };
            table.compact().unwrap();
        }
        let store = Store::try_from(table.clone()).unwrap();
        let current = present(&table);
        let mut watch = store.watch(2).unwrap();
        assert!(bytes() > 6 * after_one_load);
        assert_eq!(table.expire("2024-01-08", &WriteOptions::new()).unwrap().rows(), 7 * 1500);
        assert!(bytes() < 2 * after_one_load, "{mode}: {} bytes, against {after_one_load}", bytes());
        assert_eq!(present(&table), current);
        assert_eq!(
            [store.watch(7).unwrap_err().kind(), watch.next().unwrap().unwrap_err().kind()],
            [ErrorKind::Expired; 2]
        );
    }
}
