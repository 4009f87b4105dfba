//! Calls of hooks, and their bodies in place of calls.

use super::*;

impl PtxWriter<'_> {
    pub(super) fn write_call(
        &mut self,
        hook: Hook,
        arguments: &[Handle],
        inline: bool,
        only_if: Option<Handle>,
    ) -> Handle {
        let signature = hook.signature();
        let result = self.temporary(signature.result.unwrap_or(Type::Word));
        let results = if signature.result.is_some() { self.registers_of(result) } else { Vec::new() };
        let mut skip = None;
        if let Some(flag) = only_if {
            for register in &results {
                emit!(self, "mov.{} {register}, 0;", bits_type(result.ty()));
            }
            let label = self.unique("$ci_skip");
            emit!(self, "@!{} bra {label};", self.operand(flag));
            skip = Some(label);
        }
        let arguments: Vec<_> =
            arguments.iter().map(|&argument| (argument.ty(), self.registers_of(argument))).collect();
        emit!(self, "{{");
        match self.hooks.body(hook).filter(|_| inline) {
            Some(body) => self.write_inlined(body, &arguments, result.ty(), &results),
            None => self.write_called(signature.symbol, &arguments, result.ty(), &results),
        }
        emit!(self, "}}");
        if let Some(label) = skip {
            emit!(self, "{label}:");
        }
        result
    }

    /// A pair has two.
    fn registers_of(&mut self, value: Handle) -> Vec<String> {
        if value.ty() != Type::Pair {
            return vec![self.operand(value)];
        }
        let halves = [0, 1].map(|index| self.half_of_pair(value, index));
        halves.map(|half| self.operand(half)).into()
    }

    fn write_inlined(
        &mut self,
        body: &str,
        arguments: &[(Type, Vec<String>)],
        result_type: Type,
        results: &[String],
    ) {
        let inputs = arguments.len().max(1) * REGISTERS_PER_PARAMETER;
        emit!(self, ".reg .b64 %ci_in<{inputs}>, %ci_out<{REGISTERS_PER_PARAMETER}>, %ci_part;");
        emit!(self, ".reg .b32 %ci_word<{inputs}>;");
        for (parameter, (ty, parts)) in arguments.iter().enumerate() {
            let register = if *ty == Type::Word { "%ci_word" } else { "%ci_in" };
            for (index, part) in (parameter * REGISTERS_PER_PARAMETER..).zip(parts) {
                emit!(self, "mov.{} {register}{index}, {part};", bits_type(*ty));
            }
        }
        emit!(self, "{{\n{body}\n}}\n{}:", inlining::DONE);
        for (index, register) in results.iter().enumerate() {
            emit!(self, "cvt.{}.u64 {register}, %ci_out{index};", unsigned_type(result_type));
        }
    }

    fn write_called(
        &mut self,
        symbol: &str,
        arguments: &[(Type, Vec<String>)],
        result_type: Type,
        results: &[String],
    ) {
        let mut names = Vec::new();
        for (ty, parts) in arguments {
            let name = format!("ci_argument{}", names.len());
            emit!(self, "{};", inlining::parameter_declaration(*ty, &name));
            for (index, part) in parts.iter().enumerate() {
                emit!(self, "st.param.{} [{name}+{}], {part};", bits_type(*ty), 8 * index);
            }
            names.push(name);
        }
        if results.is_empty() {
            return emit!(self, "call.uni {symbol}, ({});", names.join(", "));
        }
        emit!(self, "{};", inlining::parameter_declaration(result_type, "ci_result"));
        emit!(self, "call.uni (ci_result), {symbol}, ({});", names.join(", "));
        for (index, register) in results.iter().enumerate() {
            emit!(self, "ld.param.{} {register}, [ci_result+{}];", bits_type(result_type), 8 * index);
        }
    }
}
