//! Expiry, purges and restores: what they must keep, and what must be gone.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::time::Duration;

use lalian::{Alteration, ColumnType, ErrorKind, HistoryOptions, Mode, Store, Table, TableSpec, WriteOptions};
use lalian_testkit::*;

fn on(day: u32) -> WriteOptions {
    WriteOptions::new().at(format!("2024-01-{day:02}"))
}

fn now() -> WriteOptions {
    WriteOptions::new()
}

fn history(table: &Table, options: HistoryOptions) -> String {
    shown(table.snapshot().unwrap().history(&options))
}

fn is_in_a_file(table: &Table, text: &str) -> bool {
    let mut files = table.path().read_dir().unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    files.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

#[test]
fn history_has_the_values_of_a_scan_and_an_expiry_changes_no_row_that_it_keeps() {
    for mode in MODES {
        let (table, _, _folder) = scratch(&key_and_value(mode).column("score", ColumnType::Int64));
        for (day, row) in [(1, "1,old,0"), (2, "1,a,1"), (3, "1,a,2"), (4, "1,a,3")] {
            table.upsert([rows(&format!("k,v,score {row}"))], &on(day)).unwrap();
        }
        table.alter(&Alteration::new().ignore(["score"]), &now()).unwrap();
        let current = || history(&table, HistoryOptions::new().from("2024-01-10").row_id(true));
        let before = current();
        assert!(before.starts_with("1,a,3,2024-01-02T00:00:00Z,,current,2"), "{before}");
        assert_eq!(table.expire("2024-01-10", &now()).unwrap().rows(), 1);
        assert_eq!(current(), before);
    }
}

#[test]
fn integer_horizon_lies_at_most_one_past_the_highest_position() {
    let (table, _, _folder) = scratch(&key_and_value(Mode::MergeOnWrite).column("n", ColumnType::Int64).sequence("n"));
    assert!(table.expire(1, &now()).is_err());
    upsert(&table, "k,v,n 1,a,3");
    upsert(&table, "k,v,n 1,mistake,900");
    table.rollback(1, &now()).unwrap();
    assert!(table.expire(5, &now()).unwrap_err().to_string().contains("reached 3"));
    table.expire(4, &now()).unwrap();
}

#[test]
fn periods_and_counts_that_reach_before_the_horizon_are_refused() {
    let (table, _, _folder) = scratch(&key_and_value(Mode::MergeOnWrite));
    for (day, row) in [(1, "k,v 1,a"), (5, "k,v 1,b"), (9, "k,v 1,c")] {
        table.upsert([rows(row)], &on(day)).unwrap();
    }
    table.expire("2024-01-05", &now()).unwrap();
    let snapshot = table.snapshot().unwrap();
    let all = HistoryOptions::new;
    for early in [all().from("2024-01-04"), all().to("2024-01-05")] {
        assert_eq!(snapshot.history(&early).unwrap_err().kind(), ErrorKind::Expired);
    }
    assert_eq!(cells(snapshot.history(&all().from("2024-01-05"))).len(), 2);
    for early in [all(), all().from("2024-01-05")] {
        assert_eq!(snapshot.history_counts(&early).unwrap_err().kind(), ErrorKind::Expired);
    }
    assert_eq!(shown(snapshot.history_counts(&all().from("2024-01-06"))), "1,0,1,0");
}

#[test]
fn expired_values_and_dropped_columns_are_in_no_file_after_a_full_compaction() {
    for mode in MODES {
        let (table, _, _folder) = scratch(&key_and_value(mode).column("note", ColumnType::String));
        table.upsert([rows("k,v,note 1,Xq7expired,Zp4dropped")], &on(1)).unwrap();
        table.upsert([rows("k,v,note 1,Kw9rerun,Zp4dropped")], &on(2)).unwrap();
        table.upsert([rows("k,v,note 1,kept,Zp4dropped")], &on(2)).unwrap();
        table.upsert([rows("k,v,note 2,Jm2void,")], &on(3)).unwrap();
        table.rollback(3, &now()).unwrap();
        let erased = ["Xq7expired", "Kw9rerun", "Jm2void"];
        assert!(mode == Mode::CopyOnWrite || erased.iter().all(|text| is_in_a_file(&table, text)));
        table.expire("2024-01-04", &now()).unwrap();
        table.compact_full().unwrap();
        assert!(!erased.iter().any(|text| is_in_a_file(&table, text)), "{mode}");

        assert!(is_in_a_file(&table, "Zp4dropped"));
        table.alter(&Alteration::new().drop_column("note"), &now()).unwrap();
        assert!(table.compact_full().unwrap());
        assert!(!is_in_a_file(&table, "Zp4dropped"), "{mode}");
        assert_eq!(present(&table), "1,kept");
    }
}

#[test]
fn old_rows_do_not_undo_a_purge_even_in_a_backup() {
    for mode in MODES {
        let (table, options, folder) = scratch(&key_and_value(mode));
        table.sync([rows("k,v 1,a 2,b 3,c")], &on(1)).unwrap();
        table.sync([rows("k,v 1,a 2,b 3,c")], &on(5)).unwrap();
        table.rollback(1, &now()).unwrap();
        let commit = table.purge_keys([rows("k 2 9 2")], &now()).unwrap();
        assert_eq!((commit.deleted(), commit.unmatched()), (Some(1), 1));
        table.purge([3], &now().block(true)).unwrap();
        table.backup(folder.path().join("copy")).unwrap();

        for table in [table, options.open(folder.path().join("copy")).unwrap()] {
            assert_eq!(table.sync([rows("k,v 1,a 2,b 3,c")], &on(5)).unwrap().purged(), 2);
            assert_eq!(table.upsert([rows("k,v 2,again 3,again")], &on(6)).unwrap().purged(), 1);
            assert_eq!(present(&table), "1,a 2,again");
            let purges = table.snapshot().unwrap().purges_since(4).unwrap();
            assert!(purges.iter().map(|commit| commit.version()).eq([5]));
        }
    }
}

#[test]
fn watch_hears_of_a_purge_and_ends_when_the_store_is_closed() {
    let (table, _, _folder) = scratch(&TableSpec::text_store());
    let store = Store::try_from(table).unwrap();
    store.put("secret", "1").unwrap();
    let watch = store.watch(1).unwrap();
    let (report, reports) = std::sync::mpsc::channel();
    std::thread::spawn(move || report.send(watch.map(Result::unwrap).collect::<Vec<_>>()));
    store.table().purge(["secret"], &now().block(true)).unwrap();
    assert_eq!(store.put("secret", "2").unwrap().purged(), 1);
    store.close().unwrap();
    let seen = reports.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(seen.iter().map(|commit| (commit.purged, commit.changes.len())).eq([(true, 0), (false, 0)]));
}

#[test]
fn restore_reads_its_snapshot_once_it_holds_the_lock() {
    let (table, _, _folder) = scratch(&key_and_value(Mode::MergeOnWrite));
    table.sync([rows("k,v 1,a 2,secret")], &on(1)).unwrap();
    let before_the_purge = table.snapshot().unwrap();
    table.purge([2], &now()).unwrap();
    table.restore(&before_the_purge, &now()).unwrap();
    assert_eq!(present(&table), "1,a");
}

#[test]
fn restore_to_before_the_first_row_is_refused_but_not_to_a_time_with_no_rows() {
    let (table, _, _folder) = scratch(&key_and_value(Mode::MergeOnWrite));
    table.upsert([rows("k,v")], &on(1)).unwrap();
    table.upsert([rows("k,v 1,a")], &on(3)).unwrap();
    table.delete_key([1], &on(4)).unwrap();
    table.upsert([rows("k,v 2,b")], &on(6)).unwrap();
    let restore = |time: &str| table.restore(&table.snapshot().unwrap().as_of(time).unwrap(), &now());
    for early in ["2023-01-05", "2024-01-02"] {
        assert!(restore(early).unwrap_err().to_string().contains("2024-01-03"));
    }
    assert_eq!(restore("2024-01-05").unwrap().deleted(), Some(1));
}
