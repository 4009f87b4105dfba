//! Collects changes to a text by their byte positions, and makes them all in one pass.

use std::ops::Range;

/// Orders what is inserted at one position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// These three follow the statement that ends there.
    After,
    EndOfGuard,
    PlainCopy,
    /// The rest precede the statement that starts there.
    Declarations,
    Top,
    Setup,
    StartOfGuard,
    Before,
    Replacement,
}

struct Edit {
    /// Empty for an insertion.
    replaced: Range<usize>,
    layer: Layer,
    text: String,
}

#[derive(Default)]
pub struct Edits(Vec<Edit>);

impl Edits {
    /// Returns its number, by which its text can grow.
    pub fn insert(&mut self, position: usize, layer: Layer, text: impl Into<String>) -> usize {
        self.0.push(Edit { replaced: position..position, layer, text: text.into() });
        self.0.len() - 1
    }

    pub fn replace(&mut self, replaced: Range<usize>, text: impl Into<String>) {
        self.0.push(Edit { replaced, layer: Layer::Replacement, text: text.into() });
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Where the edits from that number on change something, in order.
    pub fn positions_from(&self, first: usize) -> Vec<usize> {
        let changes = self.0[first..].iter().filter(|edit| !edit.text.is_empty());
        let mut positions: Vec<_> = changes.map(|edit| edit.replaced.start).collect();
        positions.sort_unstable();
        positions
    }

    pub fn text_of(&mut self, edit: usize) -> &mut String {
        &mut self.0[edit].text
    }

    pub fn apply(&self, original: &str) -> String {
        let mut order: Vec<usize> = (0..self.0.len()).collect();
        order.sort_by_key(|&index| {
            let edit = &self.0[index];
            let is_latest_first = matches!(edit.layer, Layer::After | Layer::Top);
            (edit.replaced.start, edit.layer, if is_latest_first { usize::MAX - index } else { index })
        });
        let mut text =
            String::with_capacity(original.len() + self.0.iter().map(|edit| edit.text.len()).sum::<usize>());
        let mut copied = 0;
        for edit in order.into_iter().map(|index| &self.0[index]) {
            text.push_str(&original[copied..edit.replaced.start.max(copied)]);
            text.push_str(&edit.text);
            copied = edit.replaced.end.max(copied);
        }
        text + &original[copied..]
    }
}
