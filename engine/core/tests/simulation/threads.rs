//! Faults while several threads commit, and the background flushes and compacts.
//!
//! The threads' order is the system's, so a seed does not replay exactly. What must hold does not depend on it.

use std::sync::Arc;

use lalian::store::Batch;
use lalian::{ErrorKind, Options, Store, TableSpec, WriteOptions};
use lalian_testkit::simulation::disk::{Fault, Machine, SimulatedDisk};
use lalian_testkit::simulation::world::TABLE;
use lalian_testkit::{MODES, seeds};

use crate::FAULTS;

const WRITERS: usize = 3;
const COMMITS: u32 = 25;

fn options(disk: &SimulatedDisk) -> Options {
    // So little memory fills a memtable every few commits.
    Options::new().filesystem(Arc::new(disk.clone())).memory_bytes(20_000).segment_rows(4).threads(2)
}

fn keys_of(writer: usize) -> [String; 2] {
    ["first", "second"].map(|half| format!("{half} of {writer}"))
}

/// Sets both of a writer's keys to 1, 2, 3 and so on, until a commit fails. Returns the last that was acknowledged.
fn count_up(store: &Store, writer: usize) -> u32 {
    let [first, second] = keys_of(writer);
    let commit = |count: &u32| {
        let value = count.to_string();
        let outcome = store.write(Batch::new().put(&first, &value).put(&second, &value), &WriteOptions::new());
        outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Io, "{error}")).is_ok()
    };
    (1..=COMMITS).take_while(commit).count() as u32
}

fn check(store: &Store, writer: usize, acknowledged: u32) {
    let [first, second] = keys_of(writer).map(|key| {
        let revisions = store.history(key).unwrap().into_iter();
        revisions.map(|revision| String::from_utf8(revision.value).unwrap().parse().unwrap()).collect::<Vec<u32>>()
    });
    assert_eq!(first, second, "a commit is whole or absent");
    assert!(first.iter().copied().eq(1..=first.len() as u32), "{first:?} has a gap");
    // The commit that failed may have landed.
    assert!((acknowledged..=acknowledged + 1).contains(&(first.len() as u32)), "{first:?} after {acknowledged}");
}

#[test]
fn no_fault_among_threads_loses_an_acknowledged_commit() {
    for seed in seeds(0..2).flat_map(|seed| 12 * seed..12 * (seed + 1)) {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = SimulatedDisk::new(Machine::new(seed));
        let spec = TableSpec::store().mode(MODES[seed as usize % 3]);
        let store = Store::try_from(options(&disk).create(TABLE, &spec).unwrap()).unwrap();
        let first = disk.machine().calls + random.usize(..350);
        let second = first + random.usize(1..60);
        disk.machine().plan =
            vec![(first, FAULTS[random.usize(..4)]), (second, [Fault::Error, Fault::Kill][random.usize(..2)])];
        println!("seed {seed}: {:?}", disk.machine().plan);

        let acknowledged: Vec<u32> = std::thread::scope(|scope| {
            let store = &store;
            let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || count_up(store, writer))).collect();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        drop(store);
        disk.machine().cut_power();
        disk.machine().restart();

        let store = options(&disk).open_store(TABLE).unwrap();
        store.put("after", "recovery").unwrap();
        acknowledged.into_iter().enumerate().for_each(|(writer, count)| check(&store, writer, count));
        assert!(store.table().verify().unwrap().faults.is_empty());
    }
}
