//! Filters on columns, and what they rule out before any row is decoded: key ranges and pages.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Scalar};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_ord::cmp;
use lalian_format::{RowId, key};

use crate::names::quoted;
use crate::slices::KeyRange;
use crate::storage::segment::Segment;
use crate::text::Zone;
use crate::{ColumnType, Error, Result, TableSchema, Value};

/// How a filter compares a column with a value. NULL passes none of them, and NaN is above every number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

const SIGNS: [(&str, Comparison); 8] = [
    ("!=", Comparison::NotEqual),
    ("<>", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("==", Comparison::Equal),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

pub(crate) const ONE_CONDITION: &str =
    "it holds several conditions: give each by itself, and all must hold; or put a value like that in quotes";

/// Whether `value` goes on with `and` or `or` and another test, which must not pass for a part of it.
fn joins_conditions(value: &str) -> bool {
    let (text, inside) = (value.trim().to_lowercase(), unquote(value));
    let is_one_quotation = text.starts_with(|quote| matches!(quote, '\'' | '"') && !inside.contains(quote));
    let is_test = |rest: &str| {
        rest.contains(['=', '<', '>'])
            || [" null", " in (", " like ", " matches "].iter().any(|word| rest.contains(word))
    };
    let joins = |word: &&str| text.split_once(word).is_some_and(|(_, rest)| is_test(rest));
    !is_one_quotation && [" and ", " or ", "&&", "||"].iter().any(joins)
}

impl Comparison {
    /// Splits `COLUMN OP VALUE` at its first operator. Spaces around the parts, and quotes around either, are dropped.
    #[doc(hidden)]
    pub fn split(text: &str) -> Result<(&str, Self, &str), &'static str> {
        let name_end =
            text.trim_start().strip_prefix('"').and_then(|rest| Some(text.len() - rest.len() + rest.find('"')?));
        let sign_at = |at: usize| SIGNS.iter().find(|(sign, _)| text[at..].starts_with(sign)).map(|found| (at, found));
        let (at, (sign, comparison)) = text
            .char_indices()
            .filter(|(at, _)| Some(*at) > name_end)
            .find_map(|(at, _)| sign_at(at))
            .ok_or("it needs one of =, !=, <, <=, > and >=")?;
        let value = &text[at + sign.len()..];
        if joins_conditions(value) {
            return Err(ONE_CONDITION);
        }
        Ok((unquote(&text[..at]), *comparison, unquote(value)))
    }

    /// `None` for a NULL.
    fn apply(self, column: &ArrayRef, value: &ArrayRef) -> Result<BooleanArray> {
        let kernel = match self {
            Self::Equal => cmp::eq,
            Self::NotEqual => cmp::neq,
            Self::Less => cmp::lt,
            Self::LessOrEqual => cmp::lt_eq,
            Self::Greater => cmp::gt,
            Self::GreaterOrEqual => cmp::gt_eq,
        };
        Ok(kernel(column, &Scalar::new(value))?)
    }
}

pub(crate) fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// A filter as the caller gave it.
pub(crate) type Condition = (String, Comparison, Value);

#[derive(Debug, Clone)]
pub(crate) struct Filter {
    pub(crate) place: usize,
    comparison: Comparison,
    value: ArrayRef,
}

impl Filter {
    pub(crate) fn new(schema: &TableSchema, (name, comparison, value): &Condition) -> Result<Self> {
        let place = schema.place(name)?;
        let role = format_args!("the filter on {}", quoted(schema.name(place)));
        Self::of_type(place, schema.ty(place), schema.zone(), *comparison, value, role)
    }

    /// `role` is what a refusal calls it.
    pub(crate) fn of_type(
        place: usize,
        ty: &ColumnType,
        zone: &Zone,
        comparison: Comparison,
        value: &Value,
        role: impl std::fmt::Display,
    ) -> Result<Self> {
        if ty.is_nested() {
            return Err(Error::invalid(format_args!("{role} cannot be compared with values of type {ty}")));
        }
        Ok(Self { place, comparison, value: value.to_array(ty, zone, role)? })
    }

    pub(crate) fn passes(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        let (values, nulls) = self.comparison.apply(column, &self.value)?.into_parts();
        Ok(nulls.map_or(values.clone(), |nulls| &values & nulls.inner()))
    }

    /// Which of `rows` lie in a page that may hold a match.
    fn in_likely_pages(
        &self,
        schema: &TableSchema,
        segment: &Segment,
        rows: std::ops::Range<RowId>,
    ) -> Result<Option<BooleanBuffer>> {
        use Comparison::*;
        // The bounds of floats leave out NaN, which is above them all.
        let is_nan = self.value.as_primitive_opt::<Float64Type>().is_some_and(|v| v.value(0).is_nan())
            || self.value.as_primitive_opt::<Float32Type>().is_some_and(|v| v.value(0).is_nan());
        let (of_min, of_max) = match self.comparison {
            _ if is_nan => return Ok(None),
            Equal => (Some(LessOrEqual), Some(GreaterOrEqual)),
            Less | LessOrEqual => (Some(self.comparison), None),
            Greater | GreaterOrEqual if !self.value.data_type().is_floating() => (None, Some(self.comparison)),
            _ => return Ok(None),
        };
        let Some(pages) = segment.page_bounds(schema, self.place)? else { return Ok(None) };
        let tests = [(of_min, &pages.mins), (of_max, &pages.maxes)].into_iter();
        let tests = tests
            .filter(|(_, bounds)| bounds.len() == pages.rows.len() && bounds.data_type() == self.value.data_type());
        let verdicts =
            tests.filter_map(|(test, bounds)| Some(test?.apply(bounds, &self.value))).collect::<Result<Vec<_>>>()?;
        let mut likely = BooleanBufferBuilder::new(rows.len());
        for (page, own) in pages.rows.iter().enumerate() {
            let shared_rows = own.end.min(rows.end).saturating_sub(own.start.max(rows.start));
            likely.append_n(shared_rows as usize, verdicts.iter().all(|v| v.is_null(page) || v.value(page)));
        }
        Ok(Some(likely.finish()))
    }
}

/// Clears the rows of `mask` that fail a filter. Its first bit is row `first`.
pub(crate) fn refine(
    filters: &[Filter],
    schema: &TableSchema,
    segment: &Segment,
    first: RowId,
    mut mask: BooleanBuffer,
) -> Result<BooleanBuffer> {
    for filter in filters {
        if let Some(likely) = filter.in_likely_pages(schema, segment, first..first + mask.len() as RowId)? {
            mask = &mask & &likely;
        }
    }
    for filter in filters {
        let (mut passed, mut candidates) = (BooleanBufferBuilder::new(mask.len()), mask.set_indices());
        passed.append_n(mask.len(), false);
        segment.scan(schema, &[filter.place], first, &mask, |_, columns| {
            let verdicts = filter.passes(&columns[0])?;
            verdicts
                .iter()
                .zip(&mut candidates)
                .filter(|(passes, _)| *passes)
                .for_each(|(_, row)| passed.set_bit(row, true));
            Ok(())
        })?;
        mask = passed.finish();
    }
    Ok(mask)
}

/// The keys that filters on the leading key columns leave possible.
pub(crate) fn key_range(filters: &[Filter], schema: &TableSchema) -> Result<KeyRange> {
    let (mut range, mut prefix) = (KeyRange::default(), Vec::new());
    for &place in schema.key_places() {
        let mut fixed = None;
        for filter in filters.iter().filter(|filter| filter.place == place) {
            let bound = [&prefix, key::encode(std::slice::from_ref(&filter.value))?.value(0)].concat();
            let equal = KeyRange::with_prefix(&bound);
            range = range.clone().intersect(match filter.comparison {
                Comparison::Equal => equal,
                Comparison::NotEqual => continue,
                Comparison::Less => KeyRange { start: Vec::new(), end: Some(equal.start) },
                Comparison::LessOrEqual => KeyRange { start: Vec::new(), end: equal.end },
                Comparison::Greater | Comparison::GreaterOrEqual => KeyRange { start: equal.start, end: None },
            });
            fixed = if filter.comparison == Comparison::Equal { Some(bound) } else { fixed };
        }
        prefix = if let Some(fixed) = fixed { fixed } else { break };
    }
    Ok(range)
}
