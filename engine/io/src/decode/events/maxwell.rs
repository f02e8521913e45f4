//! Maxwell's rows.

use lalian::ColumnType;
use lalian::internal::quoted;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Cell, Change, Object, Read, SourceTables, Target, image, parse_json, refuse_emptying, values};

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: String,
    table: Option<String>,
    #[serde(borrow)]
    data: Option<Object<'a>>,
    #[serde(borrow)]
    old: Option<Object<'a>>,
    /// In seconds, for a row.
    ts: Option<i64>,
}

fn cell<'a>(value: &'a RawValue, stored: Option<&ColumnType>) -> Read<Cell<'a>> {
    let cell = Cell::of(value)?;
    match (cell.text.as_deref(), stored) {
        (Some(text), Some(ColumnType::Binary)) => Ok(Cell::decoded(values::hex(values::base64(text)?))),
        _ => Ok(cell),
    }
}

pub(super) fn read<'a>(text: &'a str, target: &Target, tables: &SourceTables) -> Read<Vec<Change<'a>>> {
    let event: Event = parse_json(text)?;
    let is_delete = match event.kind.as_str() {
        _ if tables.is_other(event.table.as_deref()) => return Ok(Vec::new()),
        "insert" | "update" | "bootstrap-insert" => false,
        "delete" => true,
        "table-drop" | "database-drop" => return refuse_emptying("drop"),
        "bootstrap-start" | "bootstrap-complete" | "table-create" | "table-alter" | "database-create"
        | "database-alter" => return Ok(Vec::new()),
        other => return Err(format!("the type {} is unknown", quoted(other))),
    };
    tables.check(event.table.as_deref())?;
    let decode = |row| image(row, |name, value| cell(value, target.type_of(name)));
    let row = decode(event.data.ok_or("the event has no \"data\"")?)?;
    let old = event.old.map(decode).transpose()?.unwrap_or_default();
    Ok(vec![Change { row, old, is_delete, source_micros: event.ts.and_then(|seconds| seconds.checked_mul(1_000_000)) }])
}
