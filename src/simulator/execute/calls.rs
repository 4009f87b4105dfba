//! Calls and returns, and the functions that the driver provides.

use super::super::code::{Action, Call, Slot};
use super::super::memory::Part;
use super::super::program::Builtin;
use super::access::resolve;
use super::warp::{Frame, Path};
use super::{Fault, Runner, printf};
use citrace::model::lanes;

/// Recursion past either of these overflows the stack, as it would on a GPU long before.
const MAX_DEPTH: usize = 4096;
const MAX_LOCAL_BYTES: u64 = 512 << 10;
const MAX_STRING_BYTES: u64 = 1 << 20;

impl Runner<'_> {
    /// Enters the callee with the lanes of `mask` that share the first one's target. The others are parked.
    pub(super) fn call(&mut self, path: &mut Path, mask: u32, call: &Call) -> Result<(), Fault> {
        let targets = path.frame.read(&self.warp.registers, call.target);
        let target = targets[mask.trailing_zeros() as usize].get();
        let elsewhere = lanes(mask)
            .filter(|&lane| targets[lane].get() != target)
            .fold(0, |others, lane| others | 1 << lane);
        let next = path.frame.position + 1;
        self.divert(path, path.mask & !mask, next);
        self.divert(path, elsewhere, next - 1);

        let program = &self.machine.program;
        let code = match program.code_of(program.callee_at(target).ok_or(Fault::InvalidCall)?) {
            Ok(code) => code,
            Err(builtin) => {
                self.builtin(builtin, path, call)?;
                return Ok(path.frame.position = next);
            }
        };
        let caller = &path.frame;
        let frame = Frame {
            code,
            position: 0,
            first_register: caller.first_register + caller.code.registers,
            first_local: caller.first_local + caller.code.local_bytes,
        };
        if path.callers.len() >= MAX_DEPTH || frame.first_local + frame.code.local_bytes > MAX_LOCAL_BYTES {
            return Err(Fault::IllegalAddress);
        }
        self.warp.make_room(&frame);
        self.pass(path.mask, (&frame, &frame.code.parameters), (caller, &call.arguments));
        Ok(path.callers.push(std::mem::replace(&mut path.frame, frame)))
    }

    /// Returns to the caller, or exits if there is none.
    pub(super) fn leave(&mut self, path: &mut Path) {
        let Some(caller) = path.callers.pop() else { return self.exit(path) };
        let callee = std::mem::replace(&mut path.frame, caller);
        if let Action::Call(call) = path.action() {
            self.pass(path.mask, (&path.frame, &call.results), (&callee, &callee.code.results));
        }
        path.frame.position += 1;
    }

    pub(super) fn exit(&mut self, path: &mut Path) {
        self.warp.alive &= !std::mem::take(&mut path.mask);
    }

    fn pass(&mut self, mask: u32, (to, to_slots): (&Frame, &[Slot]), (from, from_slots): (&Frame, &[Slot])) {
        let super::Warp { registers, local, .. } = &mut *self.warp;
        let range = |frame: &Frame, offset: u64, length: u64| {
            (frame.first_local + offset) as usize..(frame.first_local + offset + length) as usize
        };
        for (&to_slot, &from_slot) in to_slots.iter().zip(from_slots) {
            match (to_slot, from_slot) {
                (Slot::Value(target), Slot::Value(source)) => {
                    let (target, source) = (to.read(registers, target), from.read(registers, source));
                    lanes(mask).for_each(|lane| target[lane].set(source[lane].get()));
                }
                (Slot::Bytes { offset: start, length: room }, Slot::Bytes { offset, length }) => {
                    lanes(mask).for_each(|lane| {
                        local[lane].copy_within(
                            range(from, offset, length.min(room)),
                            (to.first_local + start) as usize,
                        )
                    });
                }
                (Slot::Bytes { offset, length }, Slot::Value(source)) => lanes(mask).for_each(|lane| {
                    let bytes = from.read(registers, source)[lane].get().to_le_bytes();
                    local[lane][range(to, offset, length)]
                        .iter_mut()
                        .zip(bytes)
                        .for_each(|(place, byte)| *place = byte);
                }),
                (Slot::Value(target), Slot::Bytes { offset, length }) => lanes(mask).for_each(|lane| {
                    let value = local[lane][range(from, offset, length.min(8))]
                        .iter()
                        .rev()
                        .fold(0, |value, &byte| value << 8 | u64::from(byte));
                    to.read(registers, target)[lane].set(value);
                }),
            }
        }
    }

    fn builtin(&mut self, builtin: Builtin, path: &Path, call: &Call) -> Result<(), Fault> {
        for lane in lanes(path.mask) {
            let value_of = |slot: Option<&Slot>| {
                if let Some(&Slot::Value(source)) = slot {
                    path.frame.read(&self.warp.registers, source)[lane].get()
                } else {
                    0
                }
            };
            let [first, second, third, fourth] =
                std::array::from_fn(|index| value_of(call.arguments.get(index)));
            let result = match builtin {
                Builtin::Printf => {
                    let (text, count) = printf::format(
                        &self.string(lane, first)?,
                        &mut Arguments { runner: self, lane, next: second },
                    )?;
                    self.machine.output.extend(text);
                    count
                }
                Builtin::AssertFail => {
                    let text = |address| {
                        self.string(lane, address).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                    };
                    let ([bx, by, bz], [x, y, z]) = (self.block_index(), self.thread_index(lane));
                    let (file, line, function, condition) =
                        (text(second)?, third as u32, text(fourth)?, text(first)?);
                    eprintln!(
                        "{file}:{line}: {function}: block: [{bx},{by},{bz}], thread: [{x},{y},{z}] Assertion `{condition}` failed."
                    );
                    0
                }
                Builtin::Malloc => {
                    let machine = &mut *self.machine;
                    let address = (first <= machine.heap_left)
                        .then(|| machine.memory.allocate(first, Part::Device))
                        .flatten();
                    machine.heap_blocks.extend(address.map(|address| (address, first)));
                    machine.heap_left -= address.map_or(0, |_| first);
                    address.unwrap_or(0)
                }
                Builtin::ParameterBuffer => self.machine.memory.allocate(second, Part::Device).unwrap_or(0),
                Builtin::Launch => {
                    let (shared, stream) =
                        (value_of(call.arguments.get(4)) as u32, value_of(call.arguments.get(5)));
                    self.launch_child(&path.frame, lane, call, [first, second, shared.into(), stream])
                        .ok_or(Fault::InvalidCall)?;
                    0
                }
                Builtin::Succeed => 0,
                Builtin::Free if first == 0 => 0,
                Builtin::Free => {
                    self.machine.heap_left += self.machine.heap_blocks.remove(&first).ok_or(Fault::Trap)?;
                    self.machine.memory.release(first);
                    0
                }
            };
            if let Some(&Slot::Value(to)) = call.results.first() {
                path.frame.read(&self.warp.registers, to)[lane].set(result);
            }
        }
        if builtin == Builtin::AssertFail { Err(Fault::Assertion) } else { Ok(()) }
    }

    /// The child runs once its parent has ended, which CUDA allows for every kind of stream.
    fn launch_child(
        &mut self,
        frame: &Frame,
        lane: usize,
        call: &Call,
        [function, buffer, dynamic_shared_bytes, stream]: [u64; 4],
    ) -> Option<()> {
        const TAIL_LAUNCH_STREAM: u64 = 3;
        let extent = |index: usize| {
            let &Slot::Bytes { offset, .. } = call.arguments.get(index)? else { return None };
            let lengths = self.warp.local[lane]
                .get((frame.first_local + offset) as usize..)?
                .as_chunks()
                .0
                .first_chunk::<3>()?;
            Some(lengths.map(|length| u64::from(u32::from_le_bytes(length))))
        };
        let (grid, block, machine) = (extent(2)?, extent(3)?, &mut *self.machine);
        let kernel = machine.program.kernel_at(function)?;
        let mut arguments =
            vec![0; kernel.parameters.last().map_or(0, |last| last.offset + last.bytes) as usize];
        if !arguments.is_empty() {
            machine.memory.read(buffer, &mut arguments)?;
        }
        machine.memory.release(buffer);
        let threads = block.into_iter().fold(1, u64::saturating_mul);
        if grid.contains(&0)
            || grid[1].max(grid[2]) > 0xffff
            || !(1..=kernel.max_threads).contains(&threads)
            || dynamic_shared_bytes > 227 << 10
        {
            return None;
        }
        machine.children_launched += 1;
        let (id, kernel, thread_indices) =
            (machine.children_launched.wrapping_neg(), kernel.into(), Vec::new());
        let launch = super::Launch {
            id,
            kernel,
            grid,
            block,
            dynamic_shared_bytes,
            arguments,
            workspace: 0,
            stream: self.launch.stream,
            thread_indices,
        };
        Some(machine.children.push((stream == TAIL_LAUNCH_STREAM, launch)))
    }

    fn string(&self, lane: usize, address: u64) -> Result<Vec<u8>, Fault> {
        let byte_at = |offset| {
            let mut byte = [0];
            self.read(lane, resolve(None, address.wrapping_add(offset)), &mut byte).map(|()| byte[0])
        };
        (0..MAX_STRING_BYTES).map(byte_at).take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}

/// The values that follow a `printf` format, each at its natural alignment.
struct Arguments<'a, 'r> {
    runner: &'a Runner<'r>,
    lane: usize,
    next: u64,
}

impl printf::Arguments for Arguments<'_, '_> {
    fn take(&mut self, bytes: usize) -> Result<u64, Fault> {
        let (address, mut value) =
            (self.next.checked_next_multiple_of(bytes as u64).ok_or(Fault::IllegalAddress)?, [0; 8]);
        self.runner.read(self.lane, resolve(None, address), &mut value[..bytes])?;
        self.next = address + bytes as u64;
        Ok(u64::from_le_bytes(value))
    }

    fn string(&self, address: u64) -> Result<Vec<u8>, Fault> {
        self.runner.string(self.lane, address)
    }
}
