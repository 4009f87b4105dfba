//! Global memory: an arena shared with the program, and host memory that the program has registered.
//!
//! As on a GPU, memory is mapped in pages of 2 MiB. An access to an unmapped page faults, and a small overrun
//! does not.

use crate::abi::request::{ARENA_PARTS, PARTS_HIDDEN_FROM_HOST};
use crate::ptx::StateSpace;
use anyhow::Result;
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

/// The arena has one address in every run, so that runs are reproducible.
pub const ARENA_START: u64 = 0x2000_0000_0000;
/// The arena has three parts of this size: constant, device and host-visible memory.
pub const PART_BYTES: u64 = 32 << 30;
const PAGE_BYTES: u64 = 2 << 20;
const HOST_PAGE_BYTES: u64 = 4096;
const ALIGNMENT: u64 = 512;

/// The size of the range of generic addresses that stands for another space.
pub const WINDOW_BYTES: u64 = 1 << 32;

pub fn window_of(space: StateSpace) -> u64 {
    match space {
        StateSpace::Constant => ARENA_START,
        StateSpace::Shared => ARENA_START - WINDOW_BYTES,
        StateSpace::Local => ARENA_START - 2 * WINDOW_BYTES,
        StateSpace::Parameter => ARENA_START - 3 * WINDOW_BYTES,
        StateSpace::Global | StateSpace::Register => 0,
    }
}

/// As on a GPU, an address in shared memory has its block's rank in the cluster above so many bits of offset.
const SHARED_OFFSET_BITS: u32 = 24;
const SHARED_RANK_FIELD: u64 = 0xff << SHARED_OFFSET_BITS;

/// These three take an address in shared memory, or a generic one that stands for it.
pub fn rank_at(address: u64) -> u64 {
    (address & SHARED_RANK_FIELD) >> SHARED_OFFSET_BITS
}

pub fn offset_in_block(address: u64) -> u64 {
    address % (1 << SHARED_OFFSET_BITS)
}

pub fn address_in_block(address: u64, rank: u64) -> u64 {
    address & !SHARED_RANK_FIELD | rank << SHARED_OFFSET_BITS & SHARED_RANK_FIELD
}

/// An address beyond the cluster's blocks is a wild one of the block's own.
pub fn is_in_other_block(address: u64, own_rank: u64, blocks: u64) -> bool {
    rank_at(address) != own_rank && rank_at(address) < blocks
}

#[derive(Clone, Copy)]
pub enum Part {
    Constant,
    Device,
    HostVisible,
}

enum Registered {
    Shared(MmapRaw),
    /// Reached through /proc, a system call at a time.
    Private,
}

pub struct Memory {
    pub file: File,
    arena: MmapRaw,
    /// How many allocations touch each page.
    page_users: Vec<u32>,
    /// Start to end, for both.
    allocated: BTreeMap<u64, u64>,
    free: BTreeMap<u64, u64>,
    process: i32,
    process_memory: Option<File>,
    registered: Vec<(Range<u64>, Registered)>,
}

impl Memory {
    pub fn new(process: i32) -> Result<Memory> {
        let file = File::from(memfd_create(c"cudainstr-device", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(ARENA_PARTS * PART_BYTES)?;
        // An unmapped page at the start of each part keeps free ranges from merging across parts.
        let free = (0..ARENA_PARTS)
            .map(|part| ARENA_START + part * PART_BYTES)
            .map(|start| (start + PAGE_BYTES, start + PART_BYTES))
            .collect();
        let page_users = vec![0; (ARENA_PARTS * PART_BYTES / PAGE_BYTES) as usize];
        Ok(Memory {
            arena: MmapRaw::map_raw(&file)?,
            file,
            page_users,
            allocated: BTreeMap::new(),
            free,
            process,
            process_memory: None,
            registered: Vec::new(),
        })
    }

    pub fn allocate(&mut self, bytes: u64, part: Part) -> Option<u64> {
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let first = ARENA_START + part as u64 * PART_BYTES;
        // As with a GPU's driver, whole pages of the host's start on a page.
        let is_of_pages = matches!(part, Part::HostVisible) && bytes.is_multiple_of(HOST_PAGE_BYTES);
        let aligned = |start: u64| if is_of_pages { start.next_multiple_of(HOST_PAGE_BYTES) } else { start };
        let mut holes = self.free.range(first..first + PART_BYTES);
        let (&hole, &end) = holes.find(|&(&start, end)| end.saturating_sub(aligned(start)) >= bytes)?;
        let start = aligned(hole);
        self.free.remove(&hole);
        if hole < start {
            self.free.insert(hole, start);
        }
        if start + bytes < end {
            self.free.insert(start + bytes, end);
        }
        self.allocated.insert(start, start + bytes);
        for page in pages(start..start + bytes) {
            self.page_users[page] += 1;
        }
        Some(start)
    }

    pub fn release(&mut self, address: u64) {
        let Some(end) = self.allocated.remove(&address) else { return };
        for page in pages(address..end) {
            self.page_users[page] -= 1;
            if self.page_users[page] == 0 {
                let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                // This only gives memory back to the system, so a failure does no harm.
                _ = fallocate(&self.file, punch, page as i64 * PAGE_BYTES as i64, PAGE_BYTES as i64);
            }
        }
        let before = self
            .free
            .range(..address)
            .next_back()
            .filter(|&(_, &free_end)| free_end == address)
            .map(|(&start, _)| start);
        let after = self.free.remove(&end);
        self.free.insert(before.unwrap_or(address), after.unwrap_or(end));
    }

    /// The start of the allocation that holds `address`.
    pub fn allocation_at(&self, address: u64) -> Option<u64> {
        self.allocated
            .range(..=address)
            .next_back()
            .filter(|&(_, &end)| address < end)
            .map(|(&start, _)| start)
    }

    pub fn is_host_visible(address: u64) -> bool {
        !(ARENA_START - 3 * WINDOW_BYTES..ARENA_START + PARTS_HIDDEN_FROM_HOST * PART_BYTES)
            .contains(&address)
    }

    pub fn register(&mut self, range: Range<u64>) -> Result<()> {
        let backing = self.map_shared(&range).map_or(Registered::Private, Registered::Shared);
        if matches!(backing, Registered::Private) && self.process_memory.is_none() {
            let path = format!("/proc/{}/mem", self.process);
            let file = fs_err::OpenOptions::new().read(true).write(true).open(path)?;
            self.process_memory = Some(file.into());
        }
        self.registered.push((range, backing));
        Ok(())
    }

    pub fn unregister(&mut self, address: u64) {
        self.registered.retain(|(range, _)| range.start != address);
    }

    /// The start of the registered range that holds `address`.
    pub fn registration_at(&self, address: u64) -> Option<u64> {
        self.registered.iter().find(|(range, _)| range.contains(&address)).map(|(range, _)| range.start)
    }

    /// Maps the range here too, if it is the start of a shared mapping of a file that the program has open.
    fn map_shared(&self, range: &Range<u64>) -> Option<MmapRaw> {
        let maps = std::fs::read(format!("/proc/{}/maps", self.process)).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let start = format!("{:x}-", range.start);
        let fields: Vec<_> = maps.lines().find(|line| line.starts_with(&start))?.split_whitespace().collect();
        let [_, "rw-s", offset, _, inode, ..] = fields[..] else { return None };
        let offset = u64::from_str_radix(offset, 16).ok()?;
        let bytes = range.end - range.start;
        let is_it = |file: std::fs::Metadata| {
            file.is_file() && file.ino().to_string() == inode && file.len() >= offset + bytes
        };
        let mut descriptors =
            std::fs::read_dir(format!("/proc/{}/fd", self.process)).ok()?.flatten().map(|entry| entry.path());
        let file = File::options()
            .read(true)
            .write(true)
            .open(descriptors.find(|path| path.metadata().is_ok_and(is_it))?)
            .ok()?;
        MmapOptions::new().offset(offset).len(bytes as usize).map_raw(&file).ok()
    }

    /// Where a range lies in this process, if it does.
    #[inline(always)]
    fn mapped(&self, address: u64, length: usize) -> Option<*mut u8> {
        let last = address.checked_add(length.max(1) as u64 - 1)?;
        let is_mapped = |address: u64| {
            self.page_users
                .get((address.wrapping_sub(ARENA_START) / PAGE_BYTES) as usize)
                .is_some_and(|&users| users > 0)
        };
        if is_mapped(address) && is_mapped(last) {
            return Some(self.arena.as_mut_ptr().wrapping_add((address - ARENA_START) as usize));
        }
        self.registered.iter().find_map(|(range, backing)| match backing {
            Registered::Shared(map) if range.contains(&address) && range.contains(&last) => {
                Some(map.as_mut_ptr().wrapping_add((address - range.start) as usize))
            }
            _ => None,
        })
    }

    /// None if the range is not mapped.
    #[inline(always)]
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let Some(from) = self.mapped(address, into.len()) else {
            return self.private_memory_at(address)?.read_exact_at(into, address).ok();
        };
        // SAFETY: the range is inside a mapping, to which no Rust reference ever points.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Some(())
    }

    /// None if the range is not mapped.
    #[inline(always)]
    pub fn write(&self, address: u64, from: &[u8]) -> Option<()> {
        let Some(into) = self.mapped(address, from.len()) else {
            return self.private_memory_at(address)?.write_all_at(from, address).ok();
        };
        // SAFETY: as for `read`.
        unsafe { store(into, from) };
        Some(())
    }

    /// The program's memory as a file, if it has registered this address.
    fn private_memory_at(&self, address: u64) -> Option<&File> {
        self.registration_at(address)?;
        self.process_memory.as_ref()
    }
}

/// `memcpy` stores a short range twice, and a word that the collector or the program has just cleared would come back.
///
/// # Safety
/// `into` must have room for `from`, and not overlap it.
#[inline(always)]
unsafe fn store(into: *mut u8, from: &[u8]) {
    let is_aligned = into.addr() & from.len().wrapping_sub(1) == 0;
    // SAFETY: the caller gives room for `from`, and a wide store is made only where it is aligned.
    unsafe {
        match from.len() {
            1 => into.write_volatile(from[0]),
            2 if is_aligned => {
                into.cast::<u16>().write_volatile(from.as_ptr().cast::<u16>().read_unaligned())
            }
            4 if is_aligned => {
                into.cast::<u32>().write_volatile(from.as_ptr().cast::<u32>().read_unaligned())
            }
            8 if is_aligned => {
                into.cast::<u64>().write_volatile(from.as_ptr().cast::<u64>().read_unaligned())
            }
            length => into.copy_from_nonoverlapping(from.as_ptr(), length),
        }
    }
}

fn pages(range: Range<u64>) -> std::ops::RangeInclusive<usize> {
    ((range.start - ARENA_START) / PAGE_BYTES) as usize
        ..=((range.end - 1 - ARENA_START) / PAGE_BYTES) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other thread takes each word as the collector does, and so would see one that is stored twice.
    #[test]
    fn a_word_is_stored_once() {
        use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
        let mut memory = Memory::new(0).unwrap();
        let address = memory.allocate(8, Part::HostVisible).unwrap();
        // SAFETY: the word is mapped and aligned while `memory` lives.
        let word = unsafe { AtomicU64::from_ptr(memory.mapped(address, 8).unwrap().cast()) };
        let is_done = AtomicBool::new(false);
        let repeats = std::thread::scope(|scope| {
            let taker = scope.spawn(|| {
                let mut last = 0;
                let mut repeats = 0;
                while !is_done.load(Relaxed) {
                    if let taken @ 1.. = word.swap(0, Relaxed) {
                        repeats += u32::from(std::mem::replace(&mut last, taken) == taken);
                    }
                }
                repeats
            });
            for value in 1..10_000_000u64 {
                memory.write(address, std::hint::black_box(&value.to_le_bytes()[..])).unwrap();
            }
            is_done.store(true, Relaxed);
            taker.join().unwrap()
        });
        assert_eq!(repeats, 0);
    }

    #[test]
    fn freed_ranges_merge_and_their_pages_fault() {
        let mut memory = Memory::new(0).unwrap();
        let [a, b, c] = [100, 3 << 20, 100].map(|bytes| memory.allocate(bytes, Part::Device).unwrap());
        assert_eq!((b - a, memory.write(a + 200, &[1])), (512, Some(())));
        for address in [a, c, b] {
            memory.release(address);
        }
        assert_eq!(memory.read(a, &mut [0]), None);
        assert_eq!(memory.allocate(PART_BYTES - PAGE_BYTES, Part::Device), Some(a));
        assert_eq!(memory.allocate(1, Part::Device), None);
    }
}
