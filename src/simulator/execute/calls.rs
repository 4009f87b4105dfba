//! Calls and returns.

use super::super::code::{Action, Call, Slot};
use super::warp::{Frame, Path, lanes_where};
use super::{Fault, Runner};
use crate::abi::request::MAX_LOCAL_BYTES;
use citrace::model::lanes;

/// Recursion past this overflows the stack, as it would on a GPU long before.
const MAX_DEPTH: usize = 4096;

impl Runner<'_> {
    /// Enters the callee with the lanes of `mask` that share the first one's target. The others are parked.
    pub(super) fn call(&mut self, path: &mut Path, mask: u32, call: &Call) -> Result<(), Fault> {
        let targets = path.frame.read(&self.warp.registers, call.target);
        let target = targets[mask.trailing_zeros() as usize].get();
        let elsewhere = lanes_where(mask, |lane| targets[lane].get() != target);
        let next = path.frame.position + 1;
        self.divert(path, path.mask & !mask, next);
        self.divert(path, elsewhere, next - 1);

        let program = &self.machine.program;
        let code = match program.code_of(program.callee_at(target).ok_or(Fault::InvalidCall)?) {
            Ok(code) => code,
            Err(builtin) => {
                self.builtin(builtin, path, call)?;
                path.frame.position = next;
                return Ok(());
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
        let caller = std::mem::replace(&mut path.frame, frame);
        path.callers.push(caller);
        Ok(())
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

    /// Copies arguments or results from one frame's slots to another's.
    fn pass(&mut self, mask: u32, (to, to_slots): (&Frame, &[Slot]), (from, from_slots): (&Frame, &[Slot])) {
        let super::Warp { registers, local, .. } = &mut *self.warp;
        let range = |frame: &Frame, offset: u64, length: u64| {
            (frame.first_local + offset) as usize..(frame.first_local + offset + length) as usize
        };
        for (&to_slot, &from_slot) in to_slots.iter().zip(from_slots) {
            match (to_slot, from_slot) {
                (Slot::Value(target), Slot::Value(source)) => {
                    let target = to.read(registers, target);
                    let source = from.read(registers, source);
                    for lane in lanes(mask) {
                        target[lane].set(source[lane].get());
                    }
                }
                (Slot::Bytes { offset: start, length: room }, Slot::Bytes { offset, length }) => {
                    let source = range(from, offset, length.min(room));
                    for lane in lanes(mask) {
                        local[lane].copy_within(source.clone(), (to.first_local + start) as usize);
                    }
                }
                (Slot::Bytes { offset, length }, Slot::Value(source)) => {
                    let target = range(to, offset, length.min(8));
                    for lane in lanes(mask) {
                        let bytes = from.read(registers, source)[lane].get().to_le_bytes();
                        local[lane][target.clone()].copy_from_slice(&bytes[..target.len()]);
                    }
                }
                (Slot::Value(target), Slot::Bytes { offset, length }) => {
                    let source = range(from, offset, length.min(8));
                    for lane in lanes(mask) {
                        let mut bytes = [0; 8];
                        bytes[..source.len()].copy_from_slice(&local[lane][source.clone()]);
                        to.read(registers, target)[lane].set(u64::from_le_bytes(bytes));
                    }
                }
            }
        }
    }
}
