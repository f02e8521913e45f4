//! Why a command failed, and what the user can do about it.

use lalian::{Error, ErrorKind};

use crate::args::{Command, SyncArgs, UpsertArgs};
use crate::print::{for_shell, tell};

pub(crate) enum Failure {
    Refused(Error),
    Usage(String),
    NoSuchKey(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Failure {
    /// Prints the failure, and returns the exit status.
    pub(crate) fn report(&self, command: &Command) -> u8 {
        match self {
            Self::Refused(error) => {
                tell(format_args!("error: {error}"));
                hint(error, command).into_iter().for_each(|hint| tell(format_args!("hint: {hint}")));
                1
            }
            Self::Usage(message) => {
                tell(format_args!("error: {message}"));
                2
            }
            Self::NoSuchKey(key) => {
                tell(format_args!("no row has the key {key}"));
                3
            }
        }
    }
}

fn hint(error: &Error, command: &Command) -> Option<String> {
    let table = command.table().map_or("TABLE".into(), |path| for_shell(&path.to_string_lossy()));
    let renames =
        error.likely_renames().iter().map(|(old, new)| format!(" --rename {}", for_shell(&format!("{old}={new}"))));
    let if_renamed = match renames.collect::<String>().as_str() {
        "" => String::new(),
        flags => format!("if that is a rename, run `lalian alter {table}{flags}` first; "),
    };
    Some(match (error.kind(), command) {
        (ErrorKind::TooManyDeletes, _) => {
            "if the input is whole and the rows are really gone, raise --max-delete".into()
        }
        (ErrorKind::TooManyChanges, _) => {
            "--dry-run without --max-change shows what changed in each column; if that is right, raise the limit".into()
        }
        (ErrorKind::CheckFailed, Command::Sync(_) | Command::Upsert(_)) => {
            "--rejects FILE sets such rows aside and loads the rest".into()
        }
        (ErrorKind::MissingColumn, Command::Upsert(_)) => {
            if_renamed + "--partial keeps the stored values, and --allow-missing makes them NULL"
        }
        (ErrorKind::MissingColumn, _) => if_renamed + "--allow-missing makes the missing values NULL",
        (ErrorKind::UnknownColumn, Command::Put(_)) => format!("`lalian alter {table} --add COL:TYPE` adds a column"),
        (ErrorKind::UnknownColumn, _) => if_renamed + "--evolve adds new columns",
        (ErrorKind::Misfit, Command::Sync(SyncArgs { load, .. }) | Command::Upsert(UpsertArgs { load, .. }))
            if load.table.exists() =>
        {
            let evolve = if load.evolve { "" } else { "--evolve widens numbers and dates, and " };
            let widening = for_shell(&format!("{}:string", error.column_to_widen()?));
            format!(
                "if the value is right, {evolve}`lalian alter {table} --widen {widening}` makes the column text; if not, --rejects FILE sets its row aside"
            )
        }
        (ErrorKind::Damaged, Command::Verify(_)) => {
            "stop the table's writers; then copy each damaged segment from a backup, or go on from the last backup"
                .into()
        }
        (ErrorKind::Damaged, _) => format!("`lalian verify {table}` names every damaged file"),
        (ErrorKind::Busy, _) => "--wait SECONDS waits longer".into(),
        (ErrorKind::OutOfOrder, _) => {
            format!(
                "leave this out, or run `lalian rollback {table} --version {}`, which takes the loads after that out of history, and load them again",
                error.rollback_version()?
            )
        }
        _ => return None,
    })
}
