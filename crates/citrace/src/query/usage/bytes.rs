//! Sets of bytes, as bitmaps of pages. A page that is empty or full takes no bitmap.

use rustc_hash::FxHashMap;
use std::ops::Range;

pub const PAGE_BYTES: u64 = 4096;
type Words = [u64; PAGE_BYTES as usize / 64];

#[derive(Clone, Default)]
pub enum Page {
    #[default]
    Empty,
    Full,
    Partial(Box<Words>),
}

impl Page {
    pub fn words(&self) -> &Words {
        match self {
            Page::Empty => &[0; _],
            Page::Full => &[u64::MAX; _],
            Page::Partial(words) => words,
        }
    }

    pub fn count(&self) -> u64 {
        self.count_common(&Page::Full)
    }

    pub fn count_common(&self, other: &Page) -> u64 {
        match (self, other) {
            (Page::Empty, _) | (_, Page::Empty) => 0,
            (Page::Full, Page::Full) => PAGE_BYTES,
            _ => self
                .words()
                .iter()
                .zip(other.words())
                .map(|(own, other)| u64::from((own & other).count_ones()))
                .sum(),
        }
    }

    /// The offset of its first byte.
    pub fn first(&self) -> Option<u64> {
        let (index, word) = (0..).zip(self.words()).find(|&(_, &word)| word != 0)?;
        Some(index * 64 + u64::from(word.trailing_zeros()))
    }

    fn combined(&self, other: &Page, combine: impl Fn(u64, u64) -> u64) -> Page {
        let (own, other) = (self.words(), other.words());
        match std::array::from_fn(|index| combine(own[index], other[index])) {
            words if words == *Page::Empty.words() => Page::Empty,
            words if words == *Page::Full.words() => Page::Full,
            words => Page::Partial(Box::new(words)),
        }
    }

    pub fn with(&self, other: &Page) -> Page {
        self.combined(other, |own, other| own | other)
    }

    pub fn without(&self, other: &Page) -> Page {
        self.combined(other, |own, other| own & !other)
    }
}

/// Sets the bits of some bytes that lie in one page.
#[inline(always)]
fn set_bits(words: &mut Words, Range { mut start, end }: Range<u64>) {
    while start < end {
        let first_bit = start % 64;
        let length = (64 - first_bit).min(end - start);
        words[(start % PAGE_BYTES / 64) as usize] |= u64::MAX >> (64 - length) << first_bit;
        start += length;
    }
}

/// By page number.
#[derive(Default)]
pub struct ByteSet(pub FxHashMap<u64, Page>);

impl ByteSet {
    pub fn insert(&mut self, Range { mut start, end }: Range<u64>) {
        while start < end {
            let page = self.0.entry(start / PAGE_BYTES).or_default();
            let next_page = (start | (PAGE_BYTES - 1)).saturating_add(1);
            let stop = end.min(next_page);
            if stop - start == PAGE_BYTES {
                *page = Page::Full;
            } else if let Page::Empty = page {
                *page = Page::Partial(Box::new([0; _]));
            }
            if let Page::Partial(words) = page {
                set_bits(words, start..stop);
            }
            start = stop;
        }
    }

    pub fn add(&mut self, other: &ByteSet) {
        for (&number, page) in &other.0 {
            let own = self.0.entry(number).or_default();
            *own = own.with(page);
        }
    }

    pub fn moved_by(&self, distance: u64) -> ByteSet {
        let mut moved = ByteSet::default();
        for (&number, page) in &self.0 {
            let start = (number * PAGE_BYTES).saturating_add(distance);
            let mut insert = |offset: u64, length| {
                moved.insert(start.saturating_add(offset)..start.saturating_add(offset + length))
            };
            let Page::Partial(words) = page else {
                insert(0, page.count());
                continue;
            };
            for (index, mut word) in (0..).zip(**words) {
                while word != 0 {
                    let first = word.trailing_zeros();
                    let length = (word >> first).trailing_ones();
                    insert(index * 64 + u64::from(first), length.into());
                    word &= !(u64::MAX >> (64 - length) << first);
                }
            }
        }
        moved
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(Page::count).sum()
    }

    /// How many of the bytes fall in each of `BINS` parts of `width` bytes.
    pub fn histogram<const BINS: usize>(&self, width: u64) -> [u64; BINS] {
        let mut bins = [0; BINS];
        let bin = |offset: u64| ((offset / width) as usize).min(BINS - 1);
        for (start, page) in self.0.iter().map(|(number, page)| (number * PAGE_BYTES, page)) {
            if bin(start) == bin(start + (PAGE_BYTES - 1)) {
                bins[bin(start)] += page.count();
                continue;
            }
            for (index, &word) in (0..).zip(page.words()).filter(|&(_, &word)| word != 0) {
                for bit in (0..64).filter(|bit| word >> bit & 1 != 0) {
                    bins[bin(start + 64 * index + bit)] += 1;
                }
            }
        }
        bins
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn it_counts_as_a_plain_set_does(ranges in proptest::collection::vec((0..9000u64, prop_oneof![0..70u64, 4000..8300u64]), 0..4)) {
            let (mut halves, mut plain) = ([ByteSet::default(), ByteSet::default()], BTreeSet::new());
            for (index, &(start, length)) in ranges.iter().enumerate() {
                halves[index % 2].insert(start..start + length);
                plain.extend(start..start + length);
            }
            let [mut set, other] = halves;
            set.add(&other);
            prop_assert_eq!(set.histogram::<4>(5000), [0, 1, 2, 3].map(|bin| plain.range(bin * 5000..(bin + 1) * 5000).count() as u64));
        }
    }
}
