//! Turns requests into a frame's columns, and gathers the frame's index meanwhile.

use super::predictor::{BLOCK_SLOTS, Predictor};
use super::*;
use crate::model::{Addresses, Origin, Request};
use crate::trace::index::{FrameIndex, widen};
use rustc_hash::FxHashMap;

pub struct Encoder {
    context: u32,
    predictor: Predictor,
    origins: Vec<Origin>,
    origin_indices: FxHashMap<Origin, u32>,
    /// By origin.
    address_bounds: Vec<[u64; 2]>,
    block_bounds: [u32; 2],
    flags: Vec<u8>,
    slots: Vec<u8>,
    warps: Vec<u8>,
    numbers: Vec<u8>,
    lists: Vec<u8>,
}

/// Writes a number in LEB128.
fn put(column: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        column.push(value as u8 | 0x80);
        value >>= 7;
    }
    column.push(value as u8);
}

impl Encoder {
    /// Starts a frame of requests from one CUDA context.
    pub fn new(context: u32) -> Self {
        Encoder {
            context,
            predictor: Predictor::new(),
            origins: Vec::new(),
            origin_indices: FxHashMap::default(),
            address_bounds: Vec::new(),
            block_bounds: [u32::MAX, 0],
            flags: Vec::new(),
            slots: Vec::new(),
            warps: Vec::new(),
            numbers: Vec::new(),
            lists: Vec::new(),
        }
    }

    pub fn requests(&self) -> u32 {
        self.flags.len() as u32
    }

    pub fn push(&mut self, request: &Request) {
        let mut flags = self.put_warp(request.block, request.warp);
        let mut origin = *self.predictor.expected_origin();
        if self.origins.get(origin as usize) != Some(&request.origin) {
            flags |= OTHER_ORIGIN;
            origin = self.put_origin(request.origin);
        }
        let history = &mut self.predictor.histories[origin as usize];
        let bounds = &mut self.address_bounds[origin as usize];
        widen(&mut self.block_bounds, request.block, request.block);
        if history.mask != request.mask {
            flags |= OTHER_MASK;
            history.mask = request.mask;
            put(&mut self.numbers, request.mask.into());
        }
        let base = match request.addresses {
            Addresses::Regular { base, shape } => {
                // No lane is more than 31 steps of either kind from the first. The index needs no tighter bound.
                let reach = 31
                    * (u64::from(shape.stride.unsigned_abs()) + u64::from(shape.row_stride.unsigned_abs()));
                widen(bounds, base.saturating_sub(reach), base.saturating_add(reach));
                if history.shape != shape {
                    flags |= OTHER_SHAPE;
                    history.shape = shape;
                    for field in [shape.stride, shape.width.into(), shape.row_stride] {
                        put(&mut self.numbers, zigzag(field.into()));
                    }
                }
                base
            }
            Addresses::Listed(addresses) => {
                flags |= LISTED;
                for &address in addresses {
                    widen(bounds, address, address);
                }
                self.put_list(addresses);
                addresses[0]
            }
        };
        self.predictor.advance(origin, |expected| {
            if base != expected {
                flags |= OTHER_BASE;
                put(&mut self.numbers, zigzag(base.wrapping_sub(expected) as i64));
            }
            Some(base)
        });
        self.flags.push(flags);
    }

    pub fn index(&self) -> FrameIndex {
        let mut keys = [u32::MAX, 0];
        let mut sites = std::collections::BTreeMap::new();
        for (origin, &[low, high]) in self.origins.iter().zip(&self.address_bounds) {
            widen(&mut keys, origin.grid, origin.grid);
            widen(sites.entry((origin.site, origin.space)).or_insert([low, high]), low, high);
        }
        let sites = sites.into_iter().map(|((site, space), bounds)| (site, space, bounds)).collect();
        FrameIndex { context: self.context, keys, blocks: self.block_bounds, sites }
    }

    /// Hands over the frame's contents: a head, then the columns.
    pub fn with_parts<T>(&self, consume: impl FnOnce(&[&[u8]]) -> T) -> T {
        let mut head = Vec::new();
        for field in [self.context as usize, self.flags.len(), self.numbers.len()] {
            put(&mut head, field as u64);
        }
        consume(&[&head, &self.flags, &self.slots, &self.warps, &self.numbers, &self.lists])
    }

    /// Returns the flag that it needs, if any.
    fn put_warp(&mut self, block: u32, warp: u8) -> u8 {
        let predictor = &mut self.predictor;
        self.warps.push(warp.wrapping_sub(predictor.warp) % 32);
        predictor.warp = warp;
        let unchanged = Some(predictor.slot).filter(|&slot| predictor.blocks[slot] == block);
        if let Some(slot) = unchanged.or_else(|| predictor.blocks.iter().position(|&known| known == block)) {
            self.slots.push((slot.wrapping_sub(predictor.slot) % BLOCK_SLOTS) as u8);
            predictor.slot = slot;
            return 0;
        }
        self.slots.push(0);
        put(&mut self.numbers, zigzag(i64::from(block) - i64::from(predictor.blocks[predictor.newest_slot])));
        predictor.admit_block(block);
        NEW_BLOCK
    }

    /// An origin is spelled out the first time, after an index one past the known ones.
    fn put_origin(&mut self, origin: Origin) -> u32 {
        let known = self.origins.len() as u32;
        let index = *self.origin_indices.entry(origin).or_insert(known);
        put(&mut self.numbers, (known - index).into());
        if index == known {
            let (grid, site) = self.origins.last().map_or((0, 0), |last| (last.grid, last.site));
            put(&mut self.numbers, zigzag((origin.grid.wrapping_sub(grid) as i32).into()));
            put(&mut self.numbers, zigzag(origin.site.wrapping_sub(site) as i64));
            put(&mut self.numbers, origin.space as u64);
            self.origins.push(origin);
            self.address_bounds.push([u64::MAX, 0]);
            self.predictor.add_origin();
        }
        *self.predictor.expected_origin() = index;
        index
    }

    /// Steps from lane to lane, less the low zero bits that they all have.
    fn put_list(&mut self, addresses: &[u64]) {
        let steps = || addresses.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as i64);
        // Starting from the top bit keeps the shift below 64 when every step is zero.
        let shift = steps().fold(i64::MIN, |bits, step| bits | step).trailing_zeros();
        self.lists.push(shift as u8);
        for step in steps() {
            put(&mut self.lists, zigzag(step >> shift));
        }
    }
}
