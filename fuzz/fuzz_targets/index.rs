//! A key index, past its checksums.
#![no_main]

use std::sync::LazyLock;

use lalian_format::index::{self, Index, Stamp};
use lalian_format::{FileId, Position, Version};
use lalian_fuzz::{any_path, edited_envelope};

const ROWS: u32 = 140;

/// One with keys of one width, and one with keys that vary and repeat.
static VALID: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let stamp =
        |n: u64| Stamp { version: Version(n % 5), position: Position((n as i64 % 3) << 40), ..Stamp::default() };
    let stamps: Vec<_> = (0..ROWS.into()).map(stamp).collect();
    [|n: u32| format!("k{n:03}"), |n: u32| format!("k{:03}{}", n / 2, "x".repeat(n as usize / 2 % 12))].map(|key| {
        let keys: Vec<String> = (0..ROWS).map(key).collect();
        let keys: Vec<_> = keys.iter().map(String::as_bytes).collect();
        index::encode(FileId(1), &Default::default(), &keys, &stamps, &[]).unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    for valid in &*VALID {
        let Ok(index) = Index::open(any_path(), edited_envelope(valid, edits).into(), FileId(1), ROWS) else {
            continue;
        };
        let _ = (index.verify(), index.keys(100..ROWS), index.stamps(3..ROWS), index.stamp(ROWS - 1));
        let _ = (index.born_open(1..ROWS, Version(2)), index.may_hold(u64::MAX));
        let Ok(mut finder) = index.finder() else { continue };
        for key in [&b""[..], b"k0", b"k005", b"k064xxxx", b"k139", b"z"] {
            assert!(finder.rows_of(key).is_ok_and(|rows| rows.end <= ROWS) || finder.rows_of(key).is_err());
            assert!(finder.rows_below(key).unwrap_or(0) <= ROWS);
        }
        let _ = finder.fences();
    }
});
