//! Each folder of `src` is a layer, and may import only those before it.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::Regex;

const LAYERS: [&str; 14] = [
    "error",
    "fs",
    "runtime",
    "kernel",
    "values",
    "schema",
    "storage",
    "events",
    "read",
    "compaction",
    "write",
    "upkeep",
    "table",
    "store",
];
const LOOSE_FILES: [&str; 2] = ["lib.rs", "limits.rs"];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The layer behind each name that can follow `crate::`: a layer itself, or a type that `lib.rs` exports from one.
fn layers_by_name() -> HashMap<String, usize> {
    let mut layers: HashMap<_, _> = LAYERS.iter().enumerate().map(|(layer, name)| (name.to_string(), layer)).collect();
    let root = std::fs::read_to_string(src().join("lib.rs")).unwrap();
    for export in Regex::new(r"(?m)^pub use crate::(\w+)::([^;]+);").unwrap().captures_iter(&root) {
        let layer = layers[&export[1]];
        let types = words(&export[2]).filter(|word| word.starts_with(char::is_uppercase));
        layers.extend(types.map(|name| (name.to_owned(), layer)));
    }
    layers
}

/// The names that `source` takes from layers after `layer`. Comments and unit tests may name anything.
fn upward_imports(source: &str, layer: usize) -> Vec<String> {
    let product = source.split("#[cfg(test)]").next().unwrap();
    let code: String = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let layers = layers_by_name();
    let paths = Regex::new(r"crate::(\w+|\{[^}]*\})").unwrap();
    let names = paths.captures_iter(&code).flat_map(|path| words(path.get(1).unwrap().as_str()));
    names.filter(|&name| layers.get(name).is_some_and(|&other| other > layer)).map(String::from).collect()
}

#[test]
fn no_layer_imports_a_later_one() {
    for (layer, name) in LAYERS.iter().enumerate() {
        for file in files_under(&src().join(name)) {
            let found = upward_imports(&std::fs::read_to_string(&file).unwrap(), layer);
            assert!(found.is_empty(), "{} imports {found:?}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_found_by_its_path_or_its_type() {
    let source = "use crate::write::load;\nuse crate::{Error, Table};\n// crate::store";
    assert_eq!(upward_imports(source, 6), ["write", "Table"]);
}

#[test]
fn every_file_is_in_a_layer() {
    for entry in src().read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(LAYERS.contains(&name.as_str()) || LOOSE_FILES.contains(&name.as_str()), "{name} is in no layer");
    }
}
