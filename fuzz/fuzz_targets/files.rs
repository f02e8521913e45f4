//! Any bytes as a CSV or JSON file, with its dialect and the spelling of its values left to detection.
#![no_main]

use lalian_io::{Format, ReadOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The decoders of binary formats are not ours, and a load catches their panics, which the fuzzer would not allow.
    if !bytes.starts_with(&[0x1F, 0x8B]) && !bytes.starts_with(&[0x28, 0xB5]) {
        let is_json = bytes.starts_with(b"{") || bytes.starts_with(b"[");
        lalian_fuzz::load(bytes, ReadOptions::new().format(if is_json { Format::JsonLines } else { Format::Csv }));
    }
});
