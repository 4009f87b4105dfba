//! Short names for kernels. The page tells kernels apart by these, so no two are alike.
//!
//! A library's kernels have names of thousands of letters, which differ in a word deep inside. A label keeps the
//! function's name, and the words that tell the kernel from its namesakes: `static_kernel<…Twice…>`.

use citrace::words::printable;
use std::collections::{BTreeMap, BTreeSet};

const LONGEST_WHOLE_NAME: usize = 72;
const LONGEST_FUNCTION: usize = 60;
const LONGEST_WORD: usize = 32;
const MOST_TELLING_WORDS: usize = 4;

pub struct Labels<'r>(BTreeMap<&'r str, String>);

impl<'r> Labels<'r> {
    pub fn of(names: BTreeSet<&'r str>) -> Labels<'r> {
        let mut proposals = Vec::new();
        let mut namesakes = BTreeMap::<_, Vec<LongName>>::new();
        for name in names {
            if name.chars().count() <= LONGEST_WHOLE_NAME {
                proposals.push((name, printable(name, LONGEST_WHOLE_NAME)));
            } else {
                let long_name = LongName::new(name);
                namesakes.entry(long_name.function.clone()).or_default().push(long_name);
            }
        }
        for mut group in namesakes.into_values() {
            group.sort_by(|one, other| one.words.cmp(&other.words));
            tell_apart(&mut group);
            proposals.extend(group.iter().map(|long_name| (long_name.name, long_name.label())));
        }
        let mut taken = BTreeSet::new();
        let mut labels = BTreeMap::new();
        for (name, proposal) in proposals {
            let mut label = proposal.clone();
            let mut number = 1;
            while !taken.insert(label.clone()) {
                number += 1;
                label = format!("{proposal} #{number}");
            }
            labels.insert(name, label);
        }
        Labels(labels)
    }

    pub fn get(&self, name: &str) -> String {
        self.0.get(name).cloned().unwrap_or_else(|| without_middle(name, LONGEST_WHOLE_NAME))
    }

    /// The labels that are not the whole name, each with that name.
    pub fn shortened(&self) -> Vec<(&str, &'r str)> {
        let pairs = self.0.iter().map(|(&name, label)| (label.as_str(), name));
        pairs.filter(|(label, name)| label != name).collect()
    }
}

/// Cuts text to a width. The end stays, since that is where files and generated names differ.
pub fn without_middle(text: &str, width: usize) -> String {
    let letters = Vec::from_iter(printable(text, usize::MAX).chars());
    if letters.len() <= width {
        return String::from_iter(letters);
    }
    let start = String::from_iter(&letters[..width / 2 - 1]);
    let end = String::from_iter(&letters[letters.len() - width / 2..]);
    format!("{start}…{end}")
}

struct LongName<'r> {
    name: &'r str,
    function: String,
    words: Vec<&'r str>,
    telling_words: Vec<String>,
}

impl<'r> LongName<'r> {
    fn new(name: &'r str) -> LongName<'r> {
        let qualified = name.split('<').next().unwrap_or(name);
        let function = qualified.rsplit("::").next().unwrap_or(qualified);
        let words = name.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter));
        LongName {
            name,
            function: without_middle(function, LONGEST_FUNCTION),
            words: words.filter(|word| !word.is_empty()).collect(),
            telling_words: Vec::new(),
        }
    }

    fn label(&self) -> String {
        let LongName { name, function, telling_words, .. } = self;
        let words = String::from_iter(telling_words.iter().map(|word| format!("{word}…")));
        if name.contains('<') {
            format!("{function}<…{words}>")
        } else if words.is_empty() {
            function.clone()
        } else {
            format!("{function} (…{words})")
        }
    }
}

/// Gives each name the first word in which the group differs, and goes on with those that share it.
/// The group is sorted by its words.
fn tell_apart(group: &mut [LongName]) {
    let [first, .., last] = &*group else { return };
    if first.words == last.words || first.telling_words.len() == MOST_TELLING_WORDS {
        return;
    }
    let position = first.words.iter().zip(&last.words).take_while(|(one, other)| one == other).count();
    for long_name in group.iter_mut() {
        if let Some(word) = long_name.words.get(position) {
            long_name.telling_words.push(without_middle(word, LONGEST_WORD));
        }
    }
    for alike in group.chunk_by_mut(|one, other| one.words.get(position) == other.words.get(position)) {
        tell_apart(alike);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels_of<const COUNT: usize>(names: [String; COUNT]) -> [String; COUNT] {
        let labels = Labels::of(names.iter().map(String::as_str).collect());
        names.each_ref().map(|name| labels.get(name))
    }

    #[test]
    fn labels_keep_the_words_that_differ() {
        let policy = "library::policy, ".repeat(20);
        let names = ["Twice, int", "Twice, float", "Thrice, int"]
            .map(|arguments| format!("library::each<{policy}{arguments}>"));
        assert_eq!(labels_of(names), ["each<…Twice…int…>", "each<…Twice…float…>", "each<…Thrice…>"]);
    }

    #[test]
    fn names_with_the_same_words_are_numbered() {
        let policy = "library::policy, ".repeat(20);
        let names = ["int*", "int>"].map(|argument| format!("each<{policy}{argument}>"));
        assert_eq!(labels_of(names), ["each<…>", "each<…> #2"]);
    }
}
