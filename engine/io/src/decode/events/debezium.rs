//! Debezium's envelope, as Kafka Connect's JSON converter writes it with a schema or without.

use std::collections::HashMap;

use lalian::ColumnType;
use lalian::internal::quoted;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Cell, Change, Image, Object, Read, SourceTables, Target, image, parse_json, refuse_emptying, refuse_unsent, values,
};

/// What stands for a large value that did not change: in text, in bytes, in arrays of those, of numbers and of
/// UUIDs, and in a map.
const UNAVAILABLE: [&str; 8] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    "[95.0,95.0,100.0,101.0,98.0,101.0,122.0,105.0,117.0,109.0,95.0,117.0,110.0,97.0,118.0,97.0,105.0,108.0,97.0,98.0,108.0,101.0,95.0,118.0,97.0,108.0,117.0,101.0]",
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

#[derive(Deserialize)]
struct Event<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<Object<'a>>,
    #[serde(borrow)]
    after: Option<Object<'a>>,
    source: Option<Source>,
    /// A change of schema has this in place of `op`.
    ddl: Option<String>,
    /// And the start or end of a transaction has this.
    status: Option<String>,
    ts_ms: Option<i64>,
}

#[derive(Deserialize)]
struct Source {
    table: Option<String>,
    ts_ms: Option<i64>,
    ts_us: Option<i64>,
}

/// Kafka Connect's description of a value.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Field {
    field: String,
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    parameters: HashMap<String, String>,
    fields: Vec<Field>,
    items: Option<Box<Field>>,
}

/// The columns of the last schema that was seen, which is nearly always the next one too.
#[derive(Default)]
pub(super) struct Schemas<'a> {
    text: &'a str,
    columns: Vec<Field>,
}

pub(super) fn read<'a>(
    text: &'a str,
    target: &Target,
    tables: &SourceTables,
    schemas: &mut Schemas<'a>,
) -> Read<Vec<Change<'a>>> {
    let Object(fields) = parse_json(text)?;
    let field = |name: &str| fields.iter().find(|field| field.0 == name).map(|field| field.1.get());
    let (payload, schema) =
        (field("payload").unwrap_or(text), field("schema").filter(|_| field("payload").is_some()).unwrap_or("null"));
    let Some(event) = parse_json::<Option<Event>>(payload)? else { return Ok(Vec::new()) };
    let table = event.source.as_ref().and_then(|source| source.table.as_deref());
    if tables.is_other(table) {
        return Ok(Vec::new());
    }
    if schemas.text != schema {
        let envelope = parse_json::<Option<Field>>(schema)?.unwrap_or_default();
        let row = envelope.fields.into_iter().find(|field| field.field == "after" || field.field == "before");
        *schemas = Schemas { text: schema, columns: row.map(|row| row.fields).unwrap_or_default() };
    }
    let decode = |row: Object<'a>| -> Read<Image<'a>> {
        image(row, |name, value| {
            cell(value, schemas.columns.iter().find(|column| column.field == name), target.type_of(name))
        })
    };
    let source_micros = event.source.as_ref().and_then(|source| source.ts_us.or(source.ts_ms?.checked_mul(1000)));
    let (row, old, is_delete) = match event.op.as_deref() {
        Some("c" | "r" | "u") => (event.after.ok_or("the event has no \"after\"")?, event.before, false),
        Some("d") => (event.before.ok_or("the delete has no \"before\" to give its key")?, None, true),
        Some("t") => return refuse_emptying("truncate"),
        // A message that an application wrote into the database's log.
        Some("m") => return Ok(Vec::new()),
        Some(other) => return Err(format!("the operation {} is unknown", quoted(other))),
        None if event.ddl.as_ref().is_some_and(|ddl| ddl.trim_start().to_lowercase().starts_with("truncate")) => {
            return refuse_emptying("truncate");
        }
        None if event.ddl.is_some() || (event.status.is_some() && payload.contains("\"event_count\"")) => {
            return Ok(Vec::new());
        }
        // A heartbeat has a time and nothing else.
        None if event.ts_ms.is_some() && parse_json::<Object>(payload)?.0.len() == 1 => return Ok(Vec::new()),
        None => return Err("this is no Debezium event: it has no \"op\"".into()),
    };
    tables.check(table)?;
    let row = decode(row)?;
    // PostgreSQL sends a changed key as a delete and then a create.
    if let Some((name, _)) = row.iter().find(|field| field.1.is_unsent && event.op.as_deref() == Some("c")) {
        return Err(refuse_unsent(name));
    }
    Ok(vec![Change { row, old: old.map(decode).transpose()?.unwrap_or_default(), is_delete, source_micros }])
}

fn cell<'a>(value: &'a RawValue, field: Option<&Field>, stored: Option<&ColumnType>) -> Read<Cell<'a>> {
    let cell = Cell::of(value)?;
    let declared = field.and_then(Field::column_type);
    let decoded = match cell.text.as_deref() {
        None => None,
        Some(text) if UNAVAILABLE.contains(&text) => return Ok(Cell { is_unsent: true, declared, ..Cell::default() }),
        Some(text) => match field {
            Some(field) => field.decode(text, cell.is_string)?,
            None => decode_by_column(text, cell.is_string, stored)?,
        },
    };
    Ok(Cell { declared, ..decoded.map_or(cell, Cell::decoded) })
}

fn variable_decimal(text: &str) -> Read<String> {
    #[derive(Deserialize)]
    struct Variable {
        scale: i32,
        value: String,
    }
    parse_json(text).and_then(|Variable { scale, value }| values::decimal(&value, scale))
}

/// With no schema in the event, the table's types decide.
fn decode_by_column(text: &str, is_string: bool, stored: Option<&ColumnType>) -> Read<Option<String>> {
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    match (stored, is_string) {
        (Some(ColumnType::Date), false) => values::date(text).map(Some),
        (Some(ColumnType::Decimal(_, scale)), true) if !is_number() => values::decimal(text, (*scale).into()).map(Some),
        (Some(ColumnType::Decimal(..)), false) if text.starts_with('{') => variable_decimal(text).map(Some),
        (Some(ColumnType::Binary), true) => values::base64(text).map(|bytes| Some(values::hex(bytes))),
        (Some(ColumnType::Time | ColumnType::Timestamp | ColumnType::TimestampTz), false) => Err(format!(
            "{text} may count milliseconds, microseconds or nanoseconds: send the events with their schema"
        )),
        _ => Ok(None),
    }
}

impl Field {
    /// The last part of the name of its logical type, if that is one of Debezium's or Kafka Connect's.
    fn logical(&self) -> &str {
        let described = self
            .name
            .as_deref()
            .filter(|name| name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka.connect.data."));
        described.and_then(|name| name.rsplit('.').next()).unwrap_or_default()
    }

    fn parameter<N: std::str::FromStr>(&self, name: &str) -> Option<N> {
        self.parameters.get(name)?.parse().ok()
    }

    fn decode(&self, text: &str, is_string: bool) -> Read<Option<String>> {
        let logical = self.logical();
        let per_second =
            [("Nano", 1_000_000_000), ("Micro", 1_000_000)].into_iter().find(|unit| logical.starts_with(unit.0));
        let micros = || values::micros(text, per_second.map_or(1000, |unit| unit.1));
        match logical {
            "Date" => values::date(text).map(Some),
            "Time" | "MicroTime" | "NanoTime" => values::time_of_day(micros()?).map(Some),
            "Timestamp" | "MicroTimestamp" | "NanoTimestamp" => values::timestamp(micros()?).map(Some),
            "Decimal" if is_string => {
                values::decimal(text, self.parameter("scale").ok_or("its schema gives no scale")?).map(Some)
            }
            "VariableScaleDecimal" => variable_decimal(text).map(Some),
            _ if self.kind == "bytes" && is_string => values::base64(text).map(|bytes| Some(values::hex(bytes))),
            _ if self
                .items
                .as_ref()
                .is_some_and(|item| item.kind != "string" && (item.kind == "bytes" || !item.logical().is_empty())) =>
            {
                let decode = |value: Option<&RawValue>| {
                    let cell = value.map(|value| cell(value, self.items.as_deref(), None)).transpose()?;
                    Ok(cell.and_then(|cell| cell.text).map(|text| text.into_owned()))
                };
                let items =
                    parse_json::<Vec<Option<&RawValue>>>(text)?.into_iter().map(decode).collect::<Read<Vec<_>>>()?;
                Ok(Some(serde_json::Value::from(items).to_string()))
            }
            _ => Ok(None),
        }
    }

    fn column_type(&self) -> Option<ColumnType> {
        Some(match (self.logical(), self.kind.as_str()) {
            ("Date", _) => ColumnType::Date,
            ("Time" | "MicroTime" | "NanoTime", _) => ColumnType::Time,
            ("Timestamp" | "MicroTimestamp" | "NanoTimestamp", _) => ColumnType::Timestamp,
            ("ZonedTimestamp", _) => ColumnType::TimestampTz,
            ("Decimal", _) => {
                let precision: u8 = self.parameter("connect.decimal.precision").unwrap_or(38);
                format!("decimal({},{})", precision.min(38), self.parameter::<u8>("scale")?).parse().ok()?
            }
            (_, "boolean") => ColumnType::Bool,
            (_, "bytes") => ColumnType::Binary,
            (_, "float") => ColumnType::Float32,
            (_, "double") => ColumnType::Float64,
            (_, "array") => ColumnType::List(Box::new(self.items.as_ref()?.column_type()?)),
            (_, kind) => kind.parse().ok()?,
        })
    }
}
