//! The report as SARIF 2.1.0, for code scanning.

use super::super::summary::Report;
use super::super::waste;
use super::Finding;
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
    let object = finding.object.as_ref();
    let ends = [
        ("allocated here", object.and_then(|object| object.allocated_at)),
        ("freed here", object.and_then(|object| object.freed_at)),
    ];
    let ends = ends.into_iter().filter_map(|(what, at)| Some((what, location(at?.file, at?.line, 0))));
    let related = finding
        .other
        .iter()
        .map(|other| ("the other one", location(other.file, other.line, other.column)))
        .chain(ends);
    let labelled = |(what, mut place): (&str, Value)| {
        place["message"] = message(what);
        place
    };
    json!({
        "ruleId": finding.kind.name(),
        "level": if finding.kind.is_warning() { "warning" } else { "error" },
        "message": message(&finding.message),
        "locations": [location(finding.at.file, finding.at.line, finding.at.column)],
        "relatedLocations": Vec::from_iter(related.map(labelled)),
        "occurrenceCount": finding.count.max(1),
    })
}

pub fn of(report: &Report) -> Value {
    let wasteful = waste::ranked(report).into_iter().map(|line| {
        let advice = line.advice.as_ref().map_or(String::new(), |advice| format!(": {}. Cure: {}.", advice.pattern, advice.cure));
        let rule = line.advice.as_ref().map_or("waste", |advice| advice.kind);
        json!({"ruleId": rule, "level": "note", "message": message(&(waste::headline(line) + &advice)), "locations": [location(line.file, line.line, line.column)]})
    });
    let results =
        Vec::from_iter(report.findings.iter().chain(&report.warnings).map(of_finding).chain(wasteful));
    let rules = BTreeSet::from_iter(results.iter().filter_map(|result| result["ruleId"].as_str()));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "cudainstr", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules.iter().map(|id| json!({"id": id})))}},
            "invocations": [invocation(report, !results.is_empty())],
            "originalUriBaseIds": {BASE_ID: base(report.directory)},
            "results": results,
        }],
    })
}
