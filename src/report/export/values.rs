//! Joins the values that `--values` recorded to their accesses.
//!
//! A value is known only after its load, so it travels as a request of its own, 8 bytes of each lane at a time,
//! in place of addresses. An access waits here until its warp's values have come.

use citrace::model::{Addresses, Request, lanes};
use citrace::trace::Access;
use rustc_hash::FxHashMap;

/// An access that outlives its frame.
pub struct Held<'r> {
    access: Access<'r, 'static>,
    addresses: Vec<u64>,
    /// An entry per active lane. Empty if they never came.
    pub values: Vec<u128>,
}

impl<'r> Held<'r> {
    pub fn access(&self) -> Access<'r, '_> {
        Access {
            request: Request { addresses: Addresses::Listed(&self.addresses), ..self.access.request },
            ..self.access
        }
    }
}

/// By launch, block, warp and site.
#[derive(Default)]
pub struct Waiting<'r>(FxHashMap<(usize, u32, u32, usize), Vec<Held<'r>>>);

impl<'r> Waiting<'r> {
    pub fn hold(&mut self, access: Access<'r, '_>) {
        let Access { launch, site, request: Request { origin, block, warp, mask, .. }, origin_number } =
            access;
        let bare = Access {
            launch,
            site,
            request: Request { origin, block, warp, mask, addresses: Addresses::Listed(&[]) },
            origin_number,
        };
        let held =
            Held { access: bare, addresses: access.addresses(&mut [0; 32]).to_vec(), values: Vec::new() };
        self.0.entry((launch.id, block, access.warp(), site.id)).or_default().push(held);
    }

    /// Takes in a word of the values of `site`'s accesses, and returns those that are now whole.
    pub fn fill(&mut self, words: &Access, site: usize, word: u32) -> Vec<Held<'r>> {
        let key = (words.launch.id, words.block(), words.warp(), site);
        let mut by_lane = [0; 32];
        for (lane, &value) in lanes(words.mask()).zip(words.request.lane_addresses(&mut [0; 32])) {
            by_lane[lane] = value;
        }
        let mut waiting = self.0.remove(&key).unwrap_or_default();
        let is_covered = |held: &Held| held.access.mask() & !words.mask() == 0;
        for held in waiting.iter_mut().filter(|held| is_covered(held)) {
            held.values.resize(held.addresses.len(), 0);
            for (value, lane) in held.values.iter_mut().zip(lanes(held.access.mask())) {
                *value |= u128::from(by_lane[lane]) << (64 * (word % 2));
            }
        }
        let whole = waiting
            .extract_if(.., |held| is_covered(held) && (word + 1) * 8 >= held.access.site.size)
            .collect();
        if !waiting.is_empty() {
            self.0.insert(key, waiting);
        }
        whole
    }

    /// The accesses whose values never came, because a fault or the end of recording came first.
    pub fn into_rest(self) -> impl Iterator<Item = Held<'r>> {
        self.0.into_values().flatten().map(|held| Held { values: Vec::new(), ..held })
    }
}
