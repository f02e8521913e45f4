//! The `sql` command, which is there only in a build with that feature.

use crate::args::SqlArgs;
use crate::failure::Failure;

#[cfg(not(feature = "sql"))]
pub(crate) fn sql(_: &SqlArgs) -> Result<(), Failure> {
    let how = "this build has no SQL: install one with `cargo install --path engine/cli --features sql`";
    Err(lalian::Error::invalid(how).into())
}

#[cfg(feature = "sql")]
pub(crate) fn sql(args: &SqlArgs) -> Result<(), Failure> {
    use lalian::{Error, WriteOptions};
    use lalian_sql::{Job, Outcome};

    let script = match (&args.file, &args.query) {
        (Some(path), _) => std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?,
        (None, Some(query)) => query.clone(),
        (None, None) => {
            std::io::read_to_string(std::io::stdin()).map_err(|cause| Error::io("read", "-".as_ref(), &cause))?
        }
    };
    let write = args.max_delete.into_iter().fold(args.commit.options(), WriteOptions::max_delete_percent);
    let job = Job::new().options(args.commit.writer.options()).read(args.input.options(args.output.null.as_ref()));
    let job = args.commit.label.iter().fold(job.write(write), Job::label);
    let job = args.tables.iter().fold(job, |job, (name, path)| job.table(name, path));
    let job = args.vars.iter().fold(job, |job, (name, value)| job.var(name, value));
    let (output, mut has_rows) = (args.output.output(None)?, false);
    job.run(&script, |outcome| match outcome {
        Outcome::Rows(_) if std::mem::replace(&mut has_rows, true) && args.output.output.is_some() => {
            Err(Error::invalid("-o holds the rows of one query, and this is a second"))
        }
        Outcome::Rows(rows) => args.output.write_as(&output, rows),
        Outcome::Commit { commit, table, .. } => {
            crate::write::after_commit(&commit, &table, &args.commit);
            crate::write::close(table);
            Ok(())
        }
        _ => Ok(()),
    })?;
    Ok(())
}
