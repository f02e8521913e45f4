//! Work spread over threads, with its results in order and a bound on how much is in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use crate::fs::fork::Process;
use crate::{Error, Result};

type Task<T, U> = (T, Sender<Result<U>>);

/// Threads start with the second task, so a lone one runs on the caller's thread.
/// Dropping the queue drops the tasks that have not begun, and waits for the others.
pub(crate) struct Queue<T, U> {
    work: Arc<dyn Fn(T) -> Result<U> + Send + Sync>,
    threads: usize,
    sender: Option<Sender<Task<T, U>>>,
    waiting: Receiver<Task<T, U>>,
    results: VecDeque<Receiver<Result<U>>>,
    workers: Vec<JoinHandle<()>>,
    /// A forked child has none of the workers, and would wait for them for ever.
    process: Process,
}

impl<T: Send + 'static, U: Send + 'static> Queue<T, U> {
    pub(crate) fn new(threads: usize, work: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Self {
        let (sender, waiting) = unbounded();
        Self {
            work: Arc::new(work),
            threads,
            sender: Some(sender),
            waiting,
            results: VecDeque::new(),
            workers: Vec::new(),
            process: Process::current(),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        let most_tasks = if self.threads > 1 { 2 * self.threads } else { 1 };
        self.results.len() >= most_tasks || !self.process.is_current()
    }

    pub(crate) fn submit(&mut self, task: T) {
        let (reply, result) = bounded(1);
        self.results.push_back(result);
        // The queue holds a receiver itself, so this cannot fail.
        let _ = self.sender.as_ref().map(|sender| sender.send((task, reply)));
        while self.results.len() > 1 && self.workers.len() < self.threads.min(self.results.len()) {
            let work = self.work.clone();
            let waiting = self.waiting.clone();
            let run = move || waiting.iter().for_each(|(task, reply)| drop(reply.send(guarded(|| work(task)))));
            match std::thread::Builder::new().name("lalian-work".into()).spawn(run) {
                Ok(worker) => self.workers.push(worker),
                Err(_) => break,
            }
        }
    }

    /// The result of the oldest task.
    pub(crate) fn take(&mut self) -> Option<Result<U>> {
        if let Err(error) = self.process.check() {
            return Some(Err(error));
        }
        let result = self.results.pop_front()?;
        if self.workers.is_empty()
            && let Ok((task, _)) = self.waiting.try_recv()
        {
            return Some(guarded(|| (self.work)(task)));
        }
        Some(result.recv().unwrap_or_else(|_| Err(Error::internal("a worker thread stopped"))))
    }
}

/// Turns a panic into an error, so that it cannot pass for the end of the results.
pub fn guarded<U>(work: impl FnOnce() -> Result<U>) -> Result<U> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("a task failed")))
    })
}

impl<T, U> Drop for Queue<T, U> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // A worker may have held a channel's mutex at the fork, so nothing here may be touched.
            let workers = std::mem::take(&mut self.workers);
            return std::mem::forget((
                self.sender.take(),
                self.waiting.clone(),
                std::mem::take(&mut self.results),
                workers,
            ));
        }
        self.sender = None;
        self.waiting.try_iter().for_each(drop);
        for worker in self.workers.drain(..) {
            drop(worker.join());
        }
    }
}

/// Applies `work` to each item of `source` on `threads` threads. The results keep their order, and end at an error.
pub fn map<T, U>(
    source: impl Iterator<Item = Result<T>>,
    threads: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> impl Iterator<Item = Result<U>>
where
    T: Send + 'static,
    U: Send + 'static,
{
    map_apart(source, threads, |_| false, work)
}

/// Like [`map`], but once it has taken an item that `is_huge`, it takes no more until that one's result is out.
pub(crate) fn map_apart<T, U>(
    source: impl Iterator<Item = Result<T>>,
    threads: usize,
    is_huge: impl Fn(&T) -> bool,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> impl Iterator<Item = Result<U>>
where
    T: Send + 'static,
    U: Send + 'static,
{
    let mut source = Some(source);
    let mut last_was_huge = false;
    let mut queue = Some(Queue::new(threads, move |task: Result<T>| work(task?)));
    std::iter::from_fn(move || {
        let tasks = queue.as_mut()?;
        last_was_huge &= !tasks.results.is_empty();
        while !tasks.is_full()
            && !last_was_huge
            && let Some(items) = &mut source
        {
            let item = items.next();
            if !matches!(item, Some(Ok(_))) {
                source = None;
            }
            if let Some(item) = item {
                last_was_huge = item.as_ref().is_ok_and(&is_huge);
                tasks.submit(item);
            }
        }
        let result = tasks.take();
        if !matches!(result, Some(Ok(_))) {
            queue = None;
        }
        result
    })
}

/// The items of each result in turn.
pub fn flatten<C: IntoIterator>(results: impl Iterator<Item = Result<C>>) -> impl Iterator<Item = Result<C::Item>> {
    results.flat_map(|result| {
        let (items, error) = match result {
            Ok(items) => (Some(items), None),
            Err(error) => (None, Some(Err(error))),
        };
        items.into_iter().flatten().map(Ok).chain(error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_taken_past_a_huge_item_until_its_result_is_out() {
        let taken = std::cell::Cell::new(0);
        let source = (0..10).inspect(|_| taken.set(taken.get() + 1)).map(Ok);
        let taken_by_each_result: Vec<u32> = map_apart(source, 2, |&n| n == 1, Ok).map(|_| taken.get()).collect();
        assert_eq!(taken_by_each_result, [2, 2, 6, 7, 8, 9, 10, 10, 10, 10]);
    }

    #[test]
    fn results_keep_their_order_and_end_at_the_first_error() {
        for threads in [1, 4] {
            let work = |n: u32| if n == 70 { Err(Error::invalid("seventy")) } else { Ok(n * 2) };
            let results: Vec<_> = map((0..100).map(Ok), threads, work).map(Result::ok).collect();
            assert_eq!(results, (0..70).map(|n| Some(n * 2)).chain([None]).collect::<Vec<_>>());
        }
    }
}
