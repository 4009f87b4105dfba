//! Turns the hooks' functions into text that can stand in place of a call.
//!
//! A body goes into a scope of its own, so its registers and labels need no renaming. Its parameters and its result
//! become the 64-bit registers `%ci_in` and `%ci_out`, with a number for each 8 bytes of each. A parameter of 32 bits
//! is `%ci_word` instead, since ptxas folds no constant that has passed through a wider register.

use super::names::{Named, Names, Symbols};
use super::splice::Edits;
use crate::instrument::hooks::{Hook, Signature};
use crate::instrument::writer::Type;
use crate::ptx::{self, Function, Instruction, Linkage, Operand, StateSpace, Statement};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::fmt::Write;

/// A parameter has this many of the numbered registers, since the largest is a pair.
pub const REGISTERS_PER_PARAMETER: usize = 2;
pub const DONE: &str = "$ci_done";

pub struct InlineHooks {
    /// By the hook's symbol.
    bodies: FxHashMap<String, String>,
    /// Of the library's functions and variables, for the module's head.
    pub declarations: String,
    /// Of the PTX that the bodies are written in.
    pub version: (u64, u64),
}

impl InlineHooks {
    /// `text` is `hooks/common/inlined.cu`, compiled.
    pub fn read(text: &str) -> Result<InlineHooks> {
        let module = ptx::parse_module(text).context("cannot read the hooks")?;
        let mut hooks = InlineHooks {
            bodies: FxHashMap::default(),
            declarations: String::new(),
            version: module.version,
        };
        for variable in module.variables.iter().filter(|variable| variable.linkage == Linkage::Extern) {
            let (alignment, name, bytes) = (variable.alignment, &variable.name, variable.bytes());
            writeln!(hooks.declarations, ".extern .global .align {alignment} .b8 {name}[{bytes}];")?;
        }
        let is_in_table =
            |function: &Function| Hook::ALL.iter().any(|hook| hook.signature().symbol == function.name);
        for function in &module.functions {
            if function.body.is_empty() && !is_in_table(function) {
                writeln!(
                    hooks.declarations,
                    ".extern {}",
                    &text[function.head.clone()].trim_end_matches(';').trim_end()
                )?;
                hooks.declarations.push_str(";\n");
            } else if let Some(body) = inlinable_body(text, function) {
                hooks.bodies.insert(function.name.clone(), body);
            }
        }
        for hook in Hook::ALL.iter().filter(|&&hook| hook != Hook::User) {
            hooks.declarations.push_str(&declaration_of(hook.signature()));
        }
        Ok(hooks)
    }

    pub fn body(&self, hook: Hook) -> Option<&str> {
        self.bodies.get(hook.signature().symbol).map(String::as_str)
    }
}

/// Without its semicolon.
pub fn parameter_declaration(ty: Type, name: &str) -> String {
    match ty {
        Type::Flag | Type::Word => format!(".param .b32 {name}"),
        Type::Long | Type::Pointer => format!(".param .b64 {name}"),
        Type::Pair => format!(".param .align 16 .b8 {name}[16]"),
    }
}

fn declaration_of(Signature { symbol, parameters, result }: Signature) -> String {
    let result = result.map_or(String::new(), |ty| format!("({})", parameter_declaration(ty, "result")));
    let parameters: Vec<_> = parameters
        .iter()
        .enumerate()
        .map(|(index, &ty)| parameter_declaration(ty, &format!("p{index}")))
        .collect();
    format!(".extern .func {result} {symbol}({});\n", parameters.join(", "))
}

/// None if it has a stack, or passes a value in a way that is not known here. It is then called.
fn inlinable_body(text: &str, function: &Function) -> Option<String> {
    let names = Names::of(function, &mut Symbols::default());
    let mut edits = Edits::default();
    for (index, (statement, span)) in function.body.iter().zip(&function.spans).enumerate() {
        let instruction = match statement {
            Statement::Declare(declaration) if declaration.space == StateSpace::Local => return None,
            Statement::Instruction(instruction) => instruction,
            _ => continue,
        };
        let place = instruction.addresses().next().and_then(|address| match address {
            Operand::Address(parts) => parts.first(),
            _ => None,
        });
        let position_in = |declarations: &[ptx::Declaration]| match place? {
            Operand::Name(name, offset) => {
                Some((declarations.iter().position(|own| own.name == *name)?, *offset as usize))
            }
            _ => None,
        };
        let replacement = if instruction.opcode() == "ret" {
            format!("bra {DONE};")
        } else if let Some((parameter, offset)) = position_in(&function.parameters) {
            read_parameter(
                &names,
                index,
                instruction,
                (parameter, function.parameters[parameter].bytes()),
                offset,
            )?
        } else if let Some((_, offset)) = position_in(&function.results) {
            write_result(instruction, offset)?
        } else {
            continue;
        };
        if instruction.guard.is_some() {
            return None;
        }
        edits.replace(span.clone(), replacement);
    }
    let body = function.spans.first()?.start..function.spans.last()?.end;
    edits.replace(0..body.start, "");
    edits.replace(body.end..text.len(), "");
    Some(edits.apply(text))
}

fn read_parameter(
    names: &Names,
    statement: usize,
    load: &Instruction,
    (parameter, parameter_bytes): (usize, u64),
    offset: usize,
) -> Option<String> {
    let ty = load.types().last()?;
    let source_type = format!("{}{}", if ty.kind == ptx::Kind::Signed { 's' } else { 'u' }, ty.bits);
    let mut text = String::new();
    for (element, destination) in load.operands.first()?.items().iter().enumerate() {
        let (Named::Register(id), _) = names.base_of(statement, destination)? else { return None };
        let (register, byte) = (names.register(id), offset + element * ty.bytes() as usize);
        let input = parameter * REGISTERS_PER_PARAMETER + byte / 8;
        let mut source = format!("{}{input}", if parameter_bytes == 4 { "%ci_word" } else { "%ci_in" });
        if !byte.is_multiple_of(8) {
            write!(text, "cvt.u64.u{} %ci_part, {source}; ", parameter_bytes.min(8) * 8).ok()?;
            write!(text, "shr.u64 %ci_part, %ci_part, {}; ", byte % 8 * 8).ok()?;
            source = "%ci_part".into();
        }
        write!(text, "cvt.u{}.{source_type} {}, {source}; ", register.bits, register.name).ok()?;
    }
    Some(text)
}

fn write_result(store: &Instruction, offset: usize) -> Option<String> {
    let ty = store.types().last()?;
    let mut text = String::new();
    for (element, value) in store.operands.get(1)?.items().iter().enumerate() {
        let byte = offset + element * ty.bytes() as usize;
        let output = Some(byte / 8).filter(|_| byte.is_multiple_of(8))?;
        match value {
            Operand::Integer(number) => write!(text, "mov.b64 %ci_out{output}, {number:#x}; ").ok()?,
            Operand::Name(name, 0) => write!(text, "cvt.u64.u{} %ci_out{output}, {name}; ", ty.bits).ok()?,
            _ => return None,
        }
    }
    Some(text)
}
