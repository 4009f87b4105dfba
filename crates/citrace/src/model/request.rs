//! One execution of a site by a warp.

use super::Space;

/// Where the active lanes' addresses lie, relative to the first active lane's.
///
/// Lanes are counted from the first active one. Those in one row of `width` lanes are `stride` bytes
/// apart, and rows are `row_stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub stride: i32,
    pub width: u8,
    pub row_stride: i32,
}

impl Shape {
    pub const fn line(stride: i32) -> Shape {
        Shape { stride, width: 32, row_stride: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addresses<'a> {
    Regular {
        base: u64,
        shape: Shape,
    },
    /// One address per active lane.
    Listed(&'a [u64]),
}

/// Requests of one site in one space by one grid. They resemble each other, and are summed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub grid: u32,
    pub site: u64,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub origin: Origin,
    /// The block's linear index in its grid, x fastest.
    pub block: u32,
    pub warp: u8,
    /// A bit per active lane. Never zero.
    pub mask: u32,
    pub addresses: Addresses<'a>,
}

impl Request<'_> {
    /// The same lanes, so many bytes further on.
    #[inline(always)]
    pub fn moved<'b>(&self, bytes: i64, buffer: &'b mut [u64; 32]) -> Request<'b> {
        let addresses = match self.addresses {
            Addresses::Regular { base, shape } => {
                Addresses::Regular { base: base.wrapping_add_signed(bytes), shape }
            }
            Addresses::Listed(list) => {
                for (moved, address) in buffer.iter_mut().zip(list) {
                    *moved = address.wrapping_add_signed(bytes);
                }
                Addresses::Listed(&buffer[..list.len()])
            }
        };
        Request { addresses, ..*self }
    }

    /// The active lanes' addresses, in lane order.
    pub fn lane_addresses<'b>(&'b self, buffer: &'b mut [u64; 32]) -> &'b [u64] {
        let (base, shape) = match self.addresses {
            Addresses::Listed(list) => return list,
            Addresses::Regular { base, shape } => (base, shape),
        };
        let first = self.mask.trailing_zeros();
        for (address, lane) in buffer.iter_mut().zip(lanes(self.mask)) {
            let position = lane as u32 - first;
            let width = u32::from(shape.width);
            // Most shapes are one row, and a division is slow.
            let (row, column) =
                if position < width { (0, position) } else { (position / width, position % width) };
            let offset =
                i64::from(row) * i64::from(shape.row_stride) + i64::from(column) * i64::from(shape.stride);
            *address = base.wrapping_add_signed(offset);
        }
        &buffer[..self.mask.count_ones() as usize]
    }
}

/// The lanes whose bits are set, lowest first.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(lane)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_count_from_the_first_active_lane() {
        let shape = Shape { stride: 4, width: 2, row_stride: -100 };
        let origin = Origin { grid: 1, site: 0, space: Space::Global };
        let request = Request {
            origin,
            block: 0,
            warp: 0,
            mask: 0b101_1100,
            addresses: Addresses::Regular { base: 1000, shape },
        };
        assert_eq!(request.lane_addresses(&mut [0; 32]), [1000, 1004, 900, 800]);
    }
}
