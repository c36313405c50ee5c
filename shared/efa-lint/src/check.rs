//! Judges the templates of one manifest, and makes the report's entry for each.

use berth_core::text::{printable, shortened};
use serde_json::Value;

use crate::judge::{self, Verdict};
use crate::manifest::{Change, Manifest};
use crate::objects::Lookup;
use crate::offer::Fleet;
use crate::report::{Code, Entry};
use crate::sharing;
use crate::template::{self, Template};

/// Judges every template of a manifest, in the order of the file.
pub fn entries(file: &str, manifest: &Manifest, lookup: &Lookup, fleet: &Fleet) -> Vec<Entry> {
    let mut templates = template::find(lookup);
    if templates.is_empty() {
        let absence = Code::NoTemplate
            .with_message("The file has no pod template. Check that it is the right one.");
        templates.push(Template {
            object: &Value::Null,
            object_depth: 0,
            path: Vec::new(),
            pod: Err(absence),
        });
    }
    templates.sort_by_cached_key(|template| manifest.line(&template.path));
    let verdict = |template: &Template| match &template.pod {
        Ok(pod) => judge::judge(pod, fleet),
        Err(reason) => Verdict::without_facts(reason.clone()),
    };
    let mut verdicts: Vec<_> = templates.iter().map(verdict).collect();
    sharing::withhold_conflicts(&templates, &mut verdicts);
    templates
        .iter()
        .zip(verdicts)
        .map(|(template, verdict)| entry(file, manifest, template, verdict))
        .collect()
}

fn entry(file: &str, manifest: &Manifest, template: &Template, verdict: Verdict) -> Entry {
    let Verdict {
        mut facts,
        reason,
        changes,
    } = verdict;
    let place = changes
        .first()
        .map_or_else(|| template.path.clone(), Change::path);
    for name in &mut facts.instance_types {
        *name = printable_name(name);
    }
    let metadata = &template.object["metadata"];
    Entry {
        file: file.to_owned(),
        line: manifest.line(&place),
        kind: template.object["kind"].as_str().map(printable_name),
        namespace: metadata["namespace"].as_str().map(printable_name),
        name: metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str())
            .map(printable_name),
        path: printable(&dotted(&template.path[template.object_depth..])),
        outcome: reason.code.outcome(),
        reason,
        fixable: !changes.is_empty(),
        facts,
        changes,
    }
}

/// Truncates at the longest name that Kubernetes allows.
fn printable_name(name: &str) -> String {
    printable(&shortened(name, 253))
}

fn dotted(path: &[String]) -> String {
    let step = |step: &String| {
        if step.parse::<usize>().is_ok() {
            format!("[{step}]")
        } else {
            format!(".{step}")
        }
    };
    path.iter()
        .map(step)
        .collect::<String>()
        .trim_start_matches('.')
        .to_owned()
}
