//! States the rounding that ptxas would have chosen, wherever hooks come between a product and its sums.

use super::*;
use crate::instrument::ptx::fusion::{self, Product, Use};

fn text_of(operand: &Operand) -> Option<String> {
    match operand {
        Operand::Name(name, 0) => Some(name.clone()),
        Operand::Single(bits) => Some(format!("0f{bits:08X}")),
        Operand::Double(number) => Some(format!("0d{:016X}", number.to_bits())),
        _ => None,
    }
}

fn operand_texts(instruction: &Instruction) -> Option<[String; 3]> {
    instruction.operands.iter().map(text_of).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Such as `.ftz.f32`.
fn modifiers_of(instruction: &Instruction) -> &str {
    &instruction.name[instruction.opcode().len()..]
}

impl PtxWriter<'_> {
    pub(super) fn keep_rounding(&mut self) {
        // ptxas fuses nothing for the debugger.
        if self.module.is_debug {
            return;
        }
        let spans = &self.function().spans;
        let changed = self.edits.positions_from(self.first_edit);
        for cluster in fusion::clusters(&self.names) {
            let (start, end) =
                (spans[*cluster.statements.start()].end, spans[*cluster.statements.end()].start);
            let next_change = changed.get(changed.partition_point(|&position| position < start));
            if next_change.is_some_and(|&position| position <= end) {
                cluster.products.iter().for_each(|product| _ = self.state_rounding(product));
            }
        }
    }

    fn state_rounding(&mut self, product: &Product) -> Option<()> {
        let multiplication = self.names.instruction(product.statement)?;
        let [result, left, right] = operand_texts(multiplication)?;
        let bits = self.names.register(*self.names.written_by(product.statement).first()?).bits;
        let mut text = String::new();
        if !product.fused.is_empty() {
            // The factors' registers may change before the additions.
            let factors = [&left, &right].map(|factor| {
                let copy = self.float_register(bits);
                let is_literal = factor.starts_with('0');
                _ = writeln!(text, "mov.{}{bits} {copy}, {factor};", if is_literal { 'f' } else { 'b' });
                copy
            });
            product.fused.iter().for_each(|&used| _ = self.fuse(used, &factors, bits));
        }
        _ = write!(text, "mul.rn{} {result}, {left}, {right};", modifiers_of(multiplication));
        self.edits.replace(self.function().spans[product.statement].clone(), text);
        Some(())
    }

    fn fuse(&mut self, used: Use, [left, right]: &[String; 2], bits: u32) -> Option<()> {
        let addition = self.names.instruction(used.addition)?;
        let operands = operand_texts(addition)?;
        let (ty, is_difference) = (addition.modifiers().last()?, addition.opcode() == "sub");
        let guard = self.guard_of(used.addition);
        let mut text = String::new();
        let mut signed = |value: &String, is_negated: bool| {
            if !is_negated {
                return value.clone();
            }
            let negated = self.float_register(bits);
            _ = writeln!(text, "neg.{ty} {negated}, {value};");
            negated
        };
        let left = signed(left, used.is_negated != (is_difference && used.operand == 2));
        let addend = signed(&operands[3 - used.operand], is_difference && used.operand == 1);
        _ = write!(
            text,
            "{guard}fma.rn{} {}, {left}, {right}, {addend};",
            modifiers_of(addition),
            operands[0]
        );
        self.edits.replace(self.function().spans[used.addition].clone(), text);
        Some(())
    }

    fn float_register(&mut self, bits: u32) -> String {
        let name = self.unique("%ci_float") + "_";
        self.edits.insert(self.top(), Layer::Declarations, format!(".reg .b{bits} {name};\n"));
        name
    }
}
