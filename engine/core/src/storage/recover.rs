//! Reads a table's state from its manifest and log, with no lock, while a writer may be changing both.

use lalian_format::{FileId, log, manifest};

use super::directory::Directory;
use super::file_name::FileName;
use super::state::State;
use crate::fs::FollowedFile;
use crate::{Error, ErrorKind, Result};

/// Enough of a log's end to hold the length of a record, if there is one.
const PEEK_BYTES: usize = 16;

pub(crate) struct Recovered {
    pub(crate) state: State,
    /// Whether the last writer closed the log where it ends, so that all of it is synced and more can follow.
    pub(crate) is_sealed: bool,
    /// Whether bytes that are no record follow the last one.
    pub(crate) is_torn: bool,
    /// The segments that the log's records replaced.
    pub(crate) replaced: Vec<FileId>,
}

/// Runs `attempt` until it succeeds or fails twice in the same way: a writer at work changes the way.
pub(crate) fn retry_while_changing<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last_failure = None;
    loop {
        match attempt() {
            Err(error) if error.file_is_missing() || error.kind() == ErrorKind::Damaged => {
                if last_failure.replace(error.to_string()) == Some(error.to_string()) {
                    return Err(error);
                }
            }
            done => return done,
        }
    }
}

pub(crate) fn load(directory: &Directory, known: Option<&State>) -> Result<Recovered> {
    // The seal comes first: whatever it vouches for was in the log before the log is read.
    let seal =
        directory.read(FileName::Seal, 0, 1024).or_else(|e| if e.file_is_missing() { Ok(Vec::new()) } else { Err(e) });
    let bytes = directory.map(FileName::Manifest).map_err(|error| explain_absence(directory, error))?;
    let (checkpoint, segments) = manifest::decode(directory.path(FileName::Manifest).into(), bytes)?;
    if known.is_some_and(|known| known.identity.lineage != checkpoint.identity.lineage) {
        return Err(directory.replaced());
    }
    let sealed = log::decode_seal(checkpoint.log, &seal?);
    let mut state = State::from_checkpoint(directory, checkpoint, segments, known)?;
    let (is_torn, replaced) = replay(directory, &mut state, 0, sealed.unwrap_or(0))?;
    if known.is_some_and(|known| known.is_after(&state)) {
        // A table never goes back, so this is an older copy of it.
        return Err(directory.replaced());
    }
    Ok(Recovered { is_sealed: !is_torn && sealed == Some(state.log_end), is_torn, state, replaced })
}

/// The table's state from its files alone, with all of them open.
pub(crate) fn load_pinned(directory: &Directory) -> Result<State> {
    retry_while_changing(|| {
        let state = load(directory, None)?.state;
        state.pin()?;
        Ok(state)
    })
}

/// Keeps up with a writer in another process. It holds the log open, to tell it from a copy under the same name.
#[derive(Default)]
pub(crate) struct Follower(Option<(log::LogId, Box<dyn FollowedFile>)>);

impl Follower {
    /// Loads the table's state, and follows it from there.
    pub(crate) fn load(&mut self, directory: &Directory, known: Option<&State>) -> Result<State> {
        let state = load(directory, known)?.state;
        self.log_of(directory, &state)?;
        Ok(state)
    }

    /// The state after `known`, or `None` if nothing has happened since.
    pub(crate) fn catch_up(&mut self, directory: &Directory, known: &State) -> Result<Option<State>> {
        match self.read_new_records(directory, known) {
            // A writer removes the old log before it commits to a new one.
            Err(error) if error.file_is_missing() => self.load(directory, Some(known)).map(Some),
            outcome => outcome,
        }
    }

    pub(crate) fn log_of(&mut self, directory: &Directory, state: &State) -> Result<&dyn FollowedFile> {
        let open = match self.0.take() {
            Some(open) if open.0 == state.log => open,
            _ => (state.log, directory.follow(FileName::Log(state.log.file))?),
        };
        Ok(&*self.0.insert(open).1)
    }

    fn read_new_records(&mut self, directory: &Directory, known: &State) -> Result<Option<State>> {
        let failed = |cause| Error::io("read", &directory.path(FileName::Log(known.log.file)), &cause);
        let log = self.log_of(directory, known)?;
        let mut next_bytes = [0; PEEK_BYTES];
        log.peek(known.log_end, &mut next_bytes).map_err(failed)?;
        if !log.is_in_place().map_err(failed)? {
            return Err(directory.replaced());
        }
        if next_bytes == [0; PEEK_BYTES] {
            return Ok(None);
        }
        let mut state = known.clone();
        replay(directory, &mut state, known.log_end, 0)?;
        Ok(Some(state))
    }
}

/// Returns whether part of a record follows the last whole one, and the segments that the records replaced.
fn replay(directory: &Directory, state: &mut State, offset: u64, sealed: u64) -> Result<(bool, Vec<FileId>)> {
    let name = FileName::Log(state.log.file);
    let tail = log::decode(&directory.path(name), state.log, offset, &directory.read(name, offset, u64::MAX)?, sealed)?;
    let replaced = tail.records.iter().flat_map(|record| record.removed.iter().copied()).collect();
    tail.records.into_iter().try_for_each(|record| state.apply(directory, record))?;
    state.log_end = tail.end;
    Ok((tail.torn, replaced))
}

fn explain_absence(directory: &Directory, error: Error) -> Error {
    let not_found =
        || Error::new(ErrorKind::NotFound, format_args!("there is no table at {}", directory.root.display()));
    match directory.fs.list(&directory.anchor) {
        Ok(names) if error.file_is_missing() && has_lost_its_manifest(&names) => missing_manifest(directory),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotADirectory => not_found(),
        _ if error.file_is_missing() => not_found(),
        _ => error,
    }
}

pub(super) fn has_lost_its_manifest(names: &[String]) -> bool {
    let ours: Vec<_> = names.iter().filter_map(|name| FileName::parse(name)).collect();
    ours.iter().any(|&name| name != FileName::Lock)
        && !ours.contains(&FileName::Creating)
        && !ours.contains(&FileName::Manifest)
}

pub(super) fn missing_manifest(directory: &Directory) -> Error {
    let path = directory.path(FileName::Manifest);
    Error::new(
        ErrorKind::Damaged,
        format_args!("{} is missing, though the table's other files are there", path.display()),
    )
}
