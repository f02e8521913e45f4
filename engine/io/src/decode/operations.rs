//! The column that says whether each row of an upsert is written or deletes its key.

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::DataType;
use lalian::internal::{find_name, quoted};
use lalian::{Error, Result, Rows};

const DELETES: [&str; 4] = ["d", "delete", "true", "1"];
const WRITES: [&str; 11] = ["", "u", "i", "c", "r", "create", "insert", "update", "upsert", "false", "0"];

/// Takes the column `name`, if one is named, out of `batch`, and flags the deletes.
pub(super) fn split_off(
    mut batch: RecordBatch,
    name: Option<&str>,
    source: &str,
    location: impl Fn(usize) -> String,
) -> Result<Rows> {
    let Some(name) = name else { return Ok(Rows::new(batch)) };
    let Some(column) = find_name(batch.schema_ref().fields().iter().map(|field| field.name().as_str()), name) else {
        return Err(Error::invalid(format_args!(
            "{source} has no column {}, which is to flag the deletes",
            quoted(name)
        )));
    };
    let texts = arrow_cast::cast(&batch.remove_column(column), &DataType::Utf8)
        .map_err(|error| Error::from(error).at(source))?;
    let is_delete = |(row, text): (usize, Option<&str>)| {
        let text = text.unwrap_or_default().trim();
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        if is_among(&WRITES) || is_among(&DELETES) {
            return Ok(is_among(&DELETES));
        }
        let name = quoted(name);
        let text = quoted(text);
        let deletes = DELETES.join(", ");
        let writes = WRITES[1..].join(", ");
        let message =
            format_args!("column {name}: {text} neither deletes ({deletes}) nor writes ({writes} or nothing)");
        Err(Error::invalid(message).at(location(row)))
    };
    let deletes = texts.as_string::<i32>().iter().enumerate().map(is_delete).collect::<Result<Vec<bool>>>()?;
    Ok(Rows::new(batch).deletes(BooleanArray::from(deletes)))
}
