//! Works out which multiplications ptxas fuses into additions, so that hooks need not change a result's last bit.
//!
//! ptxas may fuse a `mul` and an `add` that state no rounding, and decides that within a basic block. Hooks split
//! blocks. The rules here are read from its machine code, and are the same from sm_80 to sm_120:
//! - A product is fused only if all its uses are additions in its block, directly or through `mov` and `neg`.
//! - Products with one use go first. An addition of two products takes the one with fewer uses left, or else the first.
//! - A product that was left as the addend of a fused one is not fused after that.

use super::handle::RegisterId;
use super::names::{Named, Names};
use crate::ptx::{Instruction, Memory, Operand, Order, Statement};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::RangeInclusive;

const ROUNDINGS: [&str; 4] = ["rn", "rz", "rm", "rp"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Use {
    pub addition: usize,
    /// Which of its operands the product is: 1 or 2.
    pub operand: usize,
    /// An odd number of `neg` lies between them.
    pub is_negated: bool,
}

/// A multiplication that states no rounding and leads to an addition. Statements are given by their indices.
#[derive(Debug)]
pub struct Product {
    pub statement: usize,
    pub fused: Vec<Use>,
    /// Its uses in additions that are not decided yet.
    open: Vec<Use>,
    can_fuse: bool,
    last_use: usize,
}

/// Products whose uses overlap, so that the decision for one may bear on the others.
pub struct Cluster {
    pub statements: RangeInclusive<usize>,
    pub products: Vec<Product>,
}

pub fn clusters(names: &Names) -> Vec<Cluster> {
    let blocks = block_numbers(names);
    let mut products: Vec<_> =
        (0..names.body.len()).filter_map(|statement| product_at(names, &blocks, statement)).collect();
    decide(&mut products);
    let mut clusters: Vec<Cluster> = Vec::new();
    for product in products {
        match clusters.last_mut().filter(|cluster| cluster.statements.contains(&product.statement)) {
            Some(cluster) => {
                let (first, last) = cluster.statements.clone().into_inner();
                cluster.statements = first..=last.max(product.last_use);
                cluster.products.push(product);
            }
            None => clusters
                .push(Cluster { statements: product.statement..=product.last_use, products: vec![product] }),
        }
    }
    clusters
}

/// For each statement, its basic block as ptxas has them when it fuses.
fn block_numbers(names: &Names) -> Vec<usize> {
    let instructions = (0..names.body.len()).filter_map(|statement| names.instruction(statement));
    let mut targets = FxHashSet::default();
    for branch in instructions.filter(|instruction| instruction.opcode() == "bra") {
        branch.operands.iter().for_each(|operand| operand.each_name(&mut |label| _ = targets.insert(label)));
    }
    let mut number = 0;
    let number_of = |statement: &Statement| {
        let starts_a_block = match statement {
            Statement::Label(label) => targets.contains(label.as_str()),
            Statement::Instruction(instruction) => splits_its_block(instruction),
            _ => false,
        };
        number += usize::from(starts_a_block);
        number
    };
    names.body.iter().map(number_of).collect()
}

fn splits_its_block(instruction: &Instruction) -> bool {
    match instruction.opcode() {
        "bra" | "brx" | "call" | "ret" | "exit" | "membar" | "fence" => true,
        // These have a slow path.
        "div" | "rcp" | "sqrt" => instruction.which(&ROUNDINGS).is_some(),
        _ => {
            let has_effects =
                instruction.memory() != Memory::Nothing || instruction.semantics().order != Order::Nothing;
            instruction.guard.is_some() && has_effects
        }
    }
}

fn is_unrounded(instruction: &Instruction, opcodes: &[&str]) -> bool {
    opcodes.contains(&instruction.opcode())
        && instruction.operands.len() == 3
        && instruction.types().any(|ty| ty.is_float())
        && instruction.which(&ROUNDINGS).is_none()
}

/// The register that a statement writes, if nothing else writes it.
fn own_result(names: &Names, statement: usize) -> Option<RegisterId> {
    let instruction = names.instruction(statement).filter(|instruction| instruction.guard.is_none())?;
    let (Named::Register(id), _) = names.base_of(statement, instruction.operands.first()?)? else {
        return None;
    };
    (names.register(id).writers.len() == 1).then_some(id)
}

/// None also where an addition in another block uses it, since ptxas may or may not merge the blocks.
fn product_at(names: &Names, blocks: &[usize], statement: usize) -> Option<Product> {
    let multiplication =
        names.instruction(statement).filter(|instruction| is_unrounded(instruction, &["mul"]))?;
    let can_fuse = !multiplication.has("sat");
    let mut product =
        Product { statement, fused: Vec::new(), open: Vec::new(), can_fuse, last_use: statement };
    let mut copies = vec![(own_result(names, statement)?, false)];
    while let Some((copy, is_negated)) = copies.pop() {
        for &reader in &names.register(copy).readers {
            let instruction = names.instruction(reader)?;
            let is_the_copy =
                |operand: &Operand| names.base_of(reader, operand) == Some((Named::Register(copy), 0));
            let operand = instruction.operands.iter().skip(1).position(is_the_copy).map(|index| index + 1);
            let is_in_block = reader > statement && blocks[reader] == blocks[statement];
            let result = own_result(names, reader);
            match (instruction.opcode(), operand, result) {
                (opcode @ ("mov" | "neg"), Some(_), Some(result)) if is_in_block => {
                    copies.push((result, is_negated != (opcode == "neg")))
                }
                (_, Some(operand), _) if is_unrounded(instruction, &["add", "sub"]) => {
                    if !is_in_block {
                        return None;
                    }
                    product.can_fuse &= instruction.has("ftz") == multiplication.has("ftz");
                    product.open.push(Use { addition: reader, operand, is_negated });
                }
                _ => product.can_fuse = false,
            }
            if is_in_block {
                product.last_use = product.last_use.max(reader);
            }
        }
    }
    // Latest first, so that the next to be decided comes off the end.
    product.open.sort_by_key(|used| std::cmp::Reverse(used.addition));
    product.can_fuse &= product.open.windows(2).all(|pair| pair[0].addition != pair[1].addition);
    (!product.open.is_empty()).then_some(product)
}

fn decide(products: &mut [Product]) {
    let mut products_in = FxHashMap::<usize, Vec<usize>>::default();
    for (index, product) in products.iter().enumerate() {
        product.open.iter().for_each(|used| products_in.entry(used.addition).or_default().push(index));
    }
    let mut additions: Vec<_> = products_in.keys().copied().collect();
    additions.sort_unstable();
    for most_uses in [1, usize::MAX] {
        for addition in &additions {
            let Some(operands) = products_in.get(addition) else { continue };
            let rank = |&index: &usize| {
                let product = &products[index];
                let next = product.open.last().filter(|next| next.addition == *addition)?;
                (product.can_fuse && product.open.len() <= most_uses).then_some((
                    product.open.len(),
                    next.operand,
                    index,
                ))
            };
            let Some((.., chosen)) = operands.iter().filter_map(rank).min() else { continue };
            for index in products_in.remove(addition).into_iter().flatten() {
                let product = &mut products[index];
                if index == chosen {
                    product.fused.extend(product.open.pop());
                } else {
                    product.can_fuse = false;
                }
            }
        }
    }
}
