//! Gives each call from the user's code into the toolkit's a copy of what it calls.
//!
//! Under `-G` nvcc inlines nothing, so every `atomicAdd` of a program is one instruction in one function of a header.
//! A copy has one caller, and its accesses can be reported at that caller's line, as if they were inlined there.

use super::lines::{self, Sources};
use super::names::{Names, Symbols};
use super::splice::{Edits, Layer};
use super::uses;
use crate::instrument::Options;
use crate::instrument::operation::Uses;
use crate::instrument::sites::SourceFrame;
use crate::ptx::{Function, Instruction, Memory, Module, Operand, Order, StateSpace, Statement};
use regex::{Captures, Regex};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::LazyLock;

/// A call that reaches more of the toolkit's code than this keeps sharing it, and is reported in the header.
const MOST_COPIED_BYTES: usize = 48 << 10;
/// Through these nvcc's debug code reaches its own stack frame.
const STACK_POINTERS: [&str; 2] = ["%SP", "%SPL"];
const STACK: &str = "__local_depot";

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w$%]+").expect("it is a valid pattern"));

pub struct Copy {
    pub original: String,
    /// Where the user's code calls it, or what calls it in turn. Innermost first.
    pub callers: Vec<SourceFrame>,
    /// What the user's code does with the result of its call.
    pub result_uses: Uses,
}

/// By their symbols.
pub type Copies = FxHashMap<String, Copy>;

/// The module with the copies at its end.
pub fn with_copies(text: &str, module: &Module, options: &Options) -> (String, Copies) {
    let line_starts = lines::line_starts(text);
    let mut users = Vec::new();
    let mut library = FxHashMap::default();
    for function in module.functions.iter().filter(|function| !function.body.is_empty()) {
        let sources = Sources::of(module, function, &line_starts, None);
        if sources.own_file().is_some_and(|file| options.is_users(&file)) {
            users.push((function, sources));
        } else if !function.is_kernel && !has_variables(function) {
            library.insert(function.name.as_str(), function);
        }
    }

    let mut reached = FxHashMap::default();
    let mut edits = Edits::default();
    let mut copies = Copies::default();
    for (function, sources) in users {
        let names = Names::of(function, &mut Symbols::default());
        for (index, statement) in function.body.iter().enumerate() {
            let Some(&callee) = callee_of(statement).and_then(|name| library.get(name)) else { continue };
            let wanted = reached.entry(&callee.name).or_insert_with(|| worth_copying(callee, &library));
            if wanted.is_empty() {
                continue;
            }
            let suffix = format!("$call{}", copies.len());
            let span = function.spans[index].clone();
            edits.replace(span.clone(), renamed(&text[span], &suffix, |name| name == callee.name));
            for &original in wanted.iter() {
                let (head, body) = copy_of(text, original, &suffix, wanted);
                edits.insert(module.head_end, Layer::After, format!(" {head};"));
                edits.insert(text.len(), Layer::After, format!("\n{head}\n{{\n{body}}}\n"));
                let copy = Copy {
                    original: original.name.clone(),
                    callers: sources.of_statement(index).frames,
                    result_uses: uses_of_result(&names, index),
                };
                copies.insert(format!("{}{suffix}", original.name), copy);
            }
        }
    }
    (edits.apply(text), copies)
}

fn callee_of(statement: &Statement) -> Option<&str> {
    let Statement::Instruction(call) = statement else { return None };
    let target = call.operands.iter().find(|operand| !matches!(operand, Operand::List(_)));
    match target {
        Some(Operand::Name(name, _)) if call.opcode() == "call" => Some(name),
        _ => None,
    }
}

/// nvcc loads a call's result straight after it.
fn uses_of_result(names: &Names, call: usize) -> Uses {
    let receiver = (call + 1..names.body.len()).find(|&next| names.instruction(next).is_some());
    receiver.map(|receiver| uses::of(names, receiver)).unwrap_or_default()
}

/// A copy would not share them with the original.
fn has_variables(function: &Function) -> bool {
    function.body.iter().any(|statement| {
        matches!(statement, Statement::Declare(variable)
            if matches!(variable.space, StateSpace::Shared | StateSpace::Global | StateSpace::Constant))
    })
}

/// The library's functions that `first` reaches, with itself. Empty if they are too large, or have nothing to report.
fn worth_copying<'p>(first: &'p Function, library: &FxHashMap<&str, &'p Function>) -> Vec<&'p Function> {
    let mut reached = vec![first];
    let mut seen = FxHashSet::from_iter([first.name.as_str()]);
    let (mut next, mut bytes) = (0, 0);
    while let Some(&function) = reached.get(next) {
        next += 1;
        bytes += function.spans.last().map_or(0, |last| last.end - function.head.start);
        if bytes > MOST_COPIED_BYTES {
            return Vec::new();
        }
        let callees = function.body.iter().filter_map(|statement| library.get(callee_of(statement)?));
        reached.extend(callees.filter(|callee| seen.insert(&callee.name)));
    }
    let mut statements = reached.iter().flat_map(|function| &function.body);
    if !statements.any(|statement| matches!(statement, Statement::Instruction(found) if is_reported(found))) {
        reached.clear();
    }
    reached
}

/// It synchronises, or touches more than its own parameters and stack frame.
fn is_reported(instruction: &Instruction) -> bool {
    let mut is_own = instruction.spaces().next() == Some(StateSpace::Parameter);
    for address in instruction.addresses() {
        address.each_name(&mut |name| is_own |= STACK_POINTERS.contains(&name));
    }
    instruction.semantics().order != Order::Nothing || (instruction.memory() != Memory::Nothing && !is_own)
}

/// The head and the body. Whatever the debug info names must stay unique, so that is renamed or left out.
fn copy_of(text: &str, function: &Function, suffix: &str, copied: &[&Function]) -> (String, String) {
    let is_parameter = |name: &str| function.parameters.iter().any(|parameter| parameter.name == name);
    let is_own = |name: &str| is_parameter(name) || name.starts_with(STACK);
    let head = renamed(&text[function.head.clone()], suffix, |name| name == function.name || is_own(name));

    let mut targets = FxHashSet::default();
    for statement in &function.body {
        let operands = match statement {
            Statement::Instruction(Instruction { operands, .. }) | Statement::BranchTargets(_, operands) => {
                operands
            }
            _ => continue,
        };
        operands.iter().for_each(|operand| operand.each_name(&mut |name| _ = targets.insert(name)));
    }
    let mut body = String::new();
    let mut copied_to = function.spans[0].start;
    for (statement, span) in function.body.iter().zip(&function.spans) {
        // What the parser skips, such as a call's prototype, lies between the statements.
        let start = std::mem::replace(&mut copied_to, span.end).min(span.end);
        if matches!(statement, Statement::Label(name) if !targets.contains(name.as_str())) {
            body += &text[start..span.start];
            continue;
        }
        let callee = callee_of(statement).filter(|&name| copied.iter().any(|other| other.name == name));
        body += &renamed(&text[start..span.end], suffix, |name| is_own(name) || Some(name) == callee);
    }
    (head, body + "\n")
}

fn renamed(text: &str, suffix: &str, is_renamed: impl Fn(&str) -> bool) -> String {
    let rename =
        |found: &Captures| format!("{}{}", &found[0], if is_renamed(&found[0]) { suffix } else { "" });
    NAME.replace_all(text, rename).into_owned()
}
