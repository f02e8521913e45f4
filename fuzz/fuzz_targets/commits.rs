//! A commit list, past its checksums.
#![no_main]

use lalian_format::commits::{CommitList, CommitListWriter};
use lalian_format::{Version, manifest};
use lalian_fuzz::{any_path, edited_envelope, sample_file};

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let mut meta = manifest::decode(any_path(), sample_file("MANIFEST").1.into()).unwrap().0.commit_lists[0];
    // The hash would refuse every edit. A list of format 1 has none.
    meta.content_hash = None;
    if let Ok(list) = CommitList::open(any_path(), edited_envelope(sample_file("commits-").1, edits).into(), meta) {
        let _ = (list.verify(), list.get(Version(3)), list.time(Version(2)), list.labelled("2"));
        let _ = CommitListWriter::default().extend(&list);
    }
});
