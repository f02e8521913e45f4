//! Alone in its process, since it changes the working directory.

use lalian::{Mode, Table, WriteOptions};
use lalian_testkit::{key_and_value, present, rows};

#[test]
fn table_opened_by_a_relative_path_stays_where_it_was() {
    let folders = [0; 2].map(|_| tempfile::tempdir().unwrap());
    let tables = folders.each_ref().map(|folder| {
        std::env::set_current_dir(folder).unwrap();
        Table::create("t", &key_and_value(Mode::MergeOnWrite)).unwrap()
    });
    tables[0].sync([rows("k,v 1,first")], &WriteOptions::new()).unwrap();
    tables[1].sync([rows("k,v 2,second")], &WriteOptions::new()).unwrap();
    assert_eq!(folders.map(|folder| present(&Table::open(folder.path().join("t")).unwrap())), ["1,first", "2,second"]);
}
