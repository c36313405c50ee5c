//! The text output of `berth efa`.

use berth_core::text::{counted, quoted};
use berth_efa_lint::{Change, EFA, Entry, Outcome};

use super::Report;
use crate::output::labelled;

pub(super) fn describe_check(Report { templates, errors }: &Report) -> String {
    let ok = count(templates, Outcome::Ok);
    let findings = counted(count(templates, Outcome::Finding), "finding");
    let not_judged = count(templates, Outcome::NotJudged);
    let mut text = describe_entries(templates, "set");
    text += &format!("{ok} ok, {findings}, {not_judged} not judged");
    if !errors.is_empty() {
        text += &format!(", {} not read", counted(errors.len(), "file"));
    }
    let fixable = count_fixable(templates);
    if fixable > 0 {
        text += &format!(". `berth efa fix FILE` fixes {fixable}.");
    }
    text
}

pub(super) fn describe_fix(entries: &[Entry]) -> String {
    let fixed = count_fixable(entries);
    let ok = count(entries, Outcome::Ok);
    let not_fixed = count(entries, Outcome::Finding) - fixed;
    let not_judged = count(entries, Outcome::NotJudged);
    let details = describe_entries(entries, "changed");
    format!("{details}{fixed} fixed, {ok} ok, {not_fixed} not fixed, {not_judged} not judged")
}

fn count(entries: &[Entry], outcome: Outcome) -> usize {
    entries
        .iter()
        .filter(|entry| entry.outcome == outcome)
        .count()
}

fn count_fixable(entries: &[Entry]) -> usize {
    entries.iter().filter(|entry| entry.fixable).count()
}

fn describe_entries(entries: &[Entry], change_label: &str) -> String {
    let not_ok = entries.iter().filter(|entry| entry.outcome != Outcome::Ok);
    not_ok
        .map(|entry| describe_entry(entry, change_label))
        .collect()
}

fn describe_entry(entry: &Entry, change_label: &str) -> String {
    let Entry {
        file,
        line,
        kind,
        name,
        path,
        outcome,
        reason,
        changes,
        ..
    } = entry;
    let object: String = [kind, name]
        .into_iter()
        .flatten()
        .map(|word| format!(" {word}"))
        .collect();
    let mut text = format!("{file}:{line}:{object}\n");
    if !path.is_empty() {
        text += &labelled("template", path);
    }
    text += &match outcome {
        Outcome::NotJudged => labelled("skipped", &format!("Not judged. {}", reason.message)),
        _ => labelled("finding", &reason.message),
    };
    for Change {
        container,
        section,
        from,
        to,
        ..
    } in changes
    {
        let was = from
            .map(|from| format!(" (was {from})"))
            .unwrap_or_default();
        text += &labelled(
            change_label,
            &format!("{EFA}: {to}{was} in the {section} of {}", quoted(container)),
        );
    }
    text + "\n"
}
