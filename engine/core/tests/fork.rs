//! A forked child works through handles of its own, or gets an error, and never harms its parent.
//!
//! This is one test, so that no other test's thread holds a lock of the runtime at the fork.
#![expect(unsafe_code, reason = "the standard library cannot fork")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lalian::{ErrorKind, Mode, Options, ScanOptions, Store, TableSpec, WriteOptions};
use lalian_testkit::*;

/// Runs `work` on `inherited` in a child, and checks that it passed. The parent gets `inherited` back.
fn in_child<T>(inherited: T, work: impl FnOnce(T)) -> T {
    // SAFETY: the child runs only `work`, and leaves without returning into the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: a signal that ends a child which hangs.
        unsafe { libc::alarm(60) };
        let failed = catch_unwind(AssertUnwindSafe(|| work(inherited))).is_err();
        // SAFETY: ends the child at once.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    inherited
}

#[test]
fn child_works_or_gets_an_error_and_the_parent_is_unharmed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let options = Options::new().wait(Duration::ZERO);
    let store = Store::try_from(options.create(&path, &TableSpec::text_store()).unwrap()).unwrap();
    store.put("parent", "1").unwrap();

    // While the parent holds the lock the child cannot write, and closing its handle frees nothing.
    let store = in_child(store, |store| {
        assert_eq!(store.get("parent").unwrap().unwrap(), b"1");
        assert_eq!(store.put("child", "1").unwrap_err().kind(), ErrorKind::Busy);
        store.close().unwrap();
    });
    assert_eq!(options.open_store(&path).unwrap().put("other", "1").unwrap_err().kind(), ErrorKind::Busy);
    store.put("parent", "2").unwrap();

    // Once the parent lets go, the child writes as any other process does.
    store.clone().close().unwrap();
    let (store, _) = in_child((store.clone(), store.snapshot().unwrap()), |(store, snapshot)| {
        assert!(snapshot.get("parent").unwrap_err().to_string().contains("forked"));
        store.put("child", "2").unwrap();
    });
    store.put("parent", "3").unwrap();
    assert_eq!(present(store.table()), "child,2 parent,3");
    assert!(store.table().verify().unwrap().faults.is_empty());

    // A stream that is half read has workers, which the child lacks.
    let (table, _, _folder) =
        scratch_with(&key_and_value(Mode::MergeOnWrite), |options| options.segment_rows(4).threads(2));
    let text = (0..200).fold("k,v".to_owned(), |text, k| format!("{text} {k},v"));
    table.sync([rows(&text)], &WriteOptions::new()).unwrap();
    let mut stream = table.snapshot().unwrap().scan(&ScanOptions::new()).unwrap();
    let first = stream.next().unwrap().unwrap().num_rows();
    let stream = in_child(stream, |stream| assert!(stream.concat().unwrap_err().to_string().contains("forked")));
    assert_eq!(first + stream.concat().unwrap().num_rows(), 200);
}
