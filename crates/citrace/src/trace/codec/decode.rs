//! Turns a frame's columns back into requests. Each `take` here undoes a `put` of the encoder.

use super::predictor::{BLOCK_SLOTS, Predictor};
use super::*;
use crate::model::{Addresses, Origin, Request, Shape, Space};

/// Every method returns None for contents that no encoder would write.
pub struct Decoder<'f> {
    pub context: u32,
    predictor: Predictor,
    origins: Vec<Origin>,
    position: usize,
    flags: &'f [u8],
    slots: &'f [u8],
    warps: &'f [u8],
    numbers: &'f [u8],
    lists: &'f [u8],
    listed: [u64; 32],
}

/// Reads a number in LEB128.
fn take(column: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *column.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn take_signed(column: &mut &[u8]) -> Option<i64> {
    take(column).map(unzigzag)
}

impl<'f> Decoder<'f> {
    pub fn new(mut frame: &'f [u8]) -> Option<Self> {
        let context = take(&mut frame)? as u32;
        let count = take(&mut frame).filter(|&count| count <= FRAME_REQUESTS.into())? as usize;
        let number_bytes = take(&mut frame)? as usize;
        let flags = frame.split_off(..count)?;
        let slots = frame.split_off(..count)?;
        let warps = frame.split_off(..count)?;
        let numbers = frame.split_off(..number_bytes)?;
        Some(Decoder {
            context,
            predictor: Predictor::new(),
            origins: Vec::new(),
            position: 0,
            flags,
            slots,
            warps,
            numbers,
            lists: frame,
            listed: [0; 32],
        })
    }

    /// The next request, and its origin's number. Origins are numbered from 0 as they first appear.
    #[inline(always)]
    pub fn next_request(&mut self) -> Option<(usize, Request<'_>)> {
        let flags = *self.flags.get(self.position)?;
        self.take_warp(flags)?;
        self.position += 1;
        if flags & OTHER_ORIGIN != 0 {
            *self.predictor.expected_origin() = self.take_origin()?;
        }
        let index = *self.predictor.expected_origin();
        let origin = *self.origins.get(index as usize)?;
        let history = &mut self.predictor.histories[index as usize];
        if flags & OTHER_MASK != 0 {
            history.mask = take(&mut self.numbers)? as u32;
            if history.mask == 0 {
                return None;
            }
        }
        if flags & OTHER_SHAPE != 0 {
            let stride = take_signed(&mut self.numbers)?;
            let width = take_signed(&mut self.numbers).filter(|width| (1..=32).contains(width))?;
            let row_stride = take_signed(&mut self.numbers)?;
            history.shape =
                Shape { stride: stride as i32, width: width as u8, row_stride: row_stride as i32 };
        }
        let (mask, shape) = (history.mask, history.shape);
        let base = self.predictor.advance(index, |expected| match flags & OTHER_BASE {
            0 => Some(expected),
            _ => Some(expected.wrapping_add_signed(take_signed(&mut self.numbers)?)),
        })?;
        let (block, warp) = (self.predictor.blocks[self.predictor.slot], self.predictor.warp);
        let addresses = match flags & LISTED {
            0 => Addresses::Regular { base, shape },
            _ => Addresses::Listed(self.take_list(base, mask.count_ones() as usize)?),
        };
        Some((index as usize, Request { origin, block, warp, mask, addresses }))
    }

    fn take_warp(&mut self, flags: u8) -> Option<()> {
        let predictor = &mut self.predictor;
        predictor.warp = predictor.warp.wrapping_add(self.warps[self.position]) % 32;
        if flags & NEW_BLOCK == 0 {
            predictor.slot = (predictor.slot + usize::from(self.slots[self.position])) % BLOCK_SLOTS;
        } else {
            let newest = predictor.blocks[predictor.newest_slot];
            predictor.admit_block(newest.wrapping_add(take_signed(&mut self.numbers)? as u32));
        }
        Some(())
    }

    fn take_origin(&mut self) -> Option<u32> {
        let known = self.origins.len() as u64;
        let index = known.checked_sub(take(&mut self.numbers)?)?;
        if index == known {
            let (grid, site) = self.origins.last().map_or((0, 0), |last| (last.grid, last.site));
            self.origins.push(Origin {
                grid: grid.wrapping_add(take_signed(&mut self.numbers)? as u32),
                site: site.wrapping_add_signed(take_signed(&mut self.numbers)?),
                space: Space::from_number(take(&mut self.numbers)?)?,
            });
            self.predictor.add_origin();
        }
        Some(index as u32)
    }

    fn take_list(&mut self, base: u64, lanes: usize) -> Option<&[u64]> {
        let shift = *self.lists.split_off_first()?;
        self.listed[0] = base;
        for lane in 1..lanes {
            let step = take_signed(&mut self.lists)?.checked_shl(shift.into())?;
            self.listed[lane] = self.listed[lane - 1].wrapping_add_signed(step);
        }
        Some(&self.listed[..lanes])
    }
}
