//! Opening a table whose manifest is edited, past its checksums.
#![no_main]

use lalian_fuzz::{edited_envelope, open_with, sample_file};

libfuzzer_sys::fuzz_target!(|edits: &[u8]| {
    let (path, valid) = sample_file("MANIFEST");
    open_with(&path, edited_envelope(valid, edits));
});
