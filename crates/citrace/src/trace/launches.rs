//! Pairs the launches that the host asked for with the grids that the device ran.
//!
//! A kernel cannot be told its launch's number without changing its parameters, so it reports the driver's
//! grid number instead. Those rise in the order of the launch calls, whatever the streams, so the n-th grid
//! of a kernel and geometry is the n-th such launch. A replay of a graph has a range of keys of its own, and its grids
//! go to its nodes of their kernel in order. A grid that fits no call, as one that a kernel launched, becomes a launch at the end.

use super::sites::Catalog;
use crate::model::{GridStart, HostLaunch, HostLine, Resources, Route, short_name};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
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
    /// How it is instrumented, if it is.
    #[serde(default, skip_serializing_if = "is_usual")]
    #[doc(hidden)]
    pub route: Route,
    /// Why it is not instrumented, if the recording says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Arc<str>>,
    /// Those of its kernel without hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub resources: Option<Resources>,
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
    #[serde(skip)]
    pub(crate) place: Place,
}

/// How surely a grid was paired. The order of its accesses rests on that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    OfItsCall,
    /// Somewhere in the same replay as the launch `beside`. A kernel that is not listed may be a conditional node's.
    InReplay {
        beside: usize,
        is_listed: bool,
    },
    Unknown,
}

fn is_usual(route: &Route) -> bool {
    *route == Route::default()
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
            route: Route::default(),
            reason: None,
            resources: None,
            recorded: false,
            context: 0,
            started: false,
            moment: None,
            place: Place::default(),
        }
    }
}

/// A grid's CUDA context and key.
pub(super) type GridKey = (u32, u32);

/// The context, symbol, grid and block that a call and its grid share.
type Signature<'c> = (u32, &'c str, [u32; 3], [u32; 3]);

/// One replay of a graph.
#[derive(Default)]
struct Replay<'c> {
    keys: u32,
    first_launch: usize,
    /// By symbol: the launches that have no grid yet, and the count of grids.
    kernels: FxHashMap<&'c str, (VecDeque<usize>, usize)>,
    /// The launches of the kernels whose grids are more or fewer than their nodes, and those kernels.
    spare_nodes: VecDeque<usize>,
    unmatched: Vec<&'c str>,
}

impl Replay<'_> {
    fn set_unmatched_aside(&mut self) {
        for (symbol, (nodes, _)) in self.kernels.extract_if(|_, (nodes, grids)| nodes.len() != *grids) {
            self.spare_nodes.extend(nodes);
            self.unmatched.push(symbol);
        }
        self.spare_nodes.make_contiguous().sort_unstable();
    }
}

#[derive(Default)]
struct Pairing<'c> {
    launches: Vec<Launch>,
    /// The calls that have no grid yet.
    waiting: FxHashMap<Signature<'c>, VecDeque<usize>>,
    /// By their first keys.
    replays: BTreeMap<GridKey, Replay<'c>>,
    /// By symbol: the name and the symbol that its launches share.
    names: FxHashMap<&'c str, (Arc<str>, Arc<str>)>,
}

impl<'c> Pairing<'c> {
    fn names_of(&mut self, symbol: &'c str) -> (Arc<str>, Arc<str>) {
        self.names.entry(symbol).or_insert_with(|| (short_name(symbol).into(), symbol.into())).clone()
    }

    fn add_call(&mut self, call: &'c HostLaunch) {
        let id = self.launches.len();
        let names = self.names_of(&call.symbol);
        self.launches.push(Launch {
            shared_bytes: Some(call.shared_bytes),
            device: Some(call.device),
            stream: Some(call.stream),
            at: call.at.clone(),
            instrumented: call.instrumented,
            reason: call.reason.as_deref().map(Arc::from),
            ..Launch::unstarted(id, names, call.grid, call.block)
        });
        if !call.instrumented {
            return;
        }
        if let Some([first, keys]) = call.replay_keys {
            // A node may be disabled, so it is no loss if it never starts.
            self.launches[id].started = true;
            let replay = self.replays.entry((call.context, first));
            let replay = replay.or_insert_with(|| Replay { keys, first_launch: id, ..Replay::default() });
            replay.kernels.entry(&call.symbol).or_default().0.push_back(id);
        } else {
            let signature = (call.context, call.symbol.as_str(), call.grid, call.block);
            self.waiting.entry(signature).or_default().push_back(id);
        }
    }

    fn replay_of(&mut self, start: &GridStart) -> Option<&mut Replay<'c>> {
        let (&(context, first), replay) =
            self.replays.range_mut(..=(start.context, start.key)).next_back()?;
        (context == start.context && start.key - first < replay.keys).then_some(replay)
    }

    /// The call that started a grid.
    fn take_call(&mut self, start: &GridStart, symbol: &'c str) -> (Option<usize>, Place) {
        let Some(replay) = self.replay_of(start) else {
            let calls = self.waiting.get_mut(&(start.context, symbol, start.grid, start.block));
            let call = calls.and_then(VecDeque::pop_front);
            return (call, if call.is_some() { Place::OfItsCall } else { Place::Unknown });
        };
        let matched = replay.kernels.get_mut(symbol).and_then(|(nodes, _)| nodes.pop_front());
        let call = matched.or_else(|| replay.spare_nodes.pop_front());
        let is_listed = call.is_some() || replay.unmatched.contains(&symbol);
        let place =
            matched.map_or(Place::InReplay { beside: replay.first_launch, is_listed }, |_| Place::OfItsCall);
        let Some(id) = call else { return (None, place) };
        // An update may have changed a node since it was listed, so the device's word counts.
        let (kernel, symbol) = self.names_of(symbol);
        let launch = &mut self.launches[id];
        launch.kernel = kernel;
        launch.symbol = symbol;
        launch.grid = start.grid;
        launch.block = start.block;
        (call, place)
    }

    /// If a call never started, a later one's grid may have been taken for its own.
    fn doubt_where_grids_lack(&mut self, calls: &'c [HostLaunch]) {
        for (call, launch) in
            calls.iter().zip(&mut self.launches).filter(|(call, _)| call.replay_keys.is_none())
        {
            let unstarted = self.waiting.get(&(call.context, call.symbol.as_str(), call.grid, call.block));
            if unstarted.is_some_and(|calls| !calls.is_empty()) {
                launch.place = Place::Unknown;
            }
        }
    }

    /// Returns the id of the grid's launch.
    fn add_grid(&mut self, start: &GridStart, symbol: &'c str) -> usize {
        let (call, place) = self.take_call(start, symbol);
        let id = call.unwrap_or(self.launches.len());
        if call.is_none() {
            let names = self.names_of(symbol);
            self.launches.push(Launch::unstarted(id, names, start.grid, start.block));
        }
        let launch = &mut self.launches[id];
        launch.moment = call;
        launch.place = place;
        launch.context = start.context;
        launch.started = true;
        launch.recorded = start.recorded;
        id
    }
}

/// The launches, and each grid's position among them.
pub(super) fn pair(
    calls: Vec<HostLaunch>,
    mut starts: Vec<GridStart>,
    catalog: &Catalog,
) -> (Vec<Launch>, FxHashMap<GridKey, usize>) {
    let mut pairing = Pairing { launches: Vec::with_capacity(calls.len()), ..Pairing::default() };
    for call in &calls {
        pairing.add_call(call);
    }
    // Until its grid starts, a call is known only by its symbol.
    let routes =
        FxHashMap::from_iter(catalog.kernels.iter().map(|(&id, symbol)| (&**symbol, catalog.route_of(id))));
    for launch in pairing.launches.iter_mut().filter(|launch| launch.instrumented) {
        launch.route = routes.get(&*launch.symbol).copied().unwrap_or_default();
    }
    // The numbers of grids that the device launches fall from the top. A loop in a graph starts one grid many times.
    starts.sort_by_key(|start| (start.context, (start.key as i32) < 0, (start.key as i32).unsigned_abs()));
    starts.dedup_by_key(|start| (start.context, start.key));
    let symbol_of =
        |start: &GridStart| catalog.kernels.get(&start.kernel).map_or("<unknown kernel>", String::as_str);
    for start in &starts {
        if let Some((_, grids)) =
            pairing.replay_of(start).and_then(|replay| replay.kernels.get_mut(symbol_of(start)))
        {
            *grids += 1;
        }
    }
    pairing.replays.values_mut().for_each(Replay::set_unmatched_aside);
    let mut by_grid = FxHashMap::default();
    for start in starts {
        let id = pairing.add_grid(&start, symbol_of(&start));
        pairing.launches[id].route = catalog.route_of(start.kernel);
        pairing.launches[id].resources = catalog.resources.get(&start.kernel).copied();
        by_grid.insert((start.context, start.key), id);
    }
    pairing.doubt_where_grids_lack(&calls);
    (pairing.launches, by_grid)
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
            reason: None,
            grid: [1; 3],
            block: [1; 3],
            shared_bytes: 0,
            replay_keys: None,
            stream,
            at: None,
        };
        let start =
            |key| GridStart { context: 0, key, kernel: 9, grid: [1; 3], block: [1; 3], recorded: true };
        let mut catalog = Catalog::default();
        catalog.kernels.insert(9, "k".to_owned());
        let (launches, by_grid) = pair(vec![call(1), call(2)], vec![start(8), start(20), start(5)], &catalog);
        let streams = [5, 8, 20].map(|key| launches[by_grid[&(0, key)]].stream);
        assert_eq!(streams, [Some(1), Some(2), None]);
    }
}
