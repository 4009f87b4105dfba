//! Tells a warp that waits for another thread from one that works.
//!
//! A warp runs for a slice of some loop turns. It spins if two slices in a row poll the same places, see the same
//! values and change no memory. That only steers scheduling, until everything has spun for seconds on end.

/// A loop that polls but is not seen to spin still lets others run after this many slices.
const PATIENCE: u32 = 64;

#[derive(Default)]
pub struct Detector {
    polled: u64,
    polled_before: u64,
    wrote: bool,
    polling_slices: u32,
    /// It polled memory that the host can write.
    pub waits_for_host: bool,
    pub is_spinning: bool,
}

impl Detector {
    pub fn note_poll(&mut self, address: u64, value: u64) {
        self.polled = self
            .polled
            .wrapping_add((address ^ value.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
        self.waits_for_host |= super::super::memory::Memory::is_host_visible(address);
    }

    pub fn note_change(&mut self) {
        self.wrote = true;
    }

    pub fn has_polled_long(&self) -> bool {
        self.polling_slices >= PATIENCE
    }

    /// Returns whether others should now have their turn.
    pub fn end_slice(&mut self) -> bool {
        let polled = std::mem::take(&mut self.polled);
        let wrote = std::mem::take(&mut self.wrote);
        self.is_spinning = polled != 0 && !wrote && polled == self.polled_before;
        self.polled_before = polled;
        self.polling_slices += u32::from(polled != 0);
        self.is_spinning || polled != 0 && self.polling_slices.is_multiple_of(PATIENCE)
    }
}
