//! The sums that budgets limit and `diff` compares. Waste is here what it is on a line of the report.

use super::summary::wasted_bytes;
use citrace::analysis::costs;
use citrace::model::{Space, Totals};

const COSTED: [Space; 3] = [Space::Global, Space::Shared, Space::Local];

#[derive(Clone, Copy)]
pub struct Spending {
    global: Totals,
    shared: Totals,
    local: Totals,
    /// None if that of some kernel is not known.
    spill_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    ExcessSectors,
    BankConflicts,
    Sectors,
    Wavefronts,
    LocalSectors,
    SpillBytes,
    WastedBytes,
}

impl Amount {
    pub fn words(self) -> &'static str {
        match self {
            Amount::ExcessSectors => "excess sectors",
            Amount::BankConflicts => "bank conflicts",
            Amount::Sectors => "global sectors",
            Amount::Wavefronts => "shared wavefronts",
            Amount::LocalSectors => "local sectors",
            Amount::SpillBytes => "spill bytes",
            Amount::WastedBytes => "wasted bytes",
        }
    }

    /// Those whose accesses it counts.
    pub fn spaces(self) -> &'static [Space] {
        match self {
            Amount::ExcessSectors | Amount::Sectors => &[Space::Global],
            Amount::BankConflicts | Amount::Wavefronts => &[Space::Shared],
            Amount::LocalSectors => &[Space::Local],
            Amount::SpillBytes => &[],
            Amount::WastedBytes => &COSTED,
        }
    }

    /// Whether it counts only what goes beyond the ideal.
    pub fn is_excess(self) -> bool {
        matches!(self, Amount::ExcessSectors | Amount::BankConflicts | Amount::WastedBytes)
    }
}

impl Spending {
    /// `spills` has each measured kernel's.
    pub fn of(totals: impl Fn(Space) -> Totals, mut spills: impl Iterator<Item = Option<u64>>) -> Spending {
        let [global, shared, local] = COSTED.map(totals);
        let spill_bytes = spills.try_fold(0u64, |sum, bytes| Some(sum.saturating_add(bytes?)));
        Spending { global, shared, local, spill_bytes }
    }

    /// None if it is not known.
    pub fn get(&self, amount: Amount) -> Option<u64> {
        let wasted = COSTED
            .iter()
            .zip([self.global, self.shared, self.local])
            .map(|(&space, totals)| wasted_bytes(space, &totals));
        match amount {
            Amount::ExcessSectors => Some(self.global.excess()),
            Amount::BankConflicts => Some(self.shared.excess()),
            Amount::Sectors => Some(self.global.actual),
            Amount::Wavefronts => Some(self.shared.actual),
            Amount::LocalSectors => Some(self.local.actual),
            Amount::SpillBytes => self.spill_bytes,
            Amount::WastedBytes => Some(wasted.fold(0, u64::saturating_add)),
        }
    }

    /// What a share is of. Local memory and spills are ideally not there at all.
    pub fn ideal(&self, amount: Amount) -> u64 {
        match amount {
            Amount::ExcessSectors | Amount::Sectors => self.global.ideal,
            Amount::BankConflicts | Amount::Wavefronts => self.shared.ideal,
            Amount::LocalSectors | Amount::SpillBytes => 0,
            Amount::WastedBytes => {
                let global = self.global.ideal.saturating_mul(costs::SECTOR_BYTES);
                global.saturating_add(self.shared.ideal.saturating_mul(costs::WAVEFRONT_BYTES))
            }
        }
    }
}
