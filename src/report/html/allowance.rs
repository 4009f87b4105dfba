//! Keeps the page under 10 MB. Each list has an allowance of bytes, and the page says what had no room.

use super::labels::without_middle;
use citrace::model::HostLine;
use citrace::trace::Recording;
use citrace::words::with_commas;
use serde_json::Value;

const LONGEST_NAME: usize = 200;
const LONGEST_SENTENCE: usize = 1000;

pub struct Allowance {
    /// What the page calls the list's items.
    items: &'static str,
    kilobytes: usize,
}

pub const ROWS: Allowance = Allowance { items: "rows", kilobytes: 2300 };
pub const KERNELS: Allowance = Allowance { items: "kernels' summaries", kilobytes: 150 };
pub const REMARKS: Allowance = Allowance { items: "remarks on waste and reuse", kilobytes: 50 };
pub const SOURCES: Allowance = Allowance { items: "source files", kilobytes: 2300 };
pub const LAUNCHES: Allowance = Allowance { items: "launches one by one", kilobytes: 1500 };
pub const ALLOCATIONS: Allowance = Allowance { items: "allocations", kilobytes: 1000 };
pub const EXAMPLES: Allowance = Allowance { items: "warps of single launches", kilobytes: 600 };
pub const FINDINGS: Allowance = Allowance { items: "findings", kilobytes: 500 };
pub const FLOWS: Allowance = Allowance { items: "flows of data", kilobytes: 400 };
pub const COLUMNS: Allowance = Allowance { items: "recordings' launch names", kilobytes: 300 };
pub const DEAD_STORES: Allowance = Allowance { items: "unread stores", kilobytes: 200 };
pub const WHOLE_NAMES: Allowance = Allowance { items: "kernels' whole names", kilobytes: 300 };
pub const GAPS: Allowance = Allowance { items: "reasons why it is incomplete", kilobytes: 50 };
pub const FAULTS: Allowance = Allowance { items: "suspects of a fault", kilobytes: 50 };
pub const NOTES: Allowance = Allowance { items: "notes", kilobytes: 50 };

/// Says what had no room.
#[derive(Default)]
pub struct Cuts(pub Vec<String>);

impl Cuts {
    /// The first items, as far as they fit.
    pub fn fit(&mut self, allowance: Allowance, items: impl ExactSizeIterator<Item = Value>) -> Vec<Value> {
        self.fit_some_of(items.len(), allowance, items)
    }

    /// The same for items that are already a choice among `count`.
    pub fn fit_some_of(
        &mut self,
        count: usize,
        allowance: Allowance,
        items: impl Iterator<Item = Value>,
    ) -> Vec<Value> {
        let mut kept = Vec::new();
        let mut bytes = 0;
        for item in items {
            bytes += embeddable(&item).len() + ",".len();
            if bytes > allowance.kilobytes * 1000 {
                break;
            }
            kept.push(item);
        }
        if kept.len() < count {
            let [kept, count] = [kept.len(), count].map(|number| with_commas(number as u64));
            self.0.push(format!("{kept} of {count} {}", allowance.items));
        }
        kept
    }
}

/// JSON that cannot end the script element that holds it.
pub fn embeddable(value: &Value) -> String {
    value.to_string().replace('<', r"\u003c")
}

pub fn name(text: &str) -> String {
    without_middle(text, LONGEST_NAME)
}

pub fn sentence(text: &str) -> String {
    without_middle(text, LONGEST_SENTENCE)
}

pub fn host_line(at: &Option<HostLine>) -> Option<String> {
    at.as_ref().map(|at| format!("{}:{}", name(&at.file), at.line))
}

/// What tells one recording's names from another's, if there are several.
pub fn prefix(recordings: &[Recording], recording: &Recording) -> String {
    if recordings.len() > 1 { format!("{}: ", name(recording.name())) } else { String::new() }
}
