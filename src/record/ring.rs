//! The collector's side of the rings that it shares with the GPU. `hooks/common/channel.h` explains the protocol.

use super::wire::*;
use citrace::model::{
    Addresses, Event, GridStart, ID_BITS, Origin, Request, Shape, Space, VariablePlace, lanes,
};
use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

const SLOT_WORDS: usize = SLOT_BYTES / 8;

/// Fills a slot whose record was taken out of turn.
const TAKEN: u64 = MARK | FORM_TAKEN << FORM_SHIFT;

/// The memory shared with one CUDA context.
pub struct Channel {
    pub file: File,
    pub context: u32,
    pub rings: usize,
    ring_slots: u32,
    memory: MmapRaw,
}

pub enum Record<'a> {
    Request(Request<'a>),
    Event(Event),
}

/// A slot holds something that no hook writes.
pub struct Damaged;

pub struct Ring<'c> {
    context: u32,
    words: &'c [AtomicU64],
    published_tail: &'c AtomicU32,
    idle_seconds: &'c AtomicU32,
    tail_a_second_ago: u32,
    tail: u32,
}

impl Channel {
    pub fn new(context: u32, rings: usize, ring_slots: u32) -> io::Result<Channel> {
        let rings = rings.clamp(1, MAX_RINGS);
        let file = File::from(memfd_create(c"cudainstr-rings", MFdFlags::MFD_CLOEXEC)?);
        file.set_len((RINGS_OFFSET + rings * ring_slots as usize * SLOT_BYTES) as u64)?;
        Ok(Channel { memory: MmapRaw::map_raw(&file)?, file, context, rings, ring_slots })
    }

    /// Tells the device that nobody drains any more.
    pub fn stop(&self) {
        self.word_at(STOPPED_OFFSET).store(1, Ordering::Release);
    }

    pub fn is_stopped(&self) -> bool {
        self.word_at(STOPPED_OFFSET).load(Ordering::Acquire) != 0
    }

    /// Each ring must have one reader.
    pub fn ring(&self, index: usize) -> Ring<'_> {
        assert!(index < self.rings);
        let words = self.ring_slots as usize * SLOT_WORDS;
        // SAFETY: the range lies in the mapping and is aligned, and atomics tolerate the other side's writes.
        let words = unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().add(RINGS_OFFSET + index * words * 8).cast(),
                words,
            )
        };
        Ring {
            context: self.context,
            words,
            published_tail: self.word_at(TAILS_OFFSET + index * TAIL_BYTES),
            idle_seconds: self.word_at(TAILS_OFFSET + index * TAIL_BYTES + 4),
            tail_a_second_ago: 0,
            tail: 0,
        }
    }

    pub fn control_word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < RINGS_OFFSET);
        // SAFETY: as above.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    fn word_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as above; callers pass offsets within the control block.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }
}

fn bits(word: u64, shift: u32, count: u32) -> u64 {
    word >> shift & ((1 << count) - 1)
}

impl Ring<'_> {
    /// Takes up to `most` records, stopping at the first that is not all there. Returns how many it took.
    pub fn drain(&mut self, most: usize, mut take: impl FnMut(Record)) -> Result<usize, Damaged> {
        // Freeing slots in steps lets the GPU refill them while the rest is read.
        const PUBLISH_EVERY: usize = 512;
        let mut taken = 0;
        while taken < most && self.take_one(&mut take)? {
            taken += 1;
            if taken % PUBLISH_EVERY == 0 {
                self.published_tail.store(self.tail, Ordering::Release);
            }
        }
        if taken > 0 {
            self.published_tail.store(self.tail, Ordering::Release);
        }
        Ok(taken)
    }

    /// Tells waiting warps whether it is in vain.
    pub fn pass_a_second(&mut self) {
        if std::mem::replace(&mut self.tail_a_second_ago, self.tail) == self.tail {
            self.idle_seconds.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// While nothing writes: takes the whole records, also those behind holes, which a fault, a kill or a debugger
    /// leaves where a warp has reserved slots. Returns whether there were any such holes.
    pub fn take_past_holes(&mut self, mut take: impl FnMut(Record)) -> bool {
        while self.drain(usize::MAX, &mut take).is_ok_and(|taken| taken > 0) {}
        let (start, slots) = (self.tail, (self.words.len() / SLOT_WORDS) as u32);
        let mut leftovers = false;
        while self.tail.wrapping_sub(start) < slots {
            leftovers |= (0..SLOT_WORDS).any(|index| self.read(index) != 0);
            let record = self.tail;
            if !self.take_one(&mut take).unwrap_or(false) {
                self.tail = self.tail.wrapping_add(1);
                continue;
            }
            // A warp may yet fill the hole, and the reader must then get past what was taken.
            let end = std::mem::replace(&mut self.tail, record);
            (0..end.wrapping_sub(record) as usize * SLOT_WORDS)
                .for_each(|index| self.word(index).store(TAKEN, Ordering::Relaxed));
            self.tail = end;
        }
        self.tail = start;
        leftovers
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.words[(self.tail as usize * SLOT_WORDS + index) & (self.words.len() - 1)]
    }

    fn read(&self, index: usize) -> u64 {
        self.word(index).load(Ordering::Acquire)
    }

    #[inline(always)]
    fn take_one(&mut self, take: &mut impl FnMut(Record)) -> Result<bool, Damaged> {
        let header = [self.read(0), self.read(1), self.read(2), self.read(3)];
        if header.contains(&0) {
            return Ok(false);
        }
        let space = Space::from_number(bits(header[0], SPACE_SHIFT, 3))
            .filter(|_| header[0] & header[2] & MARK != 0)
            .ok_or(Damaged)?;
        let (id, form) = (bits(header[0], 0, ID_BITS), bits(header[0], FORM_SHIFT, 3));
        let (mask, block) = (header[1] as u32, (header[1] >> 32) as u32);
        let (base, warp) = (bits(header[2], 0, BASE_BITS), bits(header[2], WARP_SHIFT, 5) as u8);
        let (key, stride) = (header[3] as u32, (header[3] >> 32) as u32);
        let request = |addresses| {
            Record::Request(Request {
                origin: Origin { grid: key, site: id, space },
                block,
                warp,
                mask,
                addresses,
            })
        };
        let (context, active) = (self.context, mask.count_ones() as usize);
        let mut listed;
        let mut payload_words = 0;
        match form {
            FORM_TAKEN => {}
            FORM_GRID_START => {
                let grid = [block, bits(base, 0, 16) as u32, bits(base, 16, 16) as u32];
                let block = [0, 11, 22].map(|shift| stride >> shift & 0x7ff);
                take(Record::Event(Event::GridStart(GridStart {
                    context,
                    key,
                    kernel: id,
                    grid,
                    block,
                    recorded: mask != 0,
                })));
            }
            _ if mask == 0 => return Err(Damaged),
            FORM_VARIABLE => take(Record::Event(Event::Variable(VariablePlace {
                context,
                key,
                variable: id,
                space,
                address: base,
            }))),
            FORM_STRIDE => take(request(Addresses::Regular { base, shape: Shape::line(stride as i32) })),
            FORM_ROWS => {
                let lane_stride = (header[0] << (64 - LANE_STRIDE_SHIFT - LANE_STRIDE_BITS)) as i64
                    >> (64 - LANE_STRIDE_BITS);
                let width = bits(header[2], WIDTH_SHIFT, 4) as u8 + 1;
                take(request(Addresses::Regular {
                    base,
                    shape: Shape { stride: lane_stride as i32, width, row_stride: stride as i32 },
                }));
            }
            FORM_OFFSETS | FORM_ADDRESSES => {
                listed = [0; 32];
                for (rank, lane) in lanes(mask).enumerate() {
                    let (word, address) = if form == FORM_OFFSETS {
                        let offset = bits(self.read(SLOT_WORDS + rank / 2), rank as u32 % 2 * 32, 32);
                        (offset, (base + offset).wrapping_sub(OFFSET_BIAS))
                    } else {
                        let word = self.read(SLOT_WORDS + rank);
                        (
                            word,
                            word & !ADDRESS_PRESENT
                                | (base >> lane & 1) << 63
                                | u64::from(stride >> lane & 1) << 62,
                        )
                    };
                    if word == 0 {
                        return Ok(false);
                    }
                    listed[rank] = address;
                }
                payload_words = if form == FORM_OFFSETS { active.div_ceil(2) } else { active };
                take(request(Addresses::Listed(&listed[..active])));
            }
            _ => return Err(Damaged),
        }
        (0..SLOT_WORDS + payload_words).for_each(|index| self.word(index).store(0, Ordering::Relaxed));
        self.tail = self.tail.wrapping_add(1 + payload_words.div_ceil(SLOT_WORDS) as u32);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(ring: &Ring, slot: usize, words: [u64; 4]) {
        words
            .into_iter()
            .enumerate()
            .for_each(|(index, word)| ring.words[slot * 4 + index].store(word, Ordering::Relaxed));
    }

    fn header(form: u64, mask: u64, base: u64) -> [u64; 4] {
        [MARK | form << FORM_SHIFT, mask, MARK | base, 1 | 4 << 32]
    }

    fn keep_addresses(found: &mut Vec<Vec<u64>>) -> impl FnMut(Record) {
        |record| match record {
            Record::Request(request) => found.push(request.lane_addresses(&mut [0; 32]).to_vec()),
            Record::Event(event) => panic!("unexpected {event:?}"),
        }
    }

    #[test]
    fn a_record_waits_for_its_payload_and_one_behind_a_hole_is_salvaged() {
        let channel = Channel::new(0, 1, 16).unwrap();
        let mut ring = channel.ring(0);
        let mut found = Vec::new();
        write(&ring, 0, header(FORM_OFFSETS, 0b11, 1000));
        write(&ring, 1, [OFFSET_BIAS, 0, 0, 0]);
        assert_eq!(ring.drain(9, keep_addresses(&mut found)).ok(), Some(0));

        write(&ring, 1, [OFFSET_BIAS | (OFFSET_BIAS - 8) << 32, 0, 0, 0]);
        // Slot 2 is a hole, and slot 3 the payload of the header that never came.
        write(&ring, 3, [OFFSET_BIAS | OFFSET_BIAS << 32; 4]);
        write(&ring, 4, header(FORM_STRIDE, 0b101, 64));
        assert_eq!(ring.drain(9, keep_addresses(&mut found)).ok(), Some(1));
        assert!(ring.take_past_holes(keep_addresses(&mut found)));
        write(&ring, 2, header(FORM_OFFSETS, 0xff, 8));
        write(&ring, 5, header(FORM_STRIDE, 0b1, 16));
        assert!(!ring.take_past_holes(keep_addresses(&mut found)));
        assert_eq!(found, [vec![1000, 992], vec![64, 72], vec![8; 8], vec![16]]);
    }
}
