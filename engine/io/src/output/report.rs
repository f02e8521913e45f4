use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::{Field, Schema};
use lalian::{Batches, Commit, Result};

use crate::output::JSON_TEXT;

const BATCH_COMMITS: usize = 4096;

/// Commits as rows, with their times in `timezone`: the log of a table, or the report of a write.
pub fn commit_rows(
    mut commits: impl Iterator<Item = Result<Commit>> + Send + 'static,
    timezone: &str,
) -> Result<Batches> {
    let schema = to_batch(&[], timezone)?.schema();
    let timezone = timezone.to_owned();
    let batches = std::iter::from_fn(move || match commits.by_ref().take(BATCH_COMMITS).collect::<Result<Vec<_>>>() {
        Ok(some) if some.is_empty() => None,
        some => Some(some.and_then(|some| to_batch(&some, &timezone))),
    });
    Ok(Batches::new(schema, batches))
}

fn micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .map_or_else(|before| -(before.duration().as_micros() as i64), |after| after.as_micros() as i64)
}

fn json_object<V: Clone + Into<serde_json::Value>>(pairs: &[(String, V)]) -> Option<String> {
    (!pairs.is_empty()).then(|| serde_json::Value::from_iter(pairs.iter().cloned()).to_string())
}

fn to_batch(commits: &[Commit], timezone: &str) -> Result<RecordBatch> {
    let count = |of: fn(&Commit) -> Option<u64>| -> ArrayRef {
        Arc::new(commits.iter().map(|commit| of(commit).map(|count| count as i64)).collect::<Int64Array>())
    };
    let time = |of: fn(&Commit) -> Option<SystemTime>| -> ArrayRef {
        Arc::new(
            commits
                .iter()
                .map(|commit| of(commit).map(micros))
                .collect::<TimestampMicrosecondArray>()
                .with_timezone(timezone),
        )
    };
    let text =
        |of: fn(&Commit) -> Option<String>| -> ArrayRef { Arc::new(commits.iter().map(of).collect::<StringArray>()) };
    let columns = [
        ("version", count(|commit| Some(commit.version()))),
        ("at", time(Commit::at)),
        ("committed_at", time(|commit| Some(commit.committed_at()))),
        ("operation", text(|commit| Some(commit.operation().to_string()))),
        ("label", text(|commit| commit.label().map(str::to_owned))),
        ("skipped", Arc::new(commits.iter().map(|commit| Some(commit.skipped())).collect::<BooleanArray>())),
        ("rows", count(|commit| Some(commit.rows()))),
        ("inserted", count(Commit::inserted)),
        ("updated", count(Commit::updated)),
        ("deleted", count(Commit::deleted)),
        ("unchanged", count(Commit::unchanged)),
        ("duplicates", count(|commit| Some(commit.duplicates()))),
        ("late", count(Commit::late)),
        ("rejected", count(|commit| Some(commit.rejected()))),
        ("purged", count(|commit| Some(commit.purged()))),
        ("unmatched", count(|commit| Some(commit.unmatched()))),
        ("warnings", count(|commit| Some(commit.warnings()))),
        ("failed_checks", text(|commit| json_object(commit.failed_checks()))),
        ("meta", text(|commit| json_object(commit.meta()))),
    ];
    let fields = columns.iter().map(|(name, values)| {
        let extension =
            matches!(*name, "meta" | "failed_checks").then(|| (JSON_TEXT.0.to_owned(), JSON_TEXT.1.to_owned()));
        Field::new(*name, values.data_type().clone(), true).with_metadata(HashMap::<_, _>::from_iter(extension))
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok(RecordBatch::try_new(schema, columns.into_iter().map(|(_, values)| values).collect())?)
}
