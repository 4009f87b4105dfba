//! Sums over requests.

use super::Space;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: u64,
    pub accesses: u64,
    /// Sectors, or in shared memory wavefronts.
    pub actual: u64,
    pub ideal: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Totals) {
        self.requests = self.requests.saturating_add(other.requests);
        self.accesses = self.accesses.saturating_add(other.accesses);
        self.actual = self.actual.saturating_add(other.actual);
        self.ideal = self.ideal.saturating_add(other.ideal);
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Totals>>(parts: I) -> Totals {
        let mut sum = Totals::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

impl Totals {
    pub fn excess(&self) -> u64 {
        self.actual.saturating_sub(self.ideal)
    }
}

/// One request, kept to show what a site's are like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub mask: u32,
    /// Of the active lanes.
    pub addresses: Vec<u64>,
}

/// What `profile` counted in one function while one kernel ran it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionCounts {
    pub kernel: u64,
    /// Zero unless the function is the kernel itself.
    pub launches: u64,
    /// The largest among the launches that were surveyed, if the function is the kernel itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<super::Footprint>,
    pub sites: Vec<SiteCounts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteCounts {
    pub site: u64,
    pub space: Space,
    #[serde(flatten)]
    pub totals: Totals,
    pub sample: Option<Sample>,
}

/// Where a site's figures lie among its function's counters. `hooks/profile/counters.h` describes a cell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cells {
    /// It shares its count of executions with its stretch, and its cost with the sites that must cost the same.
    Shared { space: Space, executions: u32, cost: Option<u32> },
    /// It shares its count of executions with its run. Its own cell has what it lacks of that many whole, packed requests.
    Deviating { space: Space, executions: u32, own: u32 },
    /// It has a cell for each space, from this one on.
    Own(u32),
}
