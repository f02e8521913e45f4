//! Opening a table whose log records are edited, past their checksums, and decoding the rows in them.
#![no_main]

use lalian::ColumnType;
use lalian_format::{inline, manifest};
use lalian_fuzz::{any_path, edited, open_with, sample_file};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&chosen, edits)) = input.split_first() else { return };
    let salt = manifest::decode(any_path(), sample_file("MANIFEST").1.into()).unwrap().0.log.salt;
    let (path, valid) = sample_file("log-");
    let mut log = valid[..8].to_vec();
    let mut rest = &valid[8..];
    let mut number = 0;
    while let Some(frame) = rest.split_off(..20) {
        let payload = rest.split_off(..u32::from_le_bytes(frame[4..8].try_into().unwrap()) as usize).unwrap();
        let payload = edited(payload, if number == chosen % 8 { edits } else { &[] });
        let fields =
            [&(payload.len() as u32).to_le_bytes()[..], &[0; 8], &crc32fast::hash(&payload).to_le_bytes()].concat();
        let checksum = crc32fast::hash(&[&salt.to_le_bytes()[..], &(log.len() as u64).to_le_bytes(), &fields].concat());
        log.extend([&checksum.to_le_bytes()[..], &fields, &payload].concat());
        number += 1;
    }
    // The last choices leave the frames as they are edited, which is what a torn tail looks like.
    open_with(&path, if chosen < 240 { log } else { edited(valid, edits) });

    let types = ["list<struct<a:bool,b:string>>", "decimal(9,2)", "time", "binary"];
    let types = types.map(|name| name.parse::<ColumnType>().unwrap().to_arrow("UTC"));
    inline::take_columns(&types[usize::from(chosen % 4)..], vec![Some(edits), None]);
});
