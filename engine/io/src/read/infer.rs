//! Finds the type that holds every value of a column of text and loses nothing. Where in doubt, it is text.

use lalian::{ColumnType, TableSpec, text};
use serde_json::value::RawValue;

use super::json::{Object, text_of};
use super::text_batch::TextBatch;

/// A float holds any number of this many digits. A longer key is likelier an identifier than a number.
const SAFE_DIGITS: usize = 15;
const DEEPEST_NESTING: usize = 16;
/// An object with more names than this is a map, whose names are data.
const MOST_STRUCT_FIELDS: usize = 256;

/// What the values so far have in common.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Guess {
    #[default]
    NoValues,
    Number(Number),
    /// Booleans, dates or timestamps.
    Spelled(ColumnType),
    /// The type that a Parquet or Arrow file gives.
    Stored(ColumnType),
    List(Box<Guess>),
    Struct(Vec<(String, Guess)>),
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Number {
    fits_integer: bool,
    fits_float: bool,
    is_long: bool,
    /// False while there were only `NaN` and `inf`, which are also words.
    has_digits: bool,
}

pub(super) fn guess_columns(batch: &TextBatch, spec: &TableSpec) -> Vec<(String, Guess)> {
    let guess = |cells: &super::text_batch::Cells| {
        let mut guess = if spec.column_type(&cells.name).is_some() { Guess::Text } else { Guess::NoValues };
        for (row, text) in cells.texts.iter().enumerate() {
            match text {
                _ if matches!(guess, Guess::Text) => break,
                Some(text) if batch.is_json => guess.merge(Guess::of_json(text, cells.strings.value(row), 0)),
                Some(text) => guess.merge(Guess::of_text(text)),
                None => {}
            }
        }
        (cells.name.clone(), guess)
    };
    batch.columns.iter().map(guess).collect()
}

impl Guess {
    fn of_text(text: &str) -> Self {
        match Number::of(text) {
            Some(number) => Self::Number(number),
            None if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                Self::Spelled(ColumnType::Bool)
            }
            None => text::time_type(text).map_or(Self::Text, Self::Spelled),
        }
    }

    fn of_json(text: &str, is_string: bool, depth: usize) -> Self {
        let of_value = |value: &RawValue| match text_of(value) {
            Ok((text, is_string)) => text.map_or(Self::NoValues, |text| Self::of_json(&text, is_string, depth + 1)),
            Err(_) => Self::Text,
        };
        match text.as_bytes().first() {
            _ if is_string => text::time_type(text).map_or(Self::Text, Self::Spelled),
            Some(b'[' | b'{') if depth >= DEEPEST_NESTING => Self::Text,
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(text).map_or(Self::Text, |items| {
                let mut item = Self::NoValues;
                items.into_iter().for_each(|value| item.merge(of_value(value)));
                Self::List(Box::new(item))
            }),
            Some(b'{') => serde_json::from_str(text).map_or(Self::Text, |Object(fields)| {
                let mut object = Self::Struct(Vec::new());
                object.merge(Self::Struct(
                    fields.into_iter().map(|(name, value)| (name.into_owned(), of_value(value))).collect(),
                ));
                object
            }),
            _ => Self::of_text(text),
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Number(own), Self::Number(other)) => {
                own.fits_integer &= other.fits_integer;
                own.fits_float &= other.fits_float;
                own.is_long |= other.is_long;
                own.has_digits |= other.has_digits;
            }
            (_, Self::NoValues) | (Self::Stored(_), _) => {}
            (Self::NoValues, other) | (_, other @ Self::Stored(_)) => *self = other,
            (Self::Spelled(own), Self::Spelled(other)) if *own == other => {}
            (Self::List(own), Self::List(other)) => own.merge(*other),
            (Self::Struct(own), Self::Struct(others)) if own.len().max(others.len()) <= MOST_STRUCT_FIELDS => {
                for (name, guess) in others {
                    match own.iter_mut().find(|field| field.0 == name) {
                        Some(field) => field.1.merge(guess),
                        None => own.push((name, guess)),
                    }
                }
            }
            _ => *self = Self::Text,
        }
    }

    pub(super) fn column_type(self, is_key: bool) -> ColumnType {
        match self {
            Self::Number(number) if number.fits_integer && !(is_key && number.is_long) => ColumnType::Int64,
            Self::Number(number) if number.fits_float && number.has_digits && !is_key => ColumnType::Float64,
            Self::Spelled(ty) | Self::Stored(ty) => ty,
            Self::List(item) if !is_key => ColumnType::List(Box::new(item.column_type(false))),
            Self::Struct(fields) if !is_key && (1..=MOST_STRUCT_FIELDS).contains(&fields.len()) => {
                ColumnType::Struct(fields.into_iter().map(|(name, guess)| (name, guess.column_type(false))).collect())
            }
            _ => ColumnType::String,
        }
    }
}

impl Number {
    fn of(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let whole = unsigned.bytes().take_while(u8::is_ascii_digit).count();
        if whole > 1 && unsigned.starts_with('0') {
            return None;
        }
        if whole > 0 && whole == unsigned.len() {
            let is_long = whole > SAFE_DIGITS;
            let in_range = !is_long || text.parse::<i64>().is_ok();
            return Some(Self {
                fits_integer: in_range,
                fits_float: !is_long || (in_range && is_exact(text)),
                is_long,
                has_digits: true,
            });
        }
        let rest = &unsigned[whole..];
        let is_short = unsigned.len() <= SAFE_DIGITS + 1
            && rest.len() > 1
            && rest.starts_with('.')
            && rest[1..].bytes().all(|b| b.is_ascii_digit());
        let has_digits = !matches!(text, "NaN" | "nan" | "inf" | "-inf" | "Inf" | "-Inf" | "Infinity" | "-Infinity");
        let is_numeral = || rest.starts_with(['.', 'e', 'E']) && !rest.ends_with('.') && is_exact(text);
        (is_short || !has_digits || is_numeral()).then_some(Self {
            fits_integer: false,
            fits_float: true,
            is_long: false,
            has_digits,
        })
    }
}

/// Whether the nearest float, printed to as many digits as `text` has, gives those digits back.
fn is_exact(text: &str) -> bool {
    let significant = |text: &str| {
        let digits: String =
            text.split(['e', 'E']).next().unwrap_or_default().chars().filter(char::is_ascii_digit).collect();
        digits.trim_matches('0').to_owned()
    };
    let (Ok(value), digits) = (text.parse::<f64>(), significant(text)) else { return false };
    value.is_finite()
        && (significant(&format!("{value:e}")) == digits
            || (digits.len() == 17 && significant(&format!("{value:.16e}")) == digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inferred(values: &[&str], is_key: bool) -> String {
        let mut guess = Guess::NoValues;
        values.iter().for_each(|text| guess.merge(Guess::of_text(text)));
        guess.column_type(is_key).to_string()
    }

    #[test]
    fn inference_loses_nothing() {
        let cases: [(&[&str], &str); 14] = [
            (&["0", "-7", "9223372036854775807"], "int64"),
            (&["1", "2.50", "1e300", "NaN", ".5"], "float64"),
            (&["0.30000000000000004", "0.10000000000000001"], "float64"),
            (&["9007199254740993", "0.5"], "string"),
            (&["0.123456789012345678901"], "string"),
            (&["1000000000000000000000000"], "string"),
            (&["1e999"], "string"),
            (&["1e-999"], "string"),
            (&["007"], "string"),
            (&["+1"], "string"),
            (&["NaN", "inf"], "string"),
            (&["TRUE", "false"], "bool"),
            (&["2024-01-31", "2024-01-31 08:00"], "string"),
            (&[], "string"),
        ];
        for (values, ty) in cases {
            assert_eq!(inferred(values, false), ty, "{values:?}");
        }
        assert_eq!([inferred(&["1.5"], true), inferred(&["1234567890123456"], true)], ["string", "string"]);
    }

    #[test]
    fn nested_json_becomes_lists_and_structs() {
        let mut guess = Guess::of_json(r#"{"tags":[],"n":1}"#, false, 0);
        guess.merge(Guess::of_json(r#"{"n":2.5,"tags":["7",null],"on":"2024-01-31"}"#, false, 0));
        assert_eq!(guess.column_type(false).to_string(), "struct<tags:list<string>,n:float64,on:date>");
    }
}
