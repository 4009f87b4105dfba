//! The exit status: findings, budgets, and whether a pass can be trusted.

use super::Usage;
use crate::model::{Mode, Space, Totals};
use crate::report::Report;
use crate::report::diff::Side;
use anyhow::{Result, bail};
use indicatif::HumanCount;

#[derive(clap::Args)]
#[command(next_help_heading = "Exit status")]
pub struct Gates {
    /// Fail if global accesses take more than so many sectors beyond the ideal: a count, or a share of it such as 10%
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_excess_sectors: Option<Budget>,
    /// The same for the wavefronts of shared accesses
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_bank_conflicts: Option<Budget>,
    /// The status for findings or a broken budget, if the program's own is 0
    #[arg(long, value_name = "STATUS", default_value = "1")]
    error_exitcode: u8,
}

#[derive(Clone, Copy)]
enum Budget {
    Count(u64),
    Percent(f64),
}

fn budget(text: &str) -> Result<Budget, &'static str> {
    let budget = match text.strip_suffix('%') {
        Some(share) => {
            share.parse().ok().filter(|share: &f64| share.is_finite() && *share >= 0.0).map(Budget::Percent)
        }
        None => text.parse().ok().map(Budget::Count),
    };
    budget.ok_or("write a count such as 5000, or a share of the ideal such as 10%")
}

const BUDGETED: [Space; 2] = [Space::Global, Space::Shared];

/// What the exit status needs of one process's report.
pub struct Summary {
    launches: u64,
    findings: usize,
    costs: [Totals; 2],
    missing: Vec<String>,
}

impl Summary {
    pub fn of(report: &Report) -> Summary {
        Summary {
            launches: report.launches,
            findings: report.findings.len(),
            costs: BUDGETED.map(|space| report.totals(space)),
            missing: report.missing.clone(),
        }
    }
}

/// Code that cudainstr did not build is named in the report, and is no loss of its own.
fn loss_in<'m>(missing: impl IntoIterator<Item = &'m String>) -> Option<&'m String> {
    missing.into_iter().find(|reason| !reason.contains("not instrumented"))
}

impl Gates {
    fn has_budget(&self) -> bool {
        self.max_excess_sectors.is_some() || self.max_bank_conflicts.is_some()
    }

    pub fn refuse_budgets_for(&self, mode: Mode) -> Result<()> {
        if mode == Mode::Check && self.has_budget() {
            bail!(Usage("`check` measures no costs; give budgets to `profile` or `run`".into()));
        }
        Ok(())
    }

    /// Says which are broken. Each figure is an excess, and the ideal that a share is of.
    fn is_over_budget(&self, figures: [(u64, u64); 2], qualifier: &str) -> bool {
        let budgets = [
            (self.max_excess_sectors, "excess sectors", "--max-excess-sectors"),
            (self.max_bank_conflicts, "bank conflicts", "--max-bank-conflicts"),
        ];
        let mut is_over = false;
        for ((budget, what, option), (excess, ideal)) in budgets.into_iter().zip(figures) {
            let allowed = match budget {
                Some(Budget::Count(count)) => count,
                Some(Budget::Percent(share)) => (ideal as f64 * share / 100.0) as u64,
                None => u64::MAX,
            };
            if excess > allowed {
                eprintln!(
                    "cudainstr: over budget: {} {qualifier}{what}, and {option} allows {}",
                    HumanCount(excess),
                    HumanCount(allowed)
                );
                is_over = true;
            }
        }
        is_over
    }

    /// `status` is the program's.
    pub fn of_costs(&self, status: u8, summaries: &[Summary]) -> Result<u8> {
        let total = |index: usize| summaries.iter().map(|summary| summary.costs[index]).sum::<Totals>();
        let is_over =
            self.is_over_budget([0, 1].map(total).map(|totals| (totals.excess(), totals.ideal)), "");
        match loss_in(summaries.iter().flat_map(|summary| &summary.missing)) {
            _ if status != 0 || !self.has_budget() => Ok(status),
            _ if is_over => Ok(self.error_exitcode),
            Some(loss) => bail!("the budgets cannot be judged: {loss}"),
            None if summaries.iter().all(|summary| summary.launches == 0) => {
                bail!("the budgets cannot be judged: {NO_KERNEL}")
            }
            None => Ok(0),
        }
    }

    pub fn of_growth(&self, old: &Side, new: &Side) -> Result<u8> {
        let growth = |space| {
            (new.totals(space).excess().saturating_sub(old.totals(space).excess()), old.totals(space).ideal)
        };
        match loss_in(old.missing.iter().chain(&new.missing)).filter(|_| self.has_budget()) {
            Some(loss) => bail!("the budgets cannot be judged: {loss}"),
            None => {
                Ok(if self.is_over_budget(BUDGETED.map(growth), "more ") { self.error_exitcode } else { 0 })
            }
        }
    }

    pub fn of_check(&self, status: u8, summaries: &[Summary]) -> Result<u8> {
        let has_findings = summaries.iter().any(|summary| summary.findings > 0);
        let status = if status == 0 && has_findings { self.error_exitcode } else { status };
        match loss_in(summaries.iter().flat_map(|summary| &summary.missing)) {
            _ if has_findings && status != 0 => Ok(status),
            _ if summaries.iter().all(|summary| summary.launches == 0) => {
                bail!("no kernel was checked; {NO_KERNEL}")
            }
            Some(loss) if status <= 128 => bail!("the check is incomplete: {loss}"),
            _ => Ok(status),
        }
    }
}

const NO_KERNEL: &str =
    "see that the program launches a kernel that cudainstr built, and that no filter leaves it out";
