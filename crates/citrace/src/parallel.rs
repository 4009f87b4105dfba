//! Spreading numbered jobs over the cores.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Runs `job` for each index below `count`. Each thread has its own state, and all the states are returned.
pub fn fold<State: Default + Send>(count: usize, job: impl Fn(&mut State, usize) + Sync) -> Vec<State> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = State::default();
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < count)
            .for_each(|index| job(&mut state, index));
        state
    };
    std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(count);
        // LLVM recurses deeply on large functions.
        let spawn = |_| std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let own = work();
        helpers.into_iter().map(join).chain([own]).collect()
    })
}

/// The results of `job` for each index below `count`, in order.
pub fn map<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut results: Vec<_> = fold(count, |done: &mut Vec<_>, index| done.push((index, job(index))))
        .into_iter()
        .flatten()
        .collect();
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A thread's result. If it panicked, so does this one.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
