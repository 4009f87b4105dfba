//! The exit status: findings, budgets, and whether a pass can be trusted.

use super::{Usage, telling};
use crate::report::diff::Diff;
use crate::report::{Amount, Coverage};
use crate::session::Outcome;
use anyhow::{Result, bail};
use citrace::model::Mode;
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
    /// Fail if global accesses take more than so many sectors in all
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_sectors: Option<Budget>,
    /// The same for the wavefronts of shared accesses
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_wavefronts: Option<Budget>,
    /// The same for the sectors of local accesses
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_local_sectors: Option<Budget>,
    /// Fail if the kernels that ran have more than so many bytes of spill stores, as ptxas counts them
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_spill_bytes: Option<Budget>,
    /// Fail if the report has more than so many bytes of wasted traffic: excess sectors, bank conflicts and all of local memory
    #[arg(long, value_name = "BUDGET", value_parser = budget)]
    max_wasted_bytes: Option<Budget>,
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

/// Code that cannot be instrumented is named in the report, and is no loss of its own.
fn loss_in<'m>(missing: impl IntoIterator<Item = &'m String>) -> Option<&'m String> {
    missing.into_iter().find(|reason| !reason.contains("not instrumented"))
}

impl Gates {
    /// Those that were given, each with its option.
    fn budgets(&self) -> impl Iterator<Item = (Amount, Budget, &'static str)> {
        let all = [
            (Amount::ExcessSectors, self.max_excess_sectors, "--max-excess-sectors"),
            (Amount::BankConflicts, self.max_bank_conflicts, "--max-bank-conflicts"),
            (Amount::Sectors, self.max_sectors, "--max-sectors"),
            (Amount::Wavefronts, self.max_wavefronts, "--max-wavefronts"),
            (Amount::LocalSectors, self.max_local_sectors, "--max-local-sectors"),
            (Amount::SpillBytes, self.max_spill_bytes, "--max-spill-bytes"),
            (Amount::WastedBytes, self.max_wasted_bytes, "--max-wasted-bytes"),
        ];
        all.into_iter().filter_map(|(amount, budget, option)| Some((amount, budget?, option)))
    }

    fn has_budget(&self) -> bool {
        self.budgets().next().is_some()
    }

    pub fn refuse_budgets_for(&self, mode: Mode) -> Result<()> {
        if mode == Mode::Check && self.has_budget() {
            bail!(Usage("`check` measures no costs; give budgets to `profile` or `run`".into()));
        }
        Ok(())
    }

    /// Says which are broken. `figure` gives an amount, if it is known, and what a share is of.
    fn is_over_budget(&self, figure: impl Fn(Amount) -> Option<(u64, u64)>, qualifier: &str) -> bool {
        let mut is_over = false;
        for (amount, budget, option) in self.budgets() {
            let Some((spent, base)) = figure(amount) else { continue };
            let allowed = match budget {
                Budget::Count(count) => count,
                Budget::Percent(share) => (base as f64 * share / 100.0) as u64,
            };
            if spent > allowed {
                telling::note(&format!(
                    "over budget: {} {qualifier}{}, and {option} allows {}",
                    HumanCount(spent),
                    amount.words(),
                    HumanCount(allowed)
                ));
                is_over = true;
            }
        }
        is_over
    }

    /// A budget for a space that was filtered out would always be met, and so would one for a figure that is not known.
    fn require_figures(
        &self,
        figure: impl Fn(Amount) -> Option<(u64, u64)>,
        coverage: &Coverage,
    ) -> Result<()> {
        for (amount, ..) in self.budgets() {
            for &space in amount.spaces() {
                if let Some(filter) = coverage.filter_without(space) {
                    bail!("{UNJUDGED}: {filter} leaves out {} memory, which has a budget", space.name());
                }
            }
            if figure(amount).is_none() {
                bail!(
                    "{UNJUDGED}: the {} of some kernels are not known; see `kernels` in the JSON report",
                    amount.words()
                );
            }
        }
        Ok(())
    }

    pub fn of_costs(&self, Outcome { status, summary }: &Outcome) -> Result<u8> {
        let status = status.unwrap_or(TIMED_OUT);
        let figure = |amount| Some((summary.spending.get(amount)?, summary.spending.ideal(amount)));
        let is_over = self.is_over_budget(figure, "");
        if status != 0 || !self.has_budget() {
            return Ok(status);
        }
        if is_over {
            return Ok(self.error_exitcode);
        }
        if let Some(loss) = loss_in(&summary.missing) {
            bail!("{UNJUDGED}: {loss}");
        }
        if summary.coverage.is_empty() {
            bail!("{UNJUDGED}: {NO_KERNEL}");
        }
        self.require_figures(figure, &summary.coverage)?;
        Ok(0)
    }

    pub fn of_growth(&self, diff: &Diff) -> Result<u8> {
        if !self.has_budget() {
            return Ok(0);
        }
        let [old, new] = diff.sides;
        if let Some(reason) = loss_in(old.missing.iter().chain(&new.missing)).or(diff.mismatches.first()) {
            bail!("{UNJUDGED}: {reason}");
        }
        let [before, after] = diff.sides.map(|side| side.spending());
        let growth = |amount: Amount| {
            let old = before.get(amount)?;
            let base = if amount.is_excess() { before.ideal(amount) } else { old };
            Some((after.get(amount)?.saturating_sub(old), base))
        };
        if self.is_over_budget(growth, "more ") {
            return Ok(self.error_exitcode);
        }
        self.require_figures(growth, &new.coverage())?;
        Ok(0)
    }

    pub fn of_check(&self, Outcome { status, summary }: &Outcome) -> Result<u8> {
        let has_findings = summary.findings > 0;
        let Some(status) = *status else {
            return Ok(if has_findings && self.error_exitcode != 0 {
                self.error_exitcode
            } else {
                TIMED_OUT
            });
        };
        let status = if status == 0 && has_findings { self.error_exitcode } else { status };
        match loss_in(&summary.missing) {
            _ if has_findings && status != 0 => Ok(status),
            _ if summary.coverage.launches == 0 => bail!("no kernel was checked; {NO_KERNEL}"),
            // A signal explains the loss, and its status says more than ours.
            Some(loss) if status <= 128 => bail!("the check is incomplete: {loss}"),
            _ => Ok(status),
        }
    }
}

/// As the `timeout` command has it.
const TIMED_OUT: u8 = 124;

const UNJUDGED: &str = "the budgets cannot be judged";

const NO_KERNEL: &str =
    "see that the program launches a kernel that can be instrumented, and that no filter leaves it out";
