//! Chooses and writes the hook that finds a request's cost. `hooks/profile/costing.cu` has the short ones.

use super::{Counter, Writing};
use crate::instrument::emitter::call;
use crate::instrument::hooks::Hook;
use crate::instrument::operation::Access;
use crate::instrument::term::Term::{self, Number, Value};
use crate::instrument::writer::{Type, Writer};
use citrace::model::Space;

fn hook_for(space: Space, size: u32) -> Hook {
    match (space, size) {
        (Space::Global, ..=16) => Hook::CountGlobal,
        (Space::Shared, ..=4) => Hook::CountSharedWord,
        (Space::Shared, 8 | 16 | 32) => Hook::CountSharedWide,
        _ => Hook::CountCost,
    }
}

impl<W: Writer> Writing<'_, '_, W> {
    /// What the hooks for any space start with.
    pub(super) fn cost_arguments(
        &mut self,
        counter: &Counter,
        access: &Access<W::Value>,
        space: Space,
        size: u32,
    ) -> Vec<Term<W::Value>> {
        let address = self.emitter.address_in(access, space);
        let [word, plan] = self.survey.arguments(counter.operation);
        vec![
            Value(self.token),
            counter.cell.into(),
            self.cell_count.into(),
            Number(space as u64),
            Number(access.op as u64),
            size.into(),
            Value(self.lanes),
            Value(address),
            word,
            plan,
        ]
    }

    pub(super) fn count_masked(
        &mut self,
        counter: &Counter,
        access: &Access<W::Value>,
        space: Space,
        size: u32,
    ) {
        let is_made = access.only_if.clone().expect("it has a mask");
        self.lanes = self.emitter.call(Hook::CountMasked, &[Value(self.token), counter.cell.into(), is_made]);
        self.count_cost(counter, access, space, size);
    }

    pub(super) fn count_cost(
        &mut self,
        counter: &Counter,
        access: &Access<W::Value>,
        space: Space,
        size: u32,
    ) {
        let hook = if self.emitter.options.optimised { hook_for(space, size) } else { Hook::CountCost };
        let is_made = access.only_if.as_ref().map(|holds| holds.write(&mut self.emitter.code, Type::Flag));
        if hook == Hook::CountCost {
            let arguments = self.cost_arguments(counter, access, space, size);
            call(&mut self.emitter.code, hook, &arguments, self.inlines_long_hooks, is_made);
            return;
        }
        let address = self.emitter.address_in(access, space);
        let mut arguments = vec![
            Value(self.token),
            counter.cell.into(),
            self.cell_count.into(),
            Number(access.op as u64),
            size.into(),
            Value(self.lanes),
            Value(address),
        ];
        arguments.extend(self.survey.parts(counter.operation));
        arguments.push(self.is_brief.into());
        if space == Space::Global {
            self.emitter.call_if(is_made, hook, &arguments);
            return;
        }
        let patterns = *self.patterns.get_or_insert_with(|| self.emitter.code.new_variable(Type::Long));
        arguments.push(Value(self.emitter.code.get(patterns, Type::Long)));
        let remembered = self.emitter.call_if(is_made, hook, &arguments);
        self.emitter.code.set(patterns, remembered);
    }
}
