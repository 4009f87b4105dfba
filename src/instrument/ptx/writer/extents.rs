//! Carries each pointer's extent beside it.
//!
//! A pointer with one fixed root shares that root's extent, which is computed once. Any other gets three companion
//! registers, and every statement that writes the pointer is followed by one that writes those.

use super::*;

/// Each takes four registers.
const MOST_LIKELY_EXTENTS: usize = 24;

const NO_EXTENT: Extent<Handle> = {
    let zero = Handle::Number(Type::Long, 0);
    Extent { start: zero, size: zero, origin: zero }
};

fn parts_of(extent: Extent<Handle>) -> [Handle; 3] {
    [extent.start, extent.size, extent.origin]
}

impl PtxWriter<'_> {
    pub fn fixed_root(&mut self, register: RegisterId) -> Option<Handle> {
        *self
            .fixed_roots
            .entry(register)
            .or_insert_with(|| self.flow.fixed_root(&self.names, &self.symbols, register))
    }

    pub(super) fn find_extent(&mut self, pointer: Handle, of_root: OfRoot<Self>) -> Extent<Handle> {
        let trail =
            if let Handle::Register(id) = pointer { Trail::Register(id) } else { Trail::Fixed(pointer) };
        // A list, so that long chains need no recursion.
        let mut unfinished = Vec::new();
        let extent = self.extent_on(trail, of_root, &mut unfinished);
        while let Some(register) = unfinished.pop() {
            for writer in self.names.register(register).writers.clone() {
                self.update_companions(register, writer, of_root, &mut unfinished);
            }
        }
        extent
    }

    /// The registers that get companions here are added to `unfinished`.
    fn extent_on(
        &mut self,
        trail: Trail,
        of_root: OfRoot<Self>,
        unfinished: &mut Vec<RegisterId>,
    ) -> Extent<Handle> {
        let key = match trail {
            Trail::Register(id) => self.fixed_root(id).unwrap_or(Handle::Register(id)),
            Trail::Fixed(root) => root,
            Trail::Unknown | Trail::NoPointer => return NO_EXTENT,
        };
        if let Some(&extent) = self.extents.get(&key) {
            return extent;
        }
        let extent = if let Handle::Register(id) = key {
            unfinished.push(id);
            let [start, size, origin] = [(); 3].map(|()| self.temporary(Type::Long));
            Extent { start, size, origin }
        } else if let Some(kind) = self.kind_of_root(key) {
            of_root(
                self,
                Root { pointer: key, kind, spot: Spot::Before(Handle::Setup), line: Line::Declaration },
            )
        } else {
            NO_EXTENT
        };
        self.extents.insert(key, extent);
        extent
    }

    /// None if it has no generic address to be held to.
    fn kind_of_root(&self, root: Handle) -> Option<RootKind<Handle>> {
        let Handle::Symbol(id) = root else { return Some(RootKind::Parameter) };
        let symbol = &self.symbols[id];
        match (symbol.space, symbol.bytes) {
            _ if !symbol.is_always_in_scope => None,
            (StateSpace::Parameter, _) => None,
            (StateSpace::Local, bytes) => Some(RootKind::Local { bytes }),
            (StateSpace::Shared, 0) => {
                Some(RootKind::Variable(self.variable(id), Term::Special(Special::DynamicSharedBytes)))
            }
            (_, 0) => Some(RootKind::Other),
            (_, bytes) => Some(RootKind::Variable(self.variable(id), Term::Number(bytes))),
        }
    }

    fn update_companions(
        &mut self,
        register: RegisterId,
        writer: usize,
        of_root: OfRoot<Self>,
        unfinished: &mut Vec<RegisterId>,
    ) {
        let after = Spot::After(Handle::Statement(writer));
        let look_up = Root {
            pointer: Handle::Register(register),
            kind: RootKind::Other,
            spot: after,
            line: Line::Declaration,
        };
        let is_generic = self.names.register(register).bits == 64;
        let parts = match self.flow.step(&self.names, &self.symbols, writer) {
            Step::Follows(Trail::Unknown) if is_generic => match self.likely_extent(writer, of_root) {
                Some(likely) => {
                    self.move_to(after, Line::Declaration);
                    [likely.start, likely.size, look_up.pointer]
                }
                None => parts_of(of_root(self, look_up)),
            },
            Step::Follows(trail) => {
                let extent = self.extent_on(trail, of_root, unfinished);
                self.move_to(after, Line::Declaration);
                parts_of(extent)
            }
            Step::Chooses(trails) => {
                let [yes, no] = trails.map(|trail| parts_of(self.extent_on(trail, of_root, unfinished)));
                self.move_to(after, Line::Declaration);
                match self.choice_of(writer) {
                    Some(flag) => [0, 1, 2].map(|part| self.select(flag, yes[part], no[part])),
                    None => parts_of(NO_EXTENT),
                }
            }
        };
        let guard = self.guard_of(writer);
        for (companion, part) in parts_of(self.extents[&Handle::Register(register)]).into_iter().zip(parts) {
            emit!(self, "{guard}mov.b64 {};", self.operands(&[companion, part]));
        }
    }

    /// A pointer and a stride look alike if both are parameters. Rather than look up each of their sums, the kernel
    /// looks up the largest of them once. That extent only vouches: an access outside it is judged by the sum itself.
    fn likely_extent(&mut self, sum: usize, of_root: OfRoot<Self>) -> Option<Extent<Handle>> {
        let parameters = self.flow.parameters_in_sum(&self.names, &self.symbols, sum)?;
        if let Some(&known) = self.likely_extents.get(&parameters) {
            return Some(known);
        }
        if self.likely_extents.len() == MOST_LIKELY_EXTENTS {
            return None;
        }
        self.move_to(Spot::Top, Line::Declaration);
        let mut largest = Handle::Number(Type::Long, 0);
        for &parameter in &parameters {
            let sources = self.operands(&[largest, parameter]);
            largest = self.compute(Type::Long, "max.s64", &sources);
        }
        let spot = Spot::Before(Handle::Setup);
        let extent =
            of_root(self, Root { pointer: largest, kind: RootKind::Other, spot, line: Line::Declaration });
        self.likely_extents.insert(parameters, extent);
        Some(extent)
    }

    /// A copy of the predicate of a `selp`.
    fn choice_of(&mut self, statement: usize) -> Option<Handle> {
        let Operand::Name(name, _) = self.names.instruction(statement)?.operands.get(3)? else { return None };
        self.copy_of(statement, name)
    }
}
