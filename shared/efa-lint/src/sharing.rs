//! Resources that several templates use, as a runtime and its TrainJobs do.

use std::collections::{BTreeSet, HashMap};

use crate::container::CONTAINER_LISTS;
use crate::judge::Verdict;
use crate::template::Template;
use crate::value::{Path, children};

/// Drops the changes to shared resources, unless every template that uses those resources needs the
/// same changes.
pub fn withhold_conflicts(templates: &[Template], verdicts: &mut [Verdict]) {
    // Dropping one template's changes can create a conflict with another template, so repeat until
    // none is left.
    while let Some(disputed) = disputed(templates, verdicts) {
        for verdict in verdicts.iter_mut() {
            if verdict
                .changes
                .iter()
                .any(|change| disputed.contains(&change.resources))
            {
                verdict.withhold_changes(
                    "A runtime and its TrainJobs share these resources, and the count is not \
                     right for all of them. Give each TrainJob its GPUs and EFA in \
                     resourcesPerNode.",
                );
            }
        }
    }
}

/// The resources for which templates want different changes, if there are any.
fn disputed(templates: &[Template], verdicts: &[Verdict]) -> Option<BTreeSet<Path>> {
    let mut first_wanted = HashMap::new();
    let mut disputed = BTreeSet::new();
    for (template, verdict) in templates.iter().zip(verdicts) {
        let Ok(pod) = &template.pod else { continue };
        for list in CONTAINER_LISTS {
            for (index, _) in children(&pod.spec[list]) {
                let resources = pod.resources_path(list, &index);
                let changes = verdict
                    .changes
                    .iter()
                    .filter(|change| change.resources == resources);
                let wanted: Vec<_> = changes.map(|change| (change.section, change.to)).collect();
                if *first_wanted
                    .entry(resources.clone())
                    .or_insert_with(|| wanted.clone())
                    != wanted
                {
                    disputed.insert(resources);
                }
            }
        }
    }
    (!disputed.is_empty()).then_some(disputed)
}
