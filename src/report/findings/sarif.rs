//! The report as SARIF 2.1.0, for code scanning.

use super::Finding;
use crate::report::summary::{Line, Report};
use crate::report::waste;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// What relative paths start from, under the name that code scanning gives a checkout.
const BASE_ID: &str = "%SRCROOT%";

fn uri(path: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    format!("{scheme}{}", path.bytes().map(escape).collect::<String>())
}

fn location(file: &str, line: u32, column: u32) -> Value {
    let mut artifact = json!({"uri": uri(file)});
    if !file.starts_with('/') {
        artifact["uriBaseId"] = BASE_ID.into();
    }
    let region = json!({"startLine": line.max(1), "startColumn": column.max(1)});
    json!({"physicalLocation": {"artifactLocation": artifact, "region": region}})
}

/// GitHub refuses the file of a run that was not successful. That is right only if nothing was looked at, since
/// an upload without results would close every alert. What a run with results lacks is told in warnings.
fn invocation(report: &Report, has_results: bool) -> Value {
    let is_successful = report.launches > 0 || has_results;
    let level = if is_successful { "warning" } else { "error" };
    let notifications =
        report.missing.iter().map(|reason| json!({"level": level, "message": message(reason)}));
    json!({"executionSuccessful": is_successful, "toolExecutionNotifications": Vec::from_iter(notifications)})
}

fn base(directory: &str) -> Value {
    let mut base = json!({"description": {"text": "The folder in which cudainstr ran"}});
    if !directory.is_empty() {
        base["uri"] = uri(&format!("{}/", directory.trim_end_matches('/'))).into();
    }
    base
}

/// Brackets would make a link of a name such as `tile[3](x)`, and braces a placeholder.
fn message(text: &str) -> Value {
    json!({"text": text.replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")})
}

fn of_finding(finding: &Finding) -> Value {
    let mut related = Vec::new();
    let mut relate = |what: &str, mut place: Value| {
        place["message"] = message(what);
        related.push(place);
    };
    if let Some(other) = &finding.other {
        relate("the other one", location(other.file, other.line, other.column));
    }
    if let Some(object) = &finding.object {
        for (what, at) in [("allocated here", object.allocated_at), ("freed here", object.freed_at)] {
            if let Some(at) = at {
                relate(what, location(at.file, at.line, 0));
            }
        }
    }
    json!({
        "ruleId": finding.kind.name(),
        "level": finding.severity(),
        "message": message(&finding.message),
        "locations": [location(finding.at.file, finding.at.line, finding.at.column)],
        "relatedLocations": related,
        "occurrenceCount": finding.count.max(1),
    })
}

fn of_waste(line: &Line) -> Value {
    let mut text = waste::headline(line);
    if let Some(advice) = &line.advice {
        text += &format!(": {}. Cure: {}.", advice.pattern, advice.cure);
    }
    json!({
        "ruleId": line.advice.as_ref().map_or("waste", |advice| advice.kind),
        "level": "note",
        "message": message(&text),
        "locations": [location(line.file, line.line, line.column)],
    })
}

pub fn of(report: &Report) -> Value {
    let wasteful = waste::ranked(report).into_iter().map(of_waste);
    let results =
        Vec::from_iter(report.findings.iter().chain(&report.warnings).map(of_finding).chain(wasteful));
    let rule_ids = BTreeSet::from_iter(results.iter().filter_map(|result| result["ruleId"].as_str()));
    let rules = Vec::from_iter(rule_ids.iter().map(|id| json!({"id": id})));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "cudainstr", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [invocation(report, !results.is_empty())],
            "originalUriBaseIds": {BASE_ID: base(report.directory)},
            "results": results,
        }],
    })
}
