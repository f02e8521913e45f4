//! Tells a caller how far long work has come, and lets it stop that.

use std::sync::Arc;

use crate::{Options, Result};

/// How far one stage of an operation has come. See [`Options::on_progress`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// A word or two for people, such as "compacting".
    pub stage: &'a str,
    /// The share of it that is done, from 0 to 1.
    pub share: f64,
}

/// A caller's function, in options that can be cloned and printed.
pub(crate) struct Callback<F: ?Sized>(pub(crate) Arc<F>);

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> std::fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a function")
    }
}

pub(crate) type OnProgress = Callback<dyn Fn(Progress) -> Result<()> + Send + Sync>;

impl Options {
    /// Calls what [`Options::on_progress`] was given. It is for work on a table's behalf, such as reading its input.
    pub fn report_progress(&self, stage: &str, done: u64, total: u64) -> Result<()> {
        let share = (done as f64 / total.max(1) as f64).min(1.0);
        self.on_progress.iter().try_for_each(|report| report.0(Progress { stage, share }))
    }

    /// `tasks` as the steps of `stage`. An error from the caller takes the place of the next.
    pub(crate) fn tracked<T>(&self, stage: &str, tasks: Vec<T>) -> impl Iterator<Item = Result<T>> {
        let total = tasks.len() as u64;
        tasks.into_iter().zip(0..).map(move |(task, done)| self.report_progress(stage, done, total).map(|()| task))
    }
}
