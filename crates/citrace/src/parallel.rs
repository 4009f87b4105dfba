//! Spreading numbered jobs over the cores.
//!
//! There is no pool: threads live for one call, and a call does with fewer if the system refuses some.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Jobs may call LLVM, which recurses deeply on large functions.
const STACK_BYTES: usize = 64 << 20;

/// Runs `job` for each index below `count`. Each thread has its own state, and all the states are returned.
pub fn fold<State: Default + Send>(count: usize, job: impl Fn(&mut State, usize) + Sync) -> Vec<State> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = State::default();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= count {
                return state;
            }
            job(&mut state, index);
        }
    };
    std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(count);
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let own = work();
        helpers.into_iter().map(join).chain([own]).collect()
    })
}

/// The results of `job` for each index below `count`, in order.
pub fn map<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let by_thread = fold(count, |done: &mut Vec<_>, index| done.push((index, job(index))));
    let mut results = Vec::from_iter(by_thread.into_iter().flatten());
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A thread's result. If it panicked, so does this one.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
