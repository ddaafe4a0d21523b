//! Spreads independent pieces of work over the cores. The results do not depend on how.

use std::{
    cell::Cell,
    num::NonZero,
    panic::resume_unwind,
    sync::{LazyLock, Mutex, PoisonError},
    thread,
};

/// Multiplications that take several times longer than starting a thread.
const WORTH_A_THREAD: usize = 4 << 20;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// `items.map(work)`, where all of it takes about `cost` multiplications.
pub fn map<I: Send, O: Send>(
    items: impl Iterator<Item = I> + Send,
    cost: usize,
    work: impl Fn(I) -> O + Sync,
) -> Vec<O> {
    let threads = (cost / WORTH_A_THREAD).min(*CORES).min(items.size_hint().1.unwrap_or(usize::MAX));
    if threads < 2 || IS_WORKER.get() {
        return items.map(work).collect();
    }
    let queue = Mutex::new(items.enumerate());
    let worker = || {
        IS_WORKER.set(true);
        let taken = std::iter::from_fn(|| queue.lock().unwrap_or_else(PoisonError::into_inner).next());
        taken.map(|(index, item)| (index, work(item))).collect::<Vec<_>>()
    };
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    done.sort_unstable_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, output)| output).collect()
}
