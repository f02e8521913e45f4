//! Any bytes as change events of each kind.
#![no_main]

use lalian_io::{Format, ReadOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in [Format::Debezium, Format::Canal, Format::Maxwell] {
        lalian_fuzz::load(bytes, ReadOptions::new().format(format));
    }
});
