//! Any bytes as a Parquet page and its dictionary, for the decoder of flat columns.
#![no_main]

use lalian::ColumnType;
use lalian_format::segment::{ColumnDecoder, ColumnKind};
use parquet::basic::{Compression, Type};

const TYPES: [(Type, &str); 8] = [
    (Type::BOOLEAN, "bool"),
    (Type::INT32, "int8"),
    (Type::INT32, "decimal(9,2)"),
    (Type::INT64, "timestamp"),
    (Type::FLOAT, "float32"),
    (Type::DOUBLE, "float64"),
    (Type::BYTE_ARRAY, "string"),
    (Type::BYTE_ARRAY, "binary"),
];

/// A Thrift header for `values` values in `encoding`, and then `body`.
fn framed(values: u8, encoding: u8, body: &[u8]) -> Vec<u8> {
    [&[0x5C, 0x15, values * 2, 0x15, encoding * 2, 0, 0], body].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[choice, framing, rows, split], bytes)) = input.split_first_chunk() else { return };
    let (physical, name) = TYPES[usize::from(choice % 8)];
    let rows = rows % 64;
    let data_type = &name.parse::<ColumnType>().unwrap().to_arrow("UTC");
    let (dictionary, page) = bytes.split_at(bytes.len().min(split.into()));
    let compression = [Compression::UNCOMPRESSED, Compression::LZ4_RAW, Compression::ZSTD(Default::default())];
    let (compression, page, dictionary) = match compression.get(usize::from(framing % 8)) {
        Some(&compression) => (compression, page.to_vec(), dictionary.to_vec()),
        None => (compression[0], framed(rows, choice / 8 % 9, page), framed(framing / 8, 0, dictionary)),
    };
    let wanted: Vec<u32> = (0..rows.into()).step_by(1 + usize::from(split % 3)).collect();
    let decode = || {
        let mut decoder =
            ColumnDecoder::new(ColumnKind { physical, compression, data_type }, &dictionary, 2 * wanted.len())?;
        (0..2).try_for_each(|_| decoder.append(&page, 0..rows.into(), &wanted))?;
        decoder.finish()
    };
    if let Some(values) = decode() {
        assert_eq!(values.len(), 2 * wanted.len());
        values.to_data().validate_full().unwrap();
    }
});
