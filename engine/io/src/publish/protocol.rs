//! The Delta table's protocol and metadata: what it asks of a writer, and what a publish changes there.

use lalian::internal::quoted;
use lalian::{Error, Result};
use serde_json::{Value, json};
use uuid::Uuid;

use super::Destination;
use super::log::{Log, OWNER};

const VECTORS: &str = "deletionVectors";
const LOCAL_TIMES: &str = "timestampNtz";
/// The features that ask nothing of this writer, as long as no property or column below puts them to use.
const HARMLESS_FEATURES: [&str; 12] = [
    VECTORS,
    LOCAL_TIMES,
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "vacuumProtocolCheck",
    "variantType",
];
/// The features that each writer version before 7 implies.
const IMPLIED_FEATURES: [(u64, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];

fn features<'a>(protocol: &'a Value, list: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    protocol[list].as_array().into_iter().flatten().filter_map(Value::as_str)
}

pub(super) fn has_vectors(log: &Log) -> bool {
    features(&log.protocol, "readerFeatures").any(|feature| feature == VECTORS)
        && log.metadata["configuration"]["delta.enableDeletionVectors"] != "false"
}

/// What another program has turned on that a publish would break.
fn foreign_setting(log: &Log) -> Option<String> {
    for (name, value) in log.metadata["configuration"].as_object().into_iter().flatten() {
        let value = value.as_str().unwrap_or_default().to_lowercase();
        let is_in_the_way = match name.as_str() {
            "delta.appendOnly" => value == "true",
            "delta.columnMapping.mode" => value != "none",
            _ => name.starts_with("delta.constraints."),
        };
        if is_in_the_way {
            return Some(format!("the property {}", quoted(name)));
        }
    }
    if log.metadata["partitionColumns"].as_array().is_some_and(|columns| !columns.is_empty()) {
        return Some("partition columns".into());
    }
    let schema = log.metadata["schemaString"].as_str().unwrap_or_default();
    let rules =
        [r#""delta.invariants""#, r#""delta.generationExpression""#, r#""delta.identity."#, r#""nullable":false"#];
    if let Some(rule) = rules.iter().find(|rule| schema.contains(*rule)) {
        return Some(format!("a column with {rule}"));
    }
    if log.protocol["minWriterVersion"].as_u64().is_some_and(|version| version > 7) {
        return Some("a newer protocol".into());
    }
    let unknown = features(&log.protocol, "writerFeatures").find(|feature| !HARMLESS_FEATURES.contains(feature));
    unknown.map(|feature| format!("the feature {}", quoted(feature)))
}

pub(super) fn check_can_write(log: &Log, must_be_plain: bool) -> Result<()> {
    if let Some(setting) = foreign_setting(log) {
        let message =
            format_args!("it now has {setting}, which a publish cannot keep to: undo that, or use a new folder");
        return Err(Error::invalid(message));
    }
    if must_be_plain && features(&log.protocol, "readerFeatures").any(|feature| feature == VECTORS) {
        return Err(Error::invalid("its readers need deletion vectors already: a plain table needs a new folder"));
    }
    Ok(())
}

/// `protocol` with `feature`, which only versions 3 and 7 can name.
fn with_feature(mut protocol: Value, feature: &str) -> Value {
    let version = protocol["minWriterVersion"].as_u64().unwrap_or_default();
    if version < 7 {
        let implied = IMPLIED_FEATURES.iter().filter(|(since, _)| *since <= version).map(|(_, name)| *name);
        protocol["writerFeatures"] = implied.collect();
        protocol["minWriterVersion"] = 7.into();
    }
    if protocol["minReaderVersion"] != 3 {
        protocol["readerFeatures"] =
            if protocol["minReaderVersion"] == 2 { json!(["columnMapping"]) } else { json!([]) };
        protocol["minReaderVersion"] = 3.into();
    }
    for list in ["readerFeatures", "writerFeatures"] {
        if let Some(known) = protocol[list].as_array_mut().filter(|known| !known.contains(&feature.into())) {
            known.push(feature.into());
        }
    }
    protocol
}

/// Gives the fields of `new` what `old` says of those of the same name, such as comments.
fn keep_field_metadata(new: &mut Value, old: &Value) {
    if let Some(element) = new.get_mut("elementType") {
        keep_field_metadata(element, &old["elementType"]);
    }
    for field in new.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        let mut former = old["fields"].as_array().into_iter().flatten();
        if let Some(former) = former.find(|former| former["name"] == field["name"] && former["metadata"].is_object()) {
            field["metadata"] = former["metadata"].clone();
            keep_field_metadata(&mut field["type"], &former["type"]);
        }
    }
}

impl Destination {
    /// The `protocol` and `metaData` actions, where they change.
    pub(super) fn table_actions(&self, now_millis: u64) -> Vec<Value> {
        let mut protocol = self.log.protocol.clone();
        let mut metadata = self.log.metadata.clone();
        if self.log.len == 0 {
            protocol = json!({"minReaderVersion": 1, "minWriterVersion": 1});
            metadata = json!({
                "id": Uuid::new_v4().to_string(),
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": [],
                "createdTime": now_millis,
                "configuration": {OWNER: self.owner},
            });
            if self.uses_vectors {
                protocol = with_feature(protocol, VECTORS);
                metadata["configuration"]["delta.enableDeletionVectors"] = "true".into();
            }
        }
        if self.schema.has_local_times() {
            protocol = with_feature(protocol, LOCAL_TIMES);
        }
        let known =
            metadata["schemaString"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(Value::Null);
        let mut schema = self.schema.json.clone();
        keep_field_metadata(&mut schema, &known);
        if schema != known {
            metadata["schemaString"] = schema.to_string().into();
        }

        let mut actions = Vec::new();
        if protocol != self.log.protocol {
            actions.push(json!({"protocol": protocol}));
        }
        if metadata != self.log.metadata {
            actions.push(json!({"metaData": metadata}));
        }
        actions
    }
}
