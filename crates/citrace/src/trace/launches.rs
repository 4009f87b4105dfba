//! Pairs the launches that the host asked for with the grids that the device ran.
//!
//! A kernel cannot be told its launch's number without changing its parameters, so it reports the driver's
//! grid number instead. Those rise in the order of the launch calls, whatever the streams, so the n-th grid
//! of a kernel and geometry is the n-th such launch.

use crate::model::{GridStart, HostLaunch, HostLine, short_name};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;

/// One run of a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    /// Counts from 0 in the order of the host's launch calls. Grids that no seen call started come last.
    pub id: usize,
    pub kernel: Arc<str>,
    pub symbol: Arc<str>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: Option<u64>,
    pub device: Option<u32>,
    /// 0 is the default stream. Others count from 1 in the order of their first use.
    pub stream: Option<u64>,
    pub at: Option<HostLine>,
    pub instrumented: bool,
    /// False if a filter left it out, or it never started.
    pub recorded: bool,
    #[serde(skip)]
    #[doc(hidden)]
    pub context: u32,
    #[serde(skip)]
    #[doc(hidden)]
    pub started: bool,
    /// Its place among the host's calls, unless no seen call started it.
    #[serde(skip)]
    pub(crate) moment: Option<usize>,
}

impl Launch {
    pub(super) fn unstarted(
        id: usize,
        (kernel, symbol): (Arc<str>, Arc<str>),
        grid: [u32; 3],
        block: [u32; 3],
    ) -> Launch {
        Launch {
            id,
            kernel,
            symbol,
            grid,
            block,
            shared_bytes: None,
            device: None,
            stream: None,
            at: None,
            instrumented: true,
            recorded: false,
            context: 0,
            started: false,
            moment: None,
        }
    }
}

/// A grid's CUDA context and key.
pub(super) type GridKey = (u32, u32);

pub(super) fn pair(
    calls: Vec<HostLaunch>,
    mut starts: Vec<GridStart>,
    symbols: &FxHashMap<u64, String>,
) -> (Vec<Launch>, FxHashMap<GridKey, usize>) {
    let mut names: FxHashMap<String, (Arc<str>, Arc<str>)> = FxHashMap::default();
    let mut unstarted = |id, symbol: &str, grid, block| {
        let names = names
            .entry(symbol.to_owned())
            .or_insert_with(|| (short_name(symbol).into(), symbol.into()))
            .clone();
        Launch::unstarted(id, names, grid, block)
    };
    let mut launches = Vec::with_capacity(calls.len());
    let mut waiting: FxHashMap<_, VecDeque<usize>> = FxHashMap::default();
    let mut replays: std::collections::BTreeMap<GridKey, (u32, VecDeque<usize>)> = Default::default();
    for (id, call) in calls.iter().enumerate() {
        launches.push(Launch {
            shared_bytes: Some(call.shared_bytes),
            device: Some(call.device),
            stream: Some(call.stream),
            at: call.at.clone(),
            instrumented: call.instrumented,
            ..unstarted(id, &call.symbol, call.grid, call.block)
        });
        if let (true, Some([first, count])) = (call.instrumented, call.replay_keys) {
            // A node may be disabled, so it is no loss if it never starts.
            launches[id].started = true;
            replays.entry((call.context, first)).or_insert((count, VecDeque::new())).1.push_back(id);
        } else if call.instrumented {
            waiting
                .entry((call.context, call.symbol.as_str(), call.grid, call.block))
                .or_default()
                .push_back(id);
        }
    }
    // The numbers of grids that the device launches fall from the top. A loop in a graph starts one grid many times.
    starts.sort_by_key(|start| (start.context, (start.key as i32) < 0, (start.key as i32).unsigned_abs()));
    starts.dedup_by_key(|start| (start.context, start.key));
    let mut by_grid = FxHashMap::default();
    for start in starts {
        let symbol = symbols.get(&start.kernel).map_or("<unknown kernel>", String::as_str);
        let replay = replays.range_mut(..=(start.context, start.key)).next_back();
        let call = match replay
            .filter(|((context, first), (count, _))| *context == start.context && start.key - first < *count)
        {
            // An update may have changed a node since it was listed, so the device's word counts.
            Some((_, (_, nodes))) => nodes.pop_front().inspect(|&id| {
                let Launch { kernel, symbol, grid, block, .. } =
                    unstarted(id, symbol, start.grid, start.block);
                launches[id] = Launch { kernel, symbol, grid, block, ..launches[id].clone() };
            }),
            None => waiting
                .get_mut(&(start.context, symbol, start.grid, start.block))
                .and_then(VecDeque::pop_front),
        };
        let id = call.unwrap_or_else(|| {
            launches.push(unstarted(launches.len(), symbol, start.grid, start.block));
            launches.len() - 1
        });
        (launches[id].moment, launches[id].context) = (call, start.context);
        (launches[id].started, launches[id].recorded) = (true, start.recorded);
        by_grid.insert((start.context, start.key), id);
    }
    (launches, by_grid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_that_start_out_of_order_go_to_their_own_calls() {
        let call = |stream| HostLaunch {
            context: 0,
            device: 0,
            symbol: "k".into(),
            instrumented: true,
            grid: [1; 3],
            block: [1; 3],
            shared_bytes: 0,
            replay_keys: None,
            stream,
            at: None,
        };
        let start =
            |key| GridStart { context: 0, key, kernel: 9, grid: [1; 3], block: [1; 3], recorded: true };
        let symbols = [(9, "k".to_owned())].into_iter().collect();
        let (launches, by_grid) = pair(vec![call(1), call(2)], vec![start(8), start(20), start(5)], &symbols);
        let streams = [5, 8, 20].map(|key| launches[by_grid[&(0, key)]].stream);
        assert_eq!(streams, [Some(1), Some(2), None]);
    }
}
