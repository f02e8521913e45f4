//! Parsers for the values of options.

use lalian::Comparison;
pub(super) use lalian_io::request::values::{pair, typed_column};

pub(super) fn condition(text: &str) -> Result<(String, Comparison, String), String> {
    let (column, comparison, value) = Comparison::split(text)?;
    Ok((column.to_owned(), comparison, value.to_owned()))
}
