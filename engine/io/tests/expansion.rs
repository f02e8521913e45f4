//! Small files that stand for gigabytes get the right table or a refusal. The growth benchmark measures their memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use lalian::limits::MAX_VALUE_BYTES;
use lalian::{Options, Result, Table, TableSpec};
use lalian_io::{Load, ReadOptions, TypedFile};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

fn load(file: &Path) -> Result<Table> {
    let load = Load::upsert([file]).spec(TableSpec::new().key(["id"])).options(Options::new().memory_bytes(64 << 20));
    load.run(file.with_extension("table"), |_, _| Ok(()))
}

#[test]
fn row_or_header_of_commas_is_refused_by_its_count_of_cells() {
    let folder = tempfile::tempdir().unwrap();
    let commas = ",".repeat(1 << 20);
    let wide_header: String = (0..4000).map(|n| format!(",c{n}")).collect();
    for (text, cause) in [
        (format!("id,v\n1,a\n{commas}x\n"), "line 3: this row has over 32768 cells"),
        (format!("id{commas}\n1\n"), "line 1: this row has over 32768 cells"),
        (format!("id{wide_header}\n{}", "1\n".repeat(100_000)), "too many rows after it do not fit"),
    ] {
        std::fs::write(folder.path().join("in.csv"), text).unwrap();
        let refusal = load(&folder.path().join("in.csv")).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn workbook_with_a_huge_text_is_refused_before_it_is_parsed() {
    let folder = tempfile::tempdir().unwrap();
    for part in ["xl/sharedStrings.xml", "xl/worksheets/sheet1.xml"] {
        let path = folder.path().join("in.xlsx");
        let mut archive = zip::ZipWriter::new(File::create(&path).unwrap());
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(part, stored).unwrap();
        archive.write_all(b"<sst><si><t>").unwrap();
        archive.write_all(&vec![b'a'; MAX_VALUE_BYTES + (1 << 20)]).unwrap();
        archive.finish().unwrap();
        assert!(load(&path).unwrap_err().to_string().contains("a cell is over the limit of 64 MiB"));
    }
}

#[test]
fn dictionary_of_one_long_value_comes_in_small_batches() {
    let folder = tempfile::tempdir().unwrap();
    let long = Arc::new(StringArray::from(vec!["x".repeat(1 << 20)]));
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int32Array::from_iter_values(0..100)) as ArrayRef),
        ("v", Arc::new(DictionaryArray::new(Int32Array::from(vec![0; 100]), long))),
    ]);
    let batch = batch.unwrap();
    for has_arrow_types in [false, true] {
        let path = folder.path().join("in.parquet");
        let properties = WriterProperties::builder()
            .set_dictionary_page_size_limit(4 << 20)
            .set_statistics_enabled(EnabledStatistics::None);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(!has_arrow_types);
        let mut writer =
            ArrowWriter::try_new_with_options(File::create(&path).unwrap(), batch.schema(), options).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        assert!(path.metadata().unwrap().len() < 2 << 20);
        let sizes: Vec<_> = TypedFile::open(&path, &ReadOptions::new())
            .unwrap()
            .rows()
            .map(|batch| batch.unwrap().num_rows())
            .collect();
        assert!(sizes.iter().sum::<usize>() == 100 && sizes.iter().all(|&rows| rows <= 64), "{sizes:?}");
    }
}

#[test]
fn short_json_rows_of_a_wide_table_come_in_small_batches() {
    let folder = tempfile::tempdir().unwrap();
    let fields: String = (0..400).map(|n| format!(",\"c{n}\":1")).collect();
    let rows: Vec<_> = [format!("{{\"id\":0{fields}}}")].into_iter().chain((1..50_000).map(|_| "{}".into())).collect();
    for text in [rows.join("\n"), format!("[{}]", rows.join(","))] {
        std::fs::write(folder.path().join("in.json"), text).unwrap();
        let file = TypedFile::open(folder.path().join("in.json"), &ReadOptions::new()).unwrap();
        let sizes: Vec<usize> = file.rows().map(|batch| batch.unwrap().num_rows()).collect();
        assert_eq!(sizes.iter().sum::<usize>(), 50_000);
        assert!(sizes.iter().all(|rows| rows * 401 <= 16 << 20), "{sizes:?}");
    }
}
