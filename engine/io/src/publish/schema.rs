//! A table's columns in Delta's types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use lalian::internal::quoted;
use lalian::{ColumnType, Error, Result, TableSpec};
use serde_json::{Value, json};

pub(super) struct DeltaSchema {
    /// What a file that is written for Delta holds.
    pub(super) arrow: SchemaRef,
    pub(super) json: Value,
    /// The first column whose type Delta lacks, with that and what stands for it.
    pub(super) retyped: Option<String>,
}

/// The nearest type that Delta has and that loses nothing.
fn nearest(ty: &ColumnType) -> ColumnType {
    use ColumnType::*;
    match ty {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal(20, 0),
        Time => String,
        List(item) => List(nearest(item).into()),
        Struct(fields) => Struct(fields.iter().map(|(name, ty)| (name.clone(), nearest(ty))).collect()),
        other => other.clone(),
    }
}

fn describe(ty: &ColumnType) -> Value {
    use ColumnType::*;
    let field = |(name, ty): &(std::string::String, ColumnType)| json!({"name": name, "type": describe(ty), "nullable": true, "metadata": {}});
    match ty {
        Bool => "boolean".into(),
        Int8 => "byte".into(),
        Int16 => "short".into(),
        Int32 => "integer".into(),
        Int64 => "long".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Timestamp => "timestamp_ntz".into(),
        TimestampTz => "timestamp".into(),
        List(item) => json!({"type": "array", "elementType": describe(item), "containsNull": true}),
        Struct(fields) => json!({"type": "struct", "fields": fields.iter().map(field).collect::<Vec<_>>()}),
        named_alike => named_alike.to_string().into(),
    }
}

/// Delta finds a column, or a field of a struct, in any letter case. `outer` is the path to `fields`.
fn check_names(fields: &[(String, ColumnType)], outer: &str) -> Result<()> {
    let mut names = HashMap::new();
    for (name, ty) in fields {
        let path = format!("{outer}{name}");
        if let Some(other) = names.insert(name.to_lowercase(), path.clone()) {
            let message = format!(
                "Delta cannot tell {} from {}, which differs only in letter case",
                quoted(&path),
                quoted(&other)
            );
            return Err(Error::invalid(message));
        }
        let mut inner = ty;
        while let ColumnType::List(item) = inner {
            inner = item;
        }
        if let ColumnType::Struct(fields) = inner {
            check_names(fields, &format!("{path}."))?;
        }
    }
    Ok(())
}

impl DeltaSchema {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let spec = TableSpec::from_arrow(schema)?;
        let columns: Vec<_> = spec.columns().iter().map(|(name, ty)| (name.clone(), nearest(ty))).collect();
        check_names(&columns, "")?;
        let retyped = spec.columns().iter().zip(&columns).find(|(spec, delta)| spec != delta);
        let fields: Vec<_> = columns.iter().map(|(name, ty)| Field::new(name, ty.to_arrow("UTC"), true)).collect();
        Ok(Self {
            arrow: Arc::new(Schema::new(fields)),
            retyped: retyped.map(|((name, spec), (_, delta))| {
                format!("Delta has no {spec}, so column {} is {delta} there", quoted(name))
            }),
            json: describe(&ColumnType::Struct(columns)),
        })
    }

    pub(super) fn has_local_times(&self) -> bool {
        // This ends both "type" and "elementType", and in a name its quotes would be escaped.
        self.json.to_string().contains(r#"ype":"timestamp_ntz""#)
    }
}
