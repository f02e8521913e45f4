//! Tells a forked child from its parent.
//!
//! A child inherits its parent's memory and descriptors, but none of its other threads. So whatever holds a mutex, a
//! worker or an offset in the log remembers the process that made it, and refuses to work in any other.

use std::os::fd::RawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

/// The forks that lie between this process and the first that used a table.
static FORKS: AtomicU64 = AtomicU64::new(0);
/// A bit for each descriptor that holds a table's lock. A child cannot take a mutex, so these are atomics.
static LOCKS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// The process in which something was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(u64);

impl Process {
    #[expect(unsafe_code, reason = "the standard library has no hook for forks")]
    pub(crate) fn current() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            // SAFETY: the handler lives as long as the program, and does only what is safe between fork and exec.
            unsafe { libc::pthread_atfork(None, None, Some(enter_child)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// This is one load, where asking for the process id would be a system call in every get.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        Err(Error::invalid("this read or write began before the process forked: begin it again in the child"))
    }
}

/// Says whether forked children must close `descriptor`. Otherwise one would keep the lock of a parent that was killed.
pub(super) fn close_in_children(descriptor: RawFd, closes: bool) {
    let Some(word) = LOCKS.get(descriptor as usize / 64) else { return };
    let bit = 1 << (descriptor % 64);
    if closes {
        word.fetch_or(bit, Ordering::SeqCst);
    } else {
        word.fetch_and(!bit, Ordering::SeqCst);
    }
}

#[expect(unsafe_code, reason = "the descriptors have owners that the child never drops")]
extern "C" fn enter_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for (number, word) in LOCKS.iter().enumerate().filter(|(_, word)| word.load(Ordering::SeqCst) != 0) {
        let bits = word.swap(0, Ordering::SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor is open, since its owner clears the bit before closing it. In a child that owner
            // neither uses it nor closes it again.
            unsafe { libc::close((64 * number + bit) as RawFd) };
        }
    }
}
