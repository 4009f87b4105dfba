//! Makes the program's own instructions conditional, and hooks conditional on the program's guards.

use super::*;
use crate::ptx::Statement;

/// A guard as its register's name, and whether it is negated.
fn parts_of(guard: &Operand) -> Option<(&str, bool)> {
    match guard {
        Operand::Name(name, _) => Some((name, false)),
        Operand::Not(inner) => parts_of(inner).map(|(name, is_negated)| (name, !is_negated)),
        _ => None,
    }
}

impl PtxWriter<'_> {
    /// As it is written before an instruction. Empty if the statement has none.
    pub(super) fn guard_of(&self, statement: usize) -> String {
        match self.names.instruction(statement).and_then(|instruction| parts_of(instruction.guard.as_ref()?))
        {
            Some((name, false)) => format!("@{name} "),
            Some((name, true)) => format!("@!{name} "),
            None => String::new(),
        }
    }

    /// All ones in the lanes that execute the statement, and zero in the others. None if it has no guard.
    pub fn mask_of_guard(&mut self, statement: usize) -> Option<Handle> {
        let guard = Some(self.guard_of(statement)).filter(|guard| !guard.is_empty())?;
        self.move_to(Spot::Before(Handle::Statement(statement)), Line::Declaration);
        let mask = self.compute(Type::Long, "mov.b64", "0");
        emit!(self, "{guard}mov.b64 {}, -1;", self.operand(mask));
        Some(mask)
    }

    /// Makes the hooks around a guarded statement run only in the lanes that execute it.
    pub fn branch_on_guard(&mut self, statement: usize) {
        let guard =
            self.names.instruction(statement).and_then(|instruction| parts_of(instruction.guard.as_ref()?));
        let Some((name, is_negated)) = guard else { return };
        if !self.branched_on_guard.insert(statement) {
            return;
        }
        let (span, label) = (&self.function().spans[statement], self.unique("$ci_unguarded"));
        let opposite = if is_negated { "" } else { "!" };
        self.edits.insert(span.start, Layer::StartOfGuard, format!("@{opposite}{name} bra {label};\n"));
        self.edits.insert(span.end, Layer::EndOfGuard, format!("\n{label}:\n"));
    }

    /// The copy has a scope of its own, which keeps its labels apart. There is none if that would repeat a variable.
    pub(super) fn branch_to_plain_copy(&mut self, flag: Handle) {
        let Function { body, spans, .. } = self.function();
        let declares_memory =
            |statement: &Statement| matches!(statement, Statement::Declare(declared) if declared.is_memory());
        let Some(last) =
            spans.last().filter(|_| !body[names::first_code(body)..].iter().any(declares_memory))
        else {
            return;
        };
        let label = self.unique("$ci_plain");
        emit!(self, "@!{} bra {label};", self.operand(flag));
        let copy = format!("\nret;\n{label}:\n{{\n{}\n}}\nret;\n", &self.text[self.top()..last.end]);
        self.edits.insert(last.end, Layer::PlainCopy, copy);
    }

    /// Where `flag` does not hold, the statement's results get their substitutes in its place.
    pub(super) fn make_conditional(&mut self, statement: usize, flag: Handle) {
        let Some(instruction) = self.names.instruction(statement) else { return };
        let span = self.function().spans[statement].clone();
        let (guard, made) = (self.guard_of(statement), self.unique("$ci_made"));
        self.move_to(Spot::Before(Handle::Statement(statement)), Line::Declaration);
        let flag = self.operand(flag);
        // Triton sets a load's results beforehand, so a skipped one acts as if masked. Without a branch, its loads overlap.
        if self.language == Language::Triton && instruction.opcode() != "atom" {
            let runs = self.temporary(Type::Flag);
            let runs = self.operand(runs);
            match instruction.guard.as_ref().and_then(parts_of) {
                Some((name, is_negated)) => {
                    emit!(self, "{}.pred {runs}, {name};", if is_negated { "not" } else { "mov" });
                    emit!(self, "and.pred {runs}, {runs}, {flag};");
                }
                None => emit!(self, "mov.pred {runs}, {flag};"),
            }
            let name_start = self.text[span.clone()].find(&instruction.name).unwrap_or(0);
            return self.edits.replace(span.start..span.start + name_start, format!("@{runs} "));
        }
        // A compare-and-swap seems to find what it expects, so that a loop which retries it ends.
        let expected = instruction.operands.get(2).filter(|_| instruction.has("cas"));
        let substitute = match expected {
            Some(Operand::Name(name, 0)) => name.clone(),
            Some(Operand::Integer(number)) => format!("{number:#x}"),
            _ => "0".into(),
        };
        // The statement keeps its own guard, so the skip is a jump over it.
        let (skipped, mut otherwise) = (self.unique("$ci_skipped"), String::new());
        emit!(self, "@!{flag} bra {skipped};");
        for id in self.names.written_by(statement) {
            let register = self.names.register(id);
            match register.bits {
                8 => _ = writeln!(otherwise, "{guard}cvt.u8.u32 {}, 0;", register.name),
                bits @ (16 | 32 | 64) => {
                    _ = writeln!(otherwise, "{guard}mov.b{bits} {}, {substitute};", register.name)
                }
                _ => {}
            }
        }
        let original = &self.text[span.clone()];
        self.edits.replace(span, format!("{original}\nbra {made};\n{skipped}:\n{otherwise}{made}:\n"));
    }
}
