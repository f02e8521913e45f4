//! Changes to what a table is.

use std::sync::Arc;

use lalian_format::log::Record;

use crate::compaction::rewrite_for_mode;
use crate::storage::directory::Drafts;
use crate::storage::state::Base;
use crate::storage::writer::Turn;
use crate::write::load::base_to_build_on;
use crate::{Commit, Mode, Operation, Result, TableSchema, WriteOptions};

/// What [`crate::Table::alter`] changes.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Alteration {
    mode: Option<Mode>,
}

impl Alteration {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Converts the table to another mode, in place. This rewrites every segment.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = Some(mode);
        self
    }
}

pub(crate) fn alter(turn: &mut Turn, alteration: &Alteration, options: &WriteOptions) -> Result<Commit> {
    let state = turn.state().clone();
    if let Some(earlier) = options.repeated_commit(&state)? {
        return Ok(earlier);
    }
    let (commit, mut table) = (options.record(&state, Operation::Alter)?, state.schema.definition().clone());
    if let Some(mode) = alteration.mode.filter(|&mode| mode != table.mode) {
        table.former_modes.retain(|&former| former != mode);
        table.former_modes.push(std::mem::replace(&mut table.mode, mode));
    }
    if options.dry_run {
        return Ok(Commit::new(commit));
    }
    // The rows of small commits are spelled in the columns of their day.
    let state = base_to_build_on(turn, options)?;
    let (mut record, drafts) = (Record::default(), Drafts::new(&turn.shared.directory));
    if table.mode != state.schema.mode() {
        let mut converted = Base::clone(&state);
        converted.schema = TableSchema::new(table.clone())?;
        record.removed = state.segments.iter().map(|segment| segment.meta().id).collect();
        record.added = rewrite_for_mode(turn.shared, Arc::new(converted), &drafts)?;
    }
    turn.commit(Record { commit: Some(commit.clone()), definition: Some(table), ..record }, &drafts)?;
    Ok(Commit::new(commit))
}
