//! Parsers for the values of options.

use std::time::Duration;

use lalian::{ColumnType, Comparison, TableSpec};

type Parsed<T> = Result<T, String>;

#[derive(Clone)]
pub(crate) struct Types(pub(crate) Vec<(String, ColumnType)>);

impl Types {
    pub(crate) fn spec(all: &[Self]) -> TableSpec {
        all.iter().flat_map(|types| &types.0).fold(TableSpec::new(), |spec, (name, ty)| spec.column(name, ty.clone()))
    }
}

/// `NAME:TYPE,...`, where a name may hold a colon, and a type may hold both colons and commas.
pub(super) fn types(text: &str) -> Parsed<Types> {
    let (mut columns, mut rest) = (Vec::new(), text);
    while !rest.trim().is_empty() {
        let ends = rest.match_indices(',').map(|(at, _)| at).chain([rest.len()]);
        let is_open = |item: &str| {
            item.split_once(':').is_some_and(|(_, ty)| ty.matches(['(', '<']).count() > ty.matches([')', '>']).count())
        };
        let end = ends.into_iter().find(|&end| !is_open(&rest[..end])).unwrap_or(rest.len());
        columns.push(typed_column(&rest[..end])?);
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    Ok(Types(columns))
}

pub(super) fn typed_column(text: &str) -> Parsed<(String, ColumnType)> {
    let mut readings =
        text.match_indices(':').map(|(at, _)| text[at + 1..].parse().map(|ty| (text[..at].trim().to_owned(), ty)));
    let first = readings.next().ok_or_else(|| format!("{text:?} is not COL:TYPE"))?;
    first.or_else(|error| readings.find_map(Result::ok).ok_or(error))
}

pub(super) fn pair(text: &str) -> Parsed<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or_else(|| "it needs a =".into())
}

pub(super) fn condition(text: &str) -> Parsed<(String, Comparison, String)> {
    let (column, comparison, value) = Comparison::split(text)?;
    Ok((column.to_owned(), comparison, value.to_owned()))
}

pub(super) fn percent(text: &str) -> Parsed<f64> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|percent| (0.0..=100.0).contains(percent)).ok_or_else(|| "it is a number from 0 to 100".into())
}

pub(super) fn seconds(text: &str) -> Parsed<Duration> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "it is a number of seconds".into())
}

pub(super) fn size(text: &str) -> Parsed<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power =
        ["", "k", "m", "g", "t"].iter().position(|&known| known == unit.trim_end_matches('b').trim_end_matches('i'));
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32));
    bytes
        .filter(|&bytes| bytes >= f64::from(1 << 20))
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "it is a size of 1MB or more, such as 512MB or 4GB".into())
}

pub(super) fn delimiter(text: &str) -> Parsed<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"\\001" | b"\\x01" | b"^A" => Ok(1),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("it is one ASCII character other than a quote, or 'tab'".into()),
    }
}
