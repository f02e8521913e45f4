//! Any bytes as a key of any types. What decodes must encode to a key that decodes alike.
#![no_main]

use lalian::ColumnType;
use lalian_format::key;

const TYPES: [&str; 8] = ["bool", "int8", "int64", "uint64", "decimal(38,2)", "timestamp", "string", "binary"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let names = [TYPES[usize::from(choice % 8)], TYPES[usize::from(choice / 8 % 8)]];
    let types = names.map(|name| name.parse::<ColumnType>().unwrap().to_arrow("UTC"));
    let types = &types[..1 + usize::from(choice / 128)];
    if let Some(columns) = key::decode(types, [bytes].into_iter()) {
        assert_eq!(key::decode(types, key::encode(&columns).unwrap().iter().flatten()), Some(columns));
    }
});
