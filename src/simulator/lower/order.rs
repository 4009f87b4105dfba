//! Lays out a function's blocks so that position alone decides reconvergence.
//!
//! A warp always runs its path that is furthest behind, and merges paths that stand at the same step. That
//! reconverges structured code as a GPU does, `break` and early `return` included, provided that every jump
//! leads forward, except for one at the end of each loop that all its back edges go through.
//!
//! So the blocks are sorted by their strongly connected components. Each loop gets a latch at its end, which takes over
//! its back edges, and its body is then sorted in the same way. A GPU may reconverge a loop with several entries elsewhere.

use super::super::code::{Action, Step};
use rustc_hash::FxHashMap;

enum Task {
    /// Order the blocks that the first leads to, ignoring the edges that lead elsewhere.
    Region(Vec<usize>),
    Place(usize),
    CloseLoop {
        header: usize,
        latch: usize,
    },
}

fn targets(action: &mut Action) -> &mut [usize] {
    match action {
        Action::Jump(target) => std::slice::from_mut(target),
        Action::JumpIndexed(_, targets) => targets,
        _ => &mut [],
    }
}

/// Each block must end in a jump or a return, and jumps name blocks. In the result they name steps.
pub fn lay_out(mut blocks: Vec<Vec<Step>>) -> Vec<Step> {
    let mut order = Vec::new();
    let mut tasks = vec![Task::Region((0..blocks.len()).collect())];
    while let Some(task) = tasks.pop() {
        match task {
            Task::Place(block) => order.push(block),
            Task::CloseLoop { header, latch } => {
                blocks[latch].push(Step { guard: None, action: Action::Jump(header), line: None });
                order.push(latch);
            }
            Task::Region(members) => {
                let mut successors_of = |block: usize| {
                    blocks[block].iter_mut().flat_map(|step| targets(&mut step.action).to_vec()).collect()
                };
                let edges: FxHashMap<usize, Vec<usize>> =
                    members.iter().map(|&block| (block, successors_of(block))).collect();
                // Components come last first, which is how the stack of tasks needs them.
                for component in components(members[0], &edges) {
                    let header = component[0];
                    if component.len() == 1 && !edges[&header].contains(&header) {
                        tasks.push(Task::Place(header));
                        continue;
                    }
                    let latch = blocks.len();
                    blocks.push(Vec::new());
                    for &block in &component {
                        let jumps = blocks[block].iter_mut().flat_map(|step| targets(&mut step.action));
                        for target in jumps.filter(|target| **target == header) {
                            *target = latch;
                        }
                    }
                    tasks.extend([Task::CloseLoop { header, latch }, Task::Region(component)]);
                }
            }
        }
    }
    flatten(blocks, &order)
}

/// Tarjan's strongly connected components, without recursion. Each starts with the block it was entered at.
fn components(root: usize, edges: &FxHashMap<usize, Vec<usize>>) -> Vec<Vec<usize>> {
    const DONE: usize = usize::MAX;
    let mut found = Vec::new();
    let mut open = Vec::new();
    let mut lowest = FxHashMap::default();
    // Each block on the way down, with its place in `open` and its successors yet to visit.
    let mut way: Vec<(usize, usize, std::slice::Iter<usize>)> = Vec::new();
    let mut next = Some(root);
    loop {
        if let Some(block) = next.take() {
            lowest.insert(block, open.len());
            way.push((block, open.len(), edges[&block].iter()));
            open.push(block);
        }
        let Some((block, place, successors)) = way.last_mut() else { break };
        match successors.as_slice().first() {
            Some(successor) if edges.contains_key(successor) && !lowest.contains_key(successor) => {
                next = Some(*successor)
            }
            Some(successor) => {
                lowest.insert(*block, lowest[block].min(lowest.get(successor).copied().unwrap_or(DONE)));
                successors.next();
            }
            None => {
                if lowest[block] == *place {
                    let component = open.split_off(*place);
                    lowest.extend(component.iter().map(|&member| (member, DONE)));
                    found.push(component);
                }
                way.pop();
            }
        }
    }
    found
}

fn flatten(mut blocks: Vec<Vec<Step>>, order: &[usize]) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let mut starts = vec![0; blocks.len()];
    for &block in order {
        steps.pop_if(|last| {
            last.guard.is_none() && matches!(last.action, Action::Jump(target) if target == block)
        });
        starts[block] = steps.len();
        steps.append(&mut blocks[block]);
    }
    for target in steps.iter_mut().flat_map(|step| targets(&mut step.action)) {
        *target = starts[*target];
    }
    steps
}
