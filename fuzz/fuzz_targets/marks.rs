//! The marks in a manifest, past its checksums.
#![no_main]

use std::sync::LazyLock;

use lalian_format::marks::{Marks, NewMarks};
use lalian_format::{FileId, Version, manifest};
use lalian_fuzz::{any_path, edited_envelope, sample_file};

const ROWS: u32 = 70_000;

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (checkpoint, mut segments) = manifest::decode(any_path(), sample_file("MANIFEST").1.to_vec().into()).unwrap();
    let rows = (0..90).chain([4000, 66_000, 69_999]).map(|row| (row, Version(1 + u64::from(row % 2) * 5000)));
    segments[0].0.rows = ROWS;
    let marks = Marks::default().with(NewMarks::each(FileId(1), rows.collect()));
    manifest::encode(&checkpoint, [(&segments[0].0, &marks)].into_iter()).unwrap()
});

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let Ok((checkpoint, segments)) = manifest::decode(any_path(), edited_envelope(&VALID, edits).into()) else {
        return;
    };
    for (meta, marks) in segments.iter().filter(|(meta, _)| meta.rows == ROWS) {
        let marks = marks.with(NewMarks::each(FileId(1), vec![(500, Version(9))]));
        let _ = (marks.verify(), marks.end_of(66_000), marks.closed_by(Version(3), 0..ROWS));
        let _ = marks.for_each(50..67_000, |row, _| assert!((50..67_000).contains(&row)));
        let _ = manifest::encode(&checkpoint, [(meta, &marks)].into_iter());
    }
});
