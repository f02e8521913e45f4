//! A thread that does a table's upkeep when it is told that there may be some.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use crate::runtime::pipeline::guarded;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Waker {
    wake: Sender<()>,
    progress: Receiver<()>,
}

impl Waker {
    /// Waits until a job ends, but no longer than `longest`.
    pub(crate) fn wake_and_wait(&self, longest: Duration) {
        let _ = self.progress.try_recv();
        let _ = self.wake.try_send(());
        if !longest.is_zero() {
            let _ = self.progress.recv_timeout(longest);
        }
    }
}

pub(crate) struct Background {
    waker: Waker,
    stop: Arc<AtomicBool>,
    failure: Arc<Mutex<Option<Error>>>,
    thread: JoinHandle<()>,
}

impl Background {
    /// `step` does one job, and returns whether there was one. It should give up when its argument is set.
    pub(crate) fn start(
        name: &'static str,
        step: impl Fn(&AtomicBool) -> Result<bool> + Send + 'static,
    ) -> Result<Self> {
        let (wake, woken) = bounded(1);
        let (report, progress) = bounded(1);
        let stop = Arc::new(AtomicBool::new(false));
        let failure = Arc::new(Mutex::new(None));
        let stopped = stop.clone();
        let failed = failure.clone();
        let run = move || {
            let mut has_more = false;
            while (has_more || woken.recv().is_ok()) && !stopped.load(Ordering::Acquire) {
                has_more = guarded(|| step(&stopped)).unwrap_or_else(|error| {
                    *failed.lock() = Some(error.at(format_args!("a background {name} failed")));
                    false
                });
                let _ = report.try_send(());
            }
        };
        let thread = std::thread::Builder::new().name(format!("lalian-{name}")).spawn(run);
        let thread =
            thread.map_err(|cause| Error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}")))?;
        Ok(Self { waker: Waker { wake, progress }, stop, failure, thread })
    }

    pub(crate) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(crate) fn wake(&self) {
        let _ = self.waker.wake.try_send(());
    }

    /// Each failure is reported once. The work is tried again at the next wake.
    pub(crate) fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    pub(crate) fn ask_to_stop(&self) {
        self.stop.store(true, Ordering::Release);
        self.wake();
    }

    pub(crate) fn stop(self) -> Result<()> {
        self.ask_to_stop();
        let _ = self.thread.join();
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}
