//! Whether figures stand for a program's costs. A budget must not pass because too little was measured.

use citrace::model::{Mode, Space};
use citrace::trace::{Launch, Recording};
use std::collections::BTreeSet;

/// How `--sample` starts among a recording's filters.
pub const SAMPLE_FILTER: &str = "--sample=";

/// What a report of a sample says of itself.
pub fn note_on_sample(filters: &[String]) -> Option<String> {
    let share = filters.iter().find_map(|filter| filter.strip_prefix(SAMPLE_FILTER))?;
    Some(format!("This is a sample: every figure counts only about {share} of each launch's blocks."))
}

/// How much a report measured.
pub struct Coverage {
    pub launches: u64,
    pub has_rows: bool,
    /// As reports show them, such as `--kernel=scan`.
    pub filters: Vec<String>,
}

/// Whether `--block` starts past the end of every grid, so that launches were taken and nothing in them.
pub fn selects_no_block(recordings: &[Recording]) -> bool {
    let first_block =
        |filter: &String| filter.strip_prefix("--block=")?.split('-').next()?.parse::<u64>().ok();
    let Some(first) = recordings[0].info().filters.iter().find_map(first_block) else { return false };
    // A profile lists only some launches.
    if recordings[0].info().mode == Mode::Profile {
        return false;
    }
    let blocks = |launch: &Launch| launch.grid.map(u64::from).into_iter().fold(1, u64::saturating_mul);
    let launches = recordings.iter().flat_map(Recording::launches).filter(|launch| launch.recorded);
    launches.map(blocks).max().is_some_and(|most| most <= first)
}

pub fn filter_without(filters: &[String], space: Space) -> Option<&String> {
    filters.iter().find(|filter| {
        filter.strip_prefix("--spaces=").is_some_and(|list| list.split(',').all(|name| name != space.name()))
    })
}

impl Coverage {
    /// A kernel may well make no access. With a filter, though, no rows mean that it took nothing.
    pub fn is_empty(&self) -> bool {
        let is_filtered_out = !self.has_rows && !self.filters.is_empty();
        self.launches == 0 || is_filtered_out
    }

    /// The filter that leaves out all accesses to this space.
    pub fn filter_without(&self, space: Space) -> Option<&String> {
        filter_without(&self.filters, space)
    }

    pub fn is_filtered_like(&self, other: &Coverage) -> bool {
        self.filter_set() == other.filter_set()
    }

    /// `with --block=0`, or `with no filter`.
    pub fn shown_filters(&self) -> String {
        if self.filters.is_empty() {
            "with no filter".into()
        } else {
            format!("with {}", self.filters.join(" "))
        }
    }

    /// The order of the filters makes no difference, and neither does the order within a list.
    fn filter_set(&self) -> BTreeSet<(&str, BTreeSet<&str>)> {
        let parts = self.filters.iter().map(|filter| filter.split_once('=').unwrap_or((filter, "")));
        parts
            .map(|(option, value)| match option {
                "--spaces" | "--ops" => (option, value.split(',').collect()),
                _ => (option, BTreeSet::from([value])),
            })
            .collect()
    }
}
