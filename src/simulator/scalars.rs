//! Splits vector registers, which GCC uses, into one register for each element.

use crate::ptx::{Declaration, Instruction, Operand, StateSpace, Statement};
use rustc_hash::FxHashMap;

const ELEMENTS: [&str; 4] = ["x", "y", "z", "w"];

/// An element's register has the name by which PTX selects it, such as `%r.x`.
pub fn split_vectors(body: Vec<Statement>) -> Vec<Statement> {
    let mut vectors = FxHashMap::<String, Vec<String>>::default();
    let mut split = Vec::with_capacity(body.len());
    for statement in body {
        match statement {
            Statement::Declare(
                vector @ Declaration { space: StateSpace::Register, vector_length: Some(length), .. },
            ) => {
                let names =
                    ELEMENTS.iter().take(length as usize).map(|element| format!("{}.{element}", vector.name));
                let names = Vec::from_iter(names);
                for name in &names {
                    split.push(Statement::Declare(Declaration {
                        name: name.clone(),
                        vector_length: None,
                        ..vector.clone()
                    }));
                }
                vectors.insert(vector.name, names);
            }
            Statement::Instruction(mut instruction) if !vectors.is_empty() => {
                for operand in &mut instruction.operands {
                    if let Operand::Name(name, 0) = operand
                        && let Some(names) = vectors.get(name)
                    {
                        *operand =
                            Operand::List(names.iter().map(|name| Operand::Name(name.clone(), 0)).collect());
                    }
                }
                split.extend(by_element(instruction).into_iter().map(Statement::Instruction));
            }
            other => split.push(other),
        }
    }
    split
}

/// A move of a vector becomes one for each element.
fn by_element(instruction: Instruction) -> Vec<Instruction> {
    let length = instruction.vector_length();
    let ("mov", 2.., [to, from]) = (instruction.opcode(), length, &instruction.operands[..]) else {
        return vec![instruction];
    };
    let name = instruction.name.replace(&format!(".v{length}"), "");
    let move_one = |(to, from): (&Operand, &Operand)| Instruction {
        guard: instruction.guard.clone(),
        name: name.clone(),
        operands: vec![to.clone(), from.clone()],
    };
    to.items().iter().zip(from.items()).map(move_one).collect()
}
