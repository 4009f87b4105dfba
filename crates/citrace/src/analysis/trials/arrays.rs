//! Tries paddings and swizzles of a shared array, on every site that touches it.
//!
//! Only layouts that keep the widest access whole are tried. Any other would make the compiler split that access, and
//! the specimen would no longer show what runs.

use super::{Change, Kernel, Measure, Outcome, Outcomes, Prediction, cost_at};
use crate::analysis::costs::{self, WAVEFRONT_BYTES};
use crate::model::{DeclaredRows, Space};
use crate::trace::{Object, SiteInfo, Taken};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

const WORD_BYTES: u64 = costs::WORD_BYTES as u64;
const WIDEST_BYTES: u64 = 16;
/// A kernel may declare no more.
const MOST_STATIC_BYTES: u64 = 48 << 10;
const MOST_GUESSED_ROWS: usize = 8;

pub(super) struct Array<'r> {
    name: &'r str,
    addresses: Range<u64>,
}

pub(super) struct Best {
    pub cure: String,
    pub prediction: Prediction,
    helped: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Layout {
    Padded {
        row: u64,
        padding: u64,
    },
    /// Of offsets in bytes.
    Swizzled {
        shift: u32,
        mask: u64,
    },
}

/// A request, and how often the specimens have it.
struct Pattern<'s, 'r> {
    request: &'s Taken<'r>,
    count: u64,
    cost: u64,
}

impl Best {
    pub fn helps(&self, site: &SiteInfo) -> bool {
        self.helped.contains(&site.id)
    }
}

impl Layout {
    fn move_offset(self, offset: u64) -> u64 {
        match self {
            Layout::Padded { row, padding } => offset.wrapping_add((offset / row).wrapping_mul(padding)),
            Layout::Swizzled { shift, mask } => offset ^ (offset >> shift & mask),
        }
    }
}

impl<'r> Array<'r> {
    /// The one that a site touches.
    pub fn at(kernel: &Kernel<'_, 'r>, site: &SiteInfo) -> Option<Array<'r>> {
        let found = kernel.specimens.iter().find_map(|specimen| {
            let is_it = |request: &&Taken| request.site.id == site.id && request.space == Space::Shared;
            specimen.array_of(specimen.requests.iter().find(is_it)?)
        });
        let object @ Object::Variable { name, .. } = found? else { return None };
        Some(Array { name, addresses: object.range() })
    }

    pub fn start(&self) -> u64 {
        self.addresses.start
    }

    fn bytes(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    /// None unless one takes away half of the array's excess. Among equals the first wins, which is the simplest.
    pub fn best_layout(&self, kernel: &Kernel) -> Option<Best> {
        let patterns = self.patterns(kernel);
        // The hardware decides where a barrier object or a matrix's rows may lie.
        if patterns.iter().any(|pattern| pattern.request.site.layout.is_machinery) {
            return None;
        }
        let sites = BTreeSet::from_iter(patterns.iter().map(|pattern| pattern.request.site.id));
        let is_own = |site: &SiteInfo, space| {
            space == Space::Shared
                && (sites.contains(&site.id) || site.layout.variable.as_deref() == Some(self.name))
        };
        let own_totals = kernel.totals.iter().filter(|(site, space, _)| is_own(site, *space));
        let excess = own_totals.map(|(.., totals)| totals.excess() as f64).sum::<f64>();
        let declared = patterns.iter().find_map(|pattern| pattern.request.site.layout.rows);
        let widest =
            patterns.iter().map(|pattern| pattern.request.site.cost_size().into()).max().unwrap_or(0);
        let unit = u64::clamp(widest, WORD_BYTES, WIDEST_BYTES).next_power_of_two();

        let mut best = None;
        let mut most_saved = 0.0;
        for layout in self.paddings(kernel, &patterns, declared, unit).into_iter().chain(self.swizzles(unit))
        {
            let outcomes = self.outcomes(&patterns, layout);
            let scaled =
                kernel.scale(&outcomes, |site, space, totals| is_own(site, space).then_some(totals.actual));
            if scaled.now - scaled.after > most_saved {
                most_saved = scaled.now - scaled.after;
                best = Some((layout, outcomes, scaled));
            }
            if most_saved >= excess {
                break;
            }
        }
        let (layout, outcomes, scaled) = best.filter(|_| 2.0 * most_saved >= excess)?;
        let (change, cure) = self.describe(layout, declared, &patterns, unit);
        let helped = outcomes.0.iter().filter(|(_, outcome)| outcome.after < outcome.now);
        Some(Best {
            cure,
            prediction: scaled.into_prediction(change, Measure::ArrayWavefronts),
            helped: helped.map(|(&(site, _), _)| site).collect(),
        })
    }

    fn patterns<'s, 'k>(&self, kernel: &'s Kernel<'_, 'k>) -> Vec<Pattern<'s, 'k>> {
        let mut numbers = FxHashMap::default();
        let mut patterns = Vec::new();
        for request in kernel.specimens.iter().flat_map(|specimen| &specimen.requests) {
            if request.space != Space::Shared || !self.addresses.contains(&request.addresses[0]) {
                continue;
            }
            let number =
                *numbers.entry((request.site.id, request.mask, &request.addresses)).or_insert(patterns.len());
            if number == patterns.len() {
                patterns.push(Pattern { request, count: 0, cost: super::cost_of(request) });
            }
            patterns[number].count += 1;
        }
        patterns
    }

    fn outcomes(&self, patterns: &[Pattern], layout: Layout) -> Outcomes {
        let mut outcomes = Outcomes::default();
        let mut moved = Vec::new();
        for &Pattern { request, count, cost } in patterns {
            let offsets = request.addresses.iter().map(|address| address.wrapping_sub(self.start()));
            moved.clear();
            moved.extend(offsets.map(|offset| layout.move_offset(offset).wrapping_add(self.start())));
            let after = cost_at(request, request.mask, &moved).actual;
            outcomes.add_to(
                (request.site.id, Space::Shared),
                Outcome { requests: count, now: count * cost, after: count * after },
            );
        }
        outcomes
    }

    fn paddings(
        &self,
        kernel: &Kernel,
        patterns: &[Pattern],
        declared: Option<DeclaredRows>,
        unit: u64,
    ) -> Vec<Layout> {
        let rows = declared.map_or_else(|| self.guess_rows(patterns, unit), |rows| vec![rows.row_bytes]);
        let element = declared.map_or(1, |rows| rows.element_bytes.max(1));
        let used = kernel.largest().launch.resources.map_or(0, |resources| resources.shared_bytes.into());
        let is_static = self.bytes() <= used;
        let alignment_of = |bytes: u64| 1 << (bytes | WIDEST_BYTES).trailing_zeros();

        let mut layouts = Vec::new();
        for row in rows.into_iter().filter(|&row| row > 0) {
            for padding in
                (unit..WAVEFRONT_BYTES).step_by(unit as usize).filter(|padding| padding % element == 0)
            {
                let fits = !is_static || used + self.bytes().div_ceil(row) * padding <= MOST_STATIC_BYTES;
                // Rows that are better aligned would let the compiler merge accesses.
                if fits && alignment_of(row.wrapping_add(padding)) <= unit.max(alignment_of(row)) {
                    layouts.push(Layout::Padded { row, padding });
                }
            }
        }
        layouts
    }

    /// A row is a long step that neighbouring lanes take, or that lies between the nearest starts of two requests.
    fn guess_rows(&self, patterns: &[Pattern], unit: u64) -> Vec<u64> {
        let mut steps = BTreeSet::new();
        let mut starts_by_warp = FxHashMap::<_, BTreeSet<u64>>::default();
        for Pattern { request, .. } in patterns {
            steps.extend(request.addresses.windows(2).map(|pair| pair[0].abs_diff(pair[1])));
            starts_by_warp.entry((request.warp, request.site.op)).or_default().insert(request.addresses[0]);
        }
        for starts in starts_by_warp.values() {
            steps.extend(starts.iter().zip(starts.iter().skip(1)).map(|(low, high)| high - low));
        }
        let is_row =
            |&step: &u64| step >= 4 * unit.max(8) && step < self.bytes() && self.bytes().is_multiple_of(step);
        steps.into_iter().filter(is_row).take(MOST_GUESSED_ROWS).collect()
    }

    /// Each flips some bits that choose the bank, by higher bits of the offset.
    fn swizzles(&self, unit: u64) -> Vec<Layout> {
        const MOST_OFFSET_BITS: u32 = 18;
        let bank_bits = WAVEFRONT_BYTES.ilog2();
        let offset_bits = (u64::BITS - self.bytes().saturating_sub(1).leading_zeros()).min(MOST_OFFSET_BITS);
        let mut layouts = Vec::new();
        for width in 1..=bank_bits - unit.ilog2() {
            for lowest in unit.ilog2()..=bank_bits - width {
                // Otherwise the last elements would move past the end.
                if self.bytes().is_multiple_of(1 << (lowest + width)) {
                    let mask = ((1 << width) - 1) << lowest;
                    layouts.extend(
                        (bank_bits..offset_bits)
                            .map(|source| Layout::Swizzled { shift: source - lowest, mask }),
                    );
                }
            }
        }
        layouts
    }

    fn describe(
        &self,
        layout: Layout,
        declared: Option<DeclaredRows>,
        patterns: &[Pattern],
        unit: u64,
    ) -> (Change, String) {
        let array = self.name.to_owned();
        let narrowest =
            patterns.iter().map(|pattern| pattern.request.site.size.into()).min().unwrap_or(WORD_BYTES);
        let element = declared.map_or(narrowest, |rows| rows.element_bytes);
        match layout {
            Layout::Padded { row, padding } => {
                let amount = match declared.map(|_| padding / element.max(1)) {
                    Some(1) => "one element".into(),
                    Some(count) => format!("{count} elements ({padding} bytes)"),
                    None if padding == narrowest && padding == WORD_BYTES => "one element of 4 bytes".into(),
                    None => format!("{padding} bytes"),
                };
                let doubt =
                    if declared.is_some() { "" } else { "; the rows' length is inferred from the addresses" };
                let cure = format!("pad each {row}-byte row of `{array}` by {amount}{doubt}");
                (Change::Padding { array, row_bytes: row, bytes: padding }, cure)
            }
            Layout::Swizzled { shift, mask } => {
                let is_element_usable = declared.is_some() && element.is_power_of_two() && element <= unit;
                let element_bytes =
                    if is_element_usable { element } else { narrowest.min(WORD_BYTES).next_power_of_two() };
                let mask = mask / element_bytes;
                let mut cure = format!(
                    "swizzle `{array}`: wherever it is used, turn the index i of a {element_bytes}-byte element, counted from its start, into i ^ (i >> {shift} & {mask})"
                );
                if unit > element_bytes.max(WORD_BYTES) {
                    cure += &format!(", and move {unit} bytes at a time where it does now");
                }
                (Change::Swizzle { array, element_bytes, shift, mask }, cure)
            }
        }
    }
}
