//! Canal's flat messages: arrays of rows, with every value as text.

use lalian::ColumnType;
use lalian::internal::quoted;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Cell, Change, Object, Read, SourceTables, Target, image, parse_json, refuse_emptying, values};

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    kind: String,
    table: Option<String>,
    #[serde(rename = "isDdl", default)]
    is_ddl: bool,
    #[serde(borrow)]
    data: Option<Vec<Object<'a>>>,
    #[serde(borrow)]
    old: Option<Vec<Option<Object<'a>>>>,
    /// When it happened in the database, in milliseconds.
    es: Option<i64>,
}

fn cell<'a>(value: &'a RawValue, stored: Option<&ColumnType>) -> Read<Cell<'a>> {
    let cell = Cell::of(value)?;
    match (cell.text.as_deref(), stored) {
        // Bytes come as the ISO 8859-1 characters of the same numbers.
        (Some(text), Some(ColumnType::Binary)) => {
            let bytes = text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>();
            bytes.map(|bytes| Cell::decoded(values::hex(bytes))).map_err(|_| format!("{} is not bytes", quoted(text)))
        }
        // Quotes say nothing of a type here, so it is inferred as from CSV.
        (text, _) => Ok(Cell { is_string: text.is_some_and(|text| text.starts_with(['[', '{'])), ..cell }),
    }
}

pub(super) fn read<'a>(text: &'a str, target: &Target, tables: &SourceTables) -> Read<Vec<Change<'a>>> {
    let message: Message = parse_json(text)?;
    let is_delete = match message.kind.as_str() {
        _ if tables.is_other(message.table.as_deref()) => return Ok(Vec::new()),
        "TRUNCATE" => return refuse_emptying("truncate"),
        "ERASE" => return refuse_emptying("drop of the table"),
        "QUERY" | "TIDB_WATERMARK" => return Ok(Vec::new()),
        _ if message.is_ddl => return Ok(Vec::new()),
        "INSERT" | "UPDATE" => false,
        "DELETE" => true,
        other => return Err(format!("the type {} is unknown", quoted(other))),
    };
    tables.check(message.table.as_deref())?;
    let decode = |row| image(row, |name, value| cell(value, target.type_of(name)));
    let mut olds = message.old.into_iter().flatten();
    let source_micros = message.es.and_then(|millis| millis.checked_mul(1000));
    let change = |row| {
        let old = olds.next().flatten().filter(|_| !is_delete).map(decode).transpose()?.unwrap_or_default();
        Ok(Change { row: decode(row)?, old, is_delete, source_micros })
    };
    message.data.ok_or("the message has no \"data\"")?.into_iter().map(change).collect()
}
