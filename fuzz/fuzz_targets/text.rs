//! Any text as a value of each type, and as the name of a type. What is read must print as text that reads alike.
#![no_main]

use std::sync::Arc;

use lalian::arrow_array::{ArrayRef, RecordBatch, StringArray};
use lalian::arrow_schema::{Field, Schema};
use lalian::{ColumnType, Rows};
use lalian_testkit::cells_of;

const TYPES: &str = "bool int8 uint64 float32 float64 decimal(38,10) decimal(4,0) date time timestamp timestamptz \
    binary list<date> struct<a:list<float64>,b:string>";

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(ty) = text.parse::<ColumnType>() {
        assert_eq!(ty.to_string().parse(), Ok(ty));
    }
    for ty in TYPES.split(' ').map(|name| name.parse::<ColumnType>().unwrap()) {
        let schema = Arc::new(Schema::new(vec![Field::new("v", ty.to_arrow("Europe/Oslo"), true)]));
        let read = |text: &str| {
            let column = Arc::new(StringArray::from(vec![text])) as ArrayRef;
            Rows::new(RecordBatch::try_from_iter([("v", column)]).unwrap()).convert(&schema).ok()
        };
        if let Some(value) = read(text) {
            let printed = cells_of(&value)[0][0].clone().unwrap();
            assert_eq!(read(&printed), Some(value), "{printed}");
        }
    }
});
