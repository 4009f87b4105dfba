//! Finds the instructions in a function that touch memory, and the accesses that the back end will make of each.

use super::copies::CopyCall;
use super::pointer::Resolver;
use super::widths::{self, Piece};
use super::{address, assembly, semantics, variables};
use crate::instrument::Options;
use crate::instrument::operation::{Access, Address, ArgumentAccess, Effect};
use crate::llvm::{Module, Opcode, Type, Value};
use citrace::model::{Mode, Op};

/// The starts of the names of what the compiler, the driver and the device runtime define.
const PROVIDED_PREFIXES: &[&str] = &["llvm.", "__assertfail", "__cuda", "cuda", "__nv", "__cxa_"];
const PROVIDED_NAMES: &[&str] = &["vprintf", "malloc", "free"];

/// An instruction, and one of the things that it does.
pub type Found<'c> = (Value<'c>, Effect<Value<'c>>);

pub fn collect<'c>(module: &Module<'c>, function: Value<'c>, options: &Options) -> Vec<Found<'c>> {
    let is_checked = options.mode == Mode::Check;
    let mut finder = Finder {
        module,
        resolver: Resolver::new(options.optimised || options.stack_slots, is_checked),
        optimised: options.optimised,
        as_written: is_checked,
        found: Vec::new(),
    };
    for instruction in function.instructions() {
        finder.visit(instruction);
    }
    finder.found
}

struct Finder<'m, 'c> {
    module: &'m Module<'c>,
    resolver: Resolver<'c>,
    optimised: bool,
    /// Describe the bytes that the program asks for, rather than the instructions that fetch them.
    as_written: bool,
    found: Vec<Found<'c>>,
}

impl<'c> Finder<'_, 'c> {
    fn visit(&mut self, instruction: Value<'c>) {
        match instruction.opcode() {
            // The back end drops a load that nothing uses, even when it does not optimise.
            Some(Opcode::LLVMLoad) if instruction.is_plain() && instruction.users().next().is_none() => {}
            Some(Opcode::LLVMLoad) => {
                self.add_value(
                    instruction,
                    Op::Load,
                    instruction.operand(0),
                    instruction.ty(),
                    instruction.alignment(),
                );
            }
            Some(Opcode::LLVMStore) => {
                let ty = instruction.operand(0).ty();
                self.add_value(instruction, Op::Store, instruction.operand(1), ty, instruction.alignment());
            }
            Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg) => {
                self.add_whole(instruction, Op::Atomic, instruction.operand(1).ty());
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
        if !callee.is_function() || !callee.is_declaration() {
            return;
        }
        let name = callee.name();
        let is_provided = PROVIDED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || PROVIDED_NAMES.contains(&&*name);
        if !is_provided {
            self.found.push((call, Effect::Call { symbol: name }));
        } else if name.starts_with("llvm.") && !callee.touches_no_memory() {
            self.visit_intrinsic(call, &name);
        }
    }

    fn visit_intrinsic(&mut self, call: Value<'c>, name: &str) {
        if let Some(copy) = CopyCall::of(call) {
            self.add_copy(call, copy);
        } else if name.starts_with("llvm.masked.load") && call.operand(1).is_constant() {
            self.add_masked_load(call);
        } else if name.starts_with("llvm.masked.") {
            self.add_unknown(call, format!("the intrinsic {name}"));
        } else if name.starts_with("llvm.nvvm.atomic.") {
            self.add_whole(call, Op::Atomic, call.ty());
        } else if name.starts_with("llvm.nvvm.ldu.") {
            self.add_whole(call, Op::Load, call.ty());
        } else if let Some(instruction) = assembly::as_instruction(call) {
            self.add_effects(call, assembly::of_intrinsic(call, &instruction));
        }
    }

    /// The vectoriser's way to say that some of a vector is not needed. All of it is loaded.
    fn add_masked_load(&mut self, call: Value<'c>) {
        let pointer = call.operand(0);
        if !self.as_written {
            return self.add_value(call, Op::Load, pointer, call.ty(), call.argument_alignment(0));
        }
        let mask: Vec<_> = call.operand(1).elements().collect();
        let size = self.module.size_of(call.ty()) / mask.len() as u64;
        for (index, bit) in (0..).zip(mask) {
            if bit.as_integer() == Some(1) {
                self.add(call, Op::Load, pointer, Piece { offset: index * size, size }, None);
            }
        }
    }

    fn add_copy(&mut self, call: Value<'c>, copy: CopyCall<'c>) {
        let length = call.operand(2);
        for (op, pointer) in copy.sides() {
            match length.as_integer().filter(|&bytes| bytes < widths::COPY_LOOP_THRESHOLD) {
                None => self.add(call, op, pointer, Piece { offset: 0, size: 1 }, Some(length)),
                Some(size @ 1..) if self.as_written => {
                    self.add(call, op, pointer, Piece { offset: 0, size }, None)
                }
                Some(bytes) => {
                    for piece in widths::of_copy(bytes, copy.alignment()) {
                        self.add(call, op, pointer, piece, None);
                    }
                }
            }
        }
    }

    /// As many accesses as the back end needs for a value of this type.
    fn add_value(
        &mut self,
        instruction: Value<'c>,
        op: Op,
        pointer: Value<'c>,
        ty: Type<'c>,
        alignment: u64,
    ) {
        for piece in
            widths::of_value(self.module, ty, alignment, widths::widest(instruction.function(), pointer))
        {
            self.add(instruction, op, pointer, piece, None);
        }
    }

    /// One access through the instruction's first operand.
    fn add_whole(&mut self, instruction: Value<'c>, op: Op, ty: Type<'c>) {
        self.add(
            instruction,
            op,
            instruction.operand(0),
            Piece { offset: 0, size: self.module.size_of(ty) },
            None,
        );
    }

    fn add(
        &mut self,
        instruction: Value<'c>,
        op: Op,
        pointer: Value<'c>,
        piece: Piece,
        length: Option<Value<'c>>,
    ) {
        let Some(target) = self.resolver.target(pointer) else {
            let size = length.map_or(Some(piece.size), Value::as_integer);
            if let Some(size) = size.filter(|_| self.as_written) {
                self.add_in_argument(instruction, op, pointer, Piece { size, ..piece });
            }
            return;
        };
        let address = Address::Pointer { pointer, offset: piece.offset as i64 };
        let mut access = Access::new(op, address, target, piece.size as u32);
        access.length = length;
        access.alignment = match CopyCall::of(instruction) {
            Some(copy) => copy.width(),
            None => 1 << (piece.size | widths::WIDEST_GLOBAL_VECTOR).trailing_zeros(),
        };
        access.semantics = match assembly::as_instruction(instruction) {
            Some(intrinsic) => intrinsic.semantics(),
            None => semantics::of_own(instruction, self.optimised),
        };
        if let Some(ty) = instruction.moved_type() {
            access.is_whole = op != Op::Atomic && self.module.size_of(ty) == piece.size;
            access.has_value = ty.is_made_of_numbers();
        }
        self.found.push((instruction, Effect::Access(access.into())));
    }

    /// Unless the pointer is not an argument's, or surely stays inside it.
    fn add_in_argument(&mut self, instruction: Value<'c>, op: Op, pointer: Value<'c>, piece: Piece) {
        let linear = address::of(self.module, pointer, piece.offset as i64);
        let Some(argument) = variables::by_value_argument(self.module, linear.base.root) else { return };
        let offset = address::distance_from_root(&linear);
        let end = offset.as_number().and_then(|start| start.checked_add(piece.size));
        if end.is_none() || end > argument.description.size {
            self.found.push((
                instruction,
                Effect::InArgument(ArgumentAccess { op, size: piece.size as u32, argument, offset }),
            ));
        }
    }

    fn add_effects(&mut self, instruction: Value<'c>, effects: Vec<Effect<Value<'c>>>) {
        self.found.extend(effects.into_iter().map(|effect| (instruction, effect)));
    }

    fn add_unknown(&mut self, instruction: Value<'c>, reason: String) {
        self.found.push((instruction, Effect::Unknown { reason }));
    }
}
