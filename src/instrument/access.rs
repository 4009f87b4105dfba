//! Finds the operations in a function that touch memory, and describes them all in one way.

use super::pointer::{Resolver, Target};
use super::term::Term;
use super::widths::{self, Piece};
use super::{Options, address, assembly, small_atomics};
use crate::llvm::{Module, Opcode, Type, Value};
use citrace::model::{Mode, Op};

pub struct Operation<'c> {
    pub instruction: Value<'c>,
    pub effect: Effect<'c>,
}

pub enum Effect<'c> {
    Access(Access<'c>),
    /// For `check`: an access to an argument that is passed by value. It is no memory that other modes record.
    InArgument(ArgumentAccess<'c>),
    Unknown {
        reason: String,
    },
    /// A call of a function that another file defines.
    Call {
        symbol: String,
    },
}

pub struct Access<'c> {
    pub op: Op,
    pub address: Address<'c>,
    pub target: Target,
    /// Zero if it is not known.
    pub size: u32,
    /// Makes this a loop of accesses of `size` that covers so many bytes.
    pub length: Option<Value<'c>>,
    /// 1 in the lanes that make the access, and 0 in the others.
    pub only_if: Option<Term<'c>>,
    /// How many of its bytes it really reads, if it may be fewer than `size`.
    pub bytes_read: Option<Term<'c>>,
}

/// It is known by its offset, since taking an argument's address would make the back end copy it to the stack.
pub struct ArgumentAccess<'c> {
    pub op: Op,
    pub size: u32,
    pub parameter: Value<'c>,
    pub offset: Term<'c>,
}

pub enum Address<'c> {
    Pointer {
        pointer: Value<'c>,
        offset: i64,
    },
    /// Counted from the start of the target's space.
    Computed(Term<'c>),
    Unknown,
}

/// Intrinsics that LLVM says have side effects, but that access no memory of the program's.
const WITHOUT_ACCESS: &[&str] = &[
    "llvm.nvvm.activemask",
    "llvm.nvvm.bar",
    "llvm.nvvm.cp.async.commit",
    "llvm.nvvm.cp.async.wait",
    "llvm.nvvm.cp.async.bulk.commit",
    "llvm.nvvm.cp.async.bulk.wait",
    "llvm.nvvm.elect",
    "llvm.nvvm.exit",
    "llvm.nvvm.fence",
    "llvm.nvvm.griddepcontrol",
    "llvm.nvvm.mapa",
    "llvm.nvvm.mma",
    "llvm.nvvm.match",
    "llvm.nvvm.membar",
    "llvm.nvvm.nanosleep",
    "llvm.nvvm.pm.event",
    "llvm.nvvm.prefetch",
    "llvm.nvvm.read.ptx.sreg",
    "llvm.nvvm.redux",
    "llvm.nvvm.setmaxnreg",
    "llvm.nvvm.shfl",
    "llvm.nvvm.vote",
    "llvm.nvvm.wgmma",
];

/// The starts of the names of what the compiler, the driver and the device runtime define.
const PROVIDED: &[&str] = &["llvm.", "__assertfail", "__cuda", "cuda", "__nv", "__cxa_"];

pub fn collect<'c>(module: &Module<'c>, function: Value<'c>, options: &Options) -> Vec<Operation<'c>> {
    let resolver = Resolver::new(options.optimised || options.stack_slots, options.mode == Mode::Check);
    let mut finder = Finder { module, resolver, as_written: options.mode == Mode::Check, found: Vec::new() };
    for instruction in function.instructions() {
        finder.visit(instruction);
    }
    finder.found
}

struct Finder<'m, 'c> {
    module: &'m Module<'c>,
    resolver: Resolver<'c>,
    /// Describe the bytes that the program asks for, rather than the instructions that fetch them.
    as_written: bool,
    found: Vec<Operation<'c>>,
}

impl<'c> Finder<'_, 'c> {
    fn visit(&mut self, instruction: Value<'c>) {
        let module = self.module;
        match instruction.opcode() {
            // The back end drops a load that nothing uses, even when it does not optimise.
            Some(Opcode::LLVMLoad) if instruction.is_plain() && instruction.users().next().is_none() => {}
            Some(Opcode::LLVMLoad) => {
                let pieces = self.pieces(
                    instruction,
                    instruction.operand(0),
                    instruction.ty(),
                    instruction.alignment(),
                );
                self.add_pieces(instruction, Op::Load, instruction.operand(0), &pieces);
            }
            Some(Opcode::LLVMStore) => {
                let pieces = self.pieces(
                    instruction,
                    instruction.operand(1),
                    instruction.operand(0).ty(),
                    instruction.alignment(),
                );
                self.add_pieces(instruction, Op::Store, instruction.operand(1), &pieces);
            }
            Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg) => {
                self.add_whole(instruction, Op::Atomic, module.size_of(instruction.operand(1).ty()));
            }
            Some(Opcode::LLVMVAArg) => self.add_unknown(instruction, "a read of a variadic argument".into()),
            _ => {
                if let Some(callee) = instruction.callee() {
                    self.visit_call(instruction, callee);
                }
            }
        }
    }

    fn visit_call(&mut self, call: Value<'c>, callee: Value<'c>) {
        if let Some((text, constraints)) = callee.as_assembly() {
            return self.add_effects(call, assembly::of_inline(call, &text, &constraints));
        }
        let name = callee.name();
        let is = |prefix: &str| name.starts_with(prefix);
        if callee.is_function()
            && callee.is_declaration()
            && !PROVIDED.iter().any(|prefix| is(prefix))
            && !["vprintf", "malloc", "free"].contains(&name.as_str())
        {
            return self.add_effects(call, vec![Effect::Call { symbol: name }]);
        }
        if !callee.is_function() || !is("llvm.") || callee.touches_no_memory() {
            return;
        }
        if is("llvm.memcpy") || is("llvm.memmove") {
            self.add_copy(call, &[(Op::Load, 1), (Op::Store, 0)]);
        } else if is("llvm.memset") {
            self.add_copy(call, &[(Op::Store, 0)]);
        } else if is("llvm.masked.load") && call.operand(1).is_constant() && self.as_written {
            let wanted = Vec::from_iter(call.operand(1).elements().map(|bit| bit.as_integer() == Some(1)));
            let size = self.module.size_of(call.ty()) / wanted.len() as u64;
            let pieces = (0..)
                .zip(wanted)
                .filter(|&(_, is_wanted)| is_wanted)
                .map(|(index, _)| Piece { offset: index * size, size });
            self.add_pieces(call, Op::Load, call.operand(0), &Vec::from_iter(pieces));
        } else if is("llvm.masked.load") && call.operand(1).is_constant() {
            // The vectoriser's way to say that some of a vector is not needed. All of it is loaded.
            self.add_pieces(
                call,
                Op::Load,
                call.operand(0),
                &self.pieces(call, call.operand(0), call.ty(), call.argument_alignment(0)),
            );
        } else if is("llvm.nvvm.atomic.") {
            self.add_whole(call, Op::Atomic, self.module.size_of(call.ty()));
        } else if is("llvm.nvvm.ldu.") {
            self.add_whole(call, Op::Load, self.module.size_of(call.ty()));
        } else if let Some(instruction) =
            name.strip_prefix("llvm.nvvm.").filter(|_| !WITHOUT_ACCESS.iter().any(|prefix| is(prefix)))
        {
            self.add_effects(call, assembly::of_intrinsic(call, instruction));
        } else if is("llvm.masked.") {
            self.add_unknown(call, format!("the intrinsic {name}"));
        }
    }

    fn pieces(&self, instruction: Value<'c>, pointer: Value<'c>, ty: Type<'c>, alignment: u64) -> Vec<Piece> {
        widths::of_value(self.module, ty, alignment, widths::widest(instruction.function(), pointer))
    }

    /// `sides` pairs each operation with the argument that holds its pointer.
    fn add_copy(&mut self, call: Value<'c>, sides: &[(Op, u32)]) {
        let length = call.operand(2);
        let alignment = sides.iter().map(|&(_, index)| call.argument_alignment(index)).min().unwrap_or(1);
        for &(op, index) in sides {
            let pointer = call.operand(index);
            match length.as_integer().filter(|&bytes| bytes < widths::COPY_LOOP_THRESHOLD) {
                Some(size @ 1..) if self.as_written => {
                    self.add(call, op, pointer, Piece { offset: 0, size }, None)
                }
                Some(bytes) => self.add_pieces(call, op, pointer, &widths::of_copy(bytes, alignment)),
                None => self.add(call, op, pointer, Piece { offset: 0, size: 1 }, Some(length)),
            }
        }
    }

    /// One access through the instruction's first operand.
    fn add_whole(&mut self, instruction: Value<'c>, op: Op, size: u64) {
        self.add(instruction, op, instruction.operand(0), Piece { offset: 0, size }, None);
    }

    fn add_pieces(&mut self, instruction: Value<'c>, op: Op, pointer: Value<'c>, pieces: &[Piece]) {
        for &piece in pieces {
            self.add(instruction, op, pointer, piece, None);
        }
    }

    fn add(
        &mut self,
        instruction: Value<'c>,
        op: Op,
        pointer: Value<'c>,
        piece: Piece,
        length: Option<Value<'c>>,
    ) {
        let target = self.resolver.target(pointer);
        if target != Target::NotRecorded {
            let access = Access {
                op,
                address: Address::Pointer { pointer, offset: piece.offset as i64 },
                target,
                size: piece.size as u32,
                length,
                only_if: None,
                bytes_read: None,
            };
            self.found.push(Operation { instruction, effect: Effect::Access(access) });
        } else if self.as_written {
            let size = length.map_or(Some(piece.size), Value::as_integer);
            if let Some(size) = size {
                self.add_in_argument(instruction, op, pointer, Piece { size, ..piece });
            }
        }
    }

    /// Unless the pointer is not an argument's, or surely stays inside it.
    fn add_in_argument(&mut self, instruction: Value<'c>, op: Op, pointer: Value<'c>, piece: Piece) {
        let mut linear = address::of(self.module, pointer);
        linear.offset = linear.offset.wrapping_add_unsigned(piece.offset);
        let parameter = linear.base.root;
        let Some(ty) = parameter.by_value_type() else { return };
        let offset = linear.distance_from_root();
        let end = offset.as_number().and_then(|start| start.checked_add(piece.size));
        if end.is_none_or(|end| end > self.module.size_of(ty)) {
            let access = ArgumentAccess { op, size: piece.size as u32, parameter, offset };
            self.found.push(Operation { instruction, effect: Effect::InArgument(access) });
        }
    }

    fn add_effects(&mut self, instruction: Value<'c>, effects: Vec<Effect<'c>>) {
        for mut effect in effects {
            if let Effect::Access(Access { address: Address::Computed(address), size, .. }) = &mut effect
                && let Some((pointer, bytes)) = address.pointer().and_then(small_atomics::meant_by)
            {
                *address = Term::Value(pointer);
                *size = bytes;
            }
            self.found.push(Operation { instruction, effect });
        }
    }

    fn add_unknown(&mut self, instruction: Value<'c>, reason: String) {
        self.found.push(Operation { instruction, effect: Effect::Unknown { reason } });
    }
}
