//! The exit status: findings, budgets, and whether a check can be trusted.

use crate::report::Report;
use anyhow::{Result, bail};

#[derive(clap::Args)]
#[command(next_help_heading = "Exit status")]
pub struct Gates {
    /// The status for findings or a broken budget, if the program's own is 0
    #[arg(long, value_name = "STATUS", default_value = "1")]
    error_exitcode: u8,
}

/// What the exit status needs of one process's report.
pub struct Summary {
    launches: u64,
    findings: usize,
    /// Why the recording lacks something that cudainstr should have seen.
    loss: Option<String>,
}

impl Summary {
    pub fn of(report: &Report) -> Summary {
        // Code that cudainstr did not build is named in the report, and is no loss of its own.
        let loss = report.missing.iter().find(|reason| !reason.contains("not instrumented")).cloned();
        Summary { launches: report.launches, findings: report.findings.len(), loss }
    }
}

pub fn of_check(status: u8, summaries: &[Summary], gates: &Gates) -> Result<u8> {
    let has_findings = summaries.iter().any(|summary| summary.findings > 0);
    let status = if status == 0 && has_findings { gates.error_exitcode } else { status };
    if has_findings && status != 0 {
        return Ok(status);
    }
    if summaries.iter().all(|summary| summary.launches == 0) {
        bail!(
            "no kernel was checked; see that the program launches one that cudainstr built, and that no filter leaves it out"
        );
    }
    match summaries.iter().find_map(|summary| summary.loss.as_ref()) {
        Some(loss) if status <= 128 => bail!("the check is incomplete: {loss}"),
        _ => Ok(status),
    }
}
