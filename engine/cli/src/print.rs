//! What the command says on standard output and standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use lalian::arrow_array::RecordBatch;
use lalian::text::{Printer, quoted};
use lalian::{Batches, Commit, Operation, Table};
use lalian_io::{Format, Output, commit_rows, escape_controls};

use crate::args::{CommitArgs, OutputArgs};
use crate::failure::Failure;

/// One line on standard error. Unlike `eprintln!`, it does not panic if no one is reading.
pub(crate) fn tell(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", escape_controls(&message.to_string()));
}

/// One line on standard output.
pub(crate) fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", escape_controls(&line.to_string()));
}

impl OutputArgs {
    pub(crate) fn output(&self) -> Result<Output, Failure> {
        let to_terminal = self.output.is_none() && std::io::stdout().is_terminal();
        let format = match (self.format, &self.output) {
            (Some(format), _) if format.is_binary() && to_terminal => {
                return Err(Failure::Usage(
                    "that format is no text: name a file with -o, or redirect the output".into(),
                ));
            }
            (Some(format), _) => format,
            (None, Some(path)) => Format::of_path(path).ok_or_else(|| {
                Failure::Usage(format!("the extension of {} names no format: choose one with --format", path.display()))
            })?,
            (None, None) if to_terminal => Format::Table,
            (None, None) => Format::Csv,
        };
        Ok(Output::new(format).null(self.null.clone().unwrap_or_default()))
    }

    pub(crate) fn write(&self, rows: Batches) -> Result<(), Failure> {
        match &self.output {
            Some(path) => self.output()?.write_file(rows, path)?,
            None => drop(to_stdout(&self.output()?, rows)?),
        }
        Ok(())
    }
}

/// Returns `false` if the reader went away.
pub(crate) fn to_stdout(output: &Output, rows: Batches) -> lalian::Result<bool> {
    output.write(rows, std::io::stdout(), "standard output")
}

/// A number with its thousands set off.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn time_of(row: &RecordBatch) -> lalian::Result<String> {
    let mut text = Vec::new();
    Printer::new(&row["at"])?.write(0, &mut text);
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn summary(commit: &Commit, at: &str) -> String {
    let mut line = format!("version {}: {}", commit.version(), commit.operation());
    match commit.operation() {
        Operation::Alter | Operation::Rollback => {}
        Operation::Expire | Operation::Purge => line += &format!(" of {}", counted(commit.rows(), "stored row")),
        _ => line += &format!(" of {}", counted(commit.rows(), "row")),
    }
    if !at.is_empty() {
        line += &format!(" at {at}");
    }
    let counts = [
        (commit.inserted(), "inserted"),
        (commit.updated(), "updated"),
        (commit.deleted(), "deleted"),
        (commit.unchanged(), "unchanged"),
        (commit.late(), "late"),
        (Some(commit.duplicates()), "overridden within the load"),
    ];
    let shown =
        counts.into_iter().filter_map(|(count, what)| Some(format!("{} {what}", grouped(count.filter(|&n| n > 0)?))));
    [line].into_iter().chain(shown).collect::<Vec<_>>().join(", ")
}

/// The commit has landed, so a failure to say so is only a warning.
pub(crate) fn report(commit: &Commit, table: &Table, args: &CommitArgs) {
    let print = || {
        let rows = || commit_rows([Ok(commit.clone())].into_iter(), table.schema()?.timezone());
        if commit.skipped() {
            tell(format_args!(
                "skipped: version {} has the label {}",
                commit.version(),
                quoted(commit.label().unwrap_or_default())
            ));
        }
        match args.json {
            true => drop(to_stdout(&Output::new(Format::JsonLines), rows()?)?),
            false if commit.skipped() => {}
            false => say(format_args!(
                "{}{}",
                if args.dry_run { "dry run of " } else { "" },
                summary(commit, &time_of(&rows()?.concat()?)?)
            )),
        }
        Ok::<_, lalian::Error>(())
    };
    print().unwrap_or_else(|error| tell(format_args!("warning: {error}")));
}
