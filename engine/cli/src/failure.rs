//! Why a command failed, and what the user can do about it.

use lalian::{Error, ErrorKind};

use crate::args::Command;
use crate::print::tell;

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

/// A path as it is typed into a shell.
fn for_shell(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_alphanumeric() || "_-./+=:@".contains(c)) {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn hint(error: &Error, command: &Command) -> Option<String> {
    let table = for_shell(command.table());
    Some(match (error.kind(), command) {
        (ErrorKind::TooManyDeletes, _) => {
            "if the input is whole and the rows are really gone, raise --max-delete".into()
        }
        (ErrorKind::MissingColumn, Command::Upsert(_)) => {
            "--partial keeps the stored values, and --allow-missing makes them NULL".into()
        }
        (ErrorKind::MissingColumn, _) => "--allow-missing makes the missing values NULL".into(),
        (ErrorKind::Busy, _) => "--wait SECONDS waits longer".into(),
        (ErrorKind::OutOfOrder, _) => {
            format!(
                "to make room, run `lalian rollback {table} --version {}`, and load again from there",
                error.rollback_version()?
            )
        }
        _ => return None,
    })
}
