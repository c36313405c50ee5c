//! The checks that read the latest tick's report.

use anyhow::ensure;
use berth_core::health::{Contact, Health, Problem};
use berth_core::notification::Destination;
use berth_core::text::{counted, span};
use jiff::{SignedDuration, Timestamp};

use super::{Check, Faults};
use crate::commands::repair;
use crate::screen::words;

/// The same threshold as the stack's alarm.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(5);

/// What the report has for one check.
pub fn faults(check: Check, health: Option<&Health>, now: Timestamp) -> Faults {
    let is_recent = health.is_some_and(|health| now.duration_since(health.at) <= LONGEST_SILENCE);
    ensure!(
        is_recent || check == Check::Reconciler,
        "there is no recent report from the reconciler"
    );
    let lost_contact = (check == Check::Reconciler)
        .then(|| contact(health, now))
        .flatten();
    // Every step that needs the cluster has then failed for the same cause.
    let is_news = |problem: &&Problem| {
        lost_contact.is_none() || !matches!(problem, Problem::FailedStep { .. })
    };
    let problems = health
        .iter()
        .flat_map(|health| &health.problems)
        .filter(is_news)
        .map(describe);
    let own: Vec<_> = problems
        .filter(|(its_check, _)| *its_check == check)
        .map(|(_, message)| message)
        .collect();
    Ok(lost_contact.into_iter().chain(own).collect())
}

fn contact(health: Option<&Health>, now: Timestamp) -> Option<String> {
    let silent = "Check that its schedule is enabled, and read its log. In a VPC, its subnets \
                  must reach DynamoDB.";
    let Some(health) = health else {
        return Some(format!(
            "The reconciler has never reported. A new stack needs a minute. {silent}"
        ));
    };
    let age = now.duration_since(health.at);
    let (what, remedy) = match health.contact {
        _ if age > LONGEST_SILENCE => {
            return Some(format!(
                "The reconciler last ran {} ago. {silent}",
                span(age)
            ));
        }
        Contact::Made => return None,
        Contact::Unreachable => (
            "reach the cluster",
            "Check ClusterEndpoint and ClusterCertificateAuthority. A private endpoint needs \
             SubnetIds and SecurityGroupIds.",
        ),
        Contact::NotSignedIn => (
            "sign in to the cluster",
            "Check ClusterName, that the cluster's authentication mode includes API, and that \
             both functions' roles have access entries.",
        ),
        Contact::Forbidden => (
            "list nodes and pods",
            "Run `kubectl apply -k infra/kubernetes`, with the stack's Namespace in it.",
        ),
    };
    let detail = health.detail.as_deref().unwrap_or_default();
    Some(format!(
        "{} ago, the reconciler could not {what}. {remedy} The error: {detail}",
        span(age)
    ))
}

fn describe(problem: &Problem) -> (Check, String) {
    match problem {
        Problem::BadItem {
            partition,
            sort,
            cause,
        } => (
            Check::Table,
            format!(
                "The item {partition} / {sort} is set aside: {cause}. Run `berth repair`. If that \
                 leaves it, restore it from a backup or, {}",
                repair::remedy(partition, sort)
            ),
        ),
        Problem::InconsistentPool { pool } => (
            Check::Table,
            format!(
                "The pool {pool} grants nothing, since its reservations do not match its head. \
                 Run `berth repair`."
            ),
        ),
        Problem::UnreadableSettings {
            cause,
            has_fallback,
        } => {
            let effect = if *has_fallback {
                "The last valid settings stay in use."
            } else {
                "Leases end, but nothing else works."
            };
            let remedy = "Upgrade the stack, or apply settings that its version knows; `berth \
                          config show` gives a start.";
            (
                Check::Settings,
                format!(
                    "The item installation / settings is set aside: {cause}. {effect} {remedy}"
                ),
            )
        }
        Problem::HarmfulSetting { cause } => (
            Check::Settings,
            format!("{cause}. Change it with `berth config apply`."),
        ),
        Problem::PausedRequest {
            reservation_id,
            cause,
        } => (
            Check::Admission,
            format!(
                "{reservation_id} and the requests behind it wait for a fault of the \
                 installation, and are tried again every timing.retry_delay. {cause}"
            ),
        ),
        Problem::Quarantine {
            host,
            reason,
            until,
        } => (
            Check::Quarantine,
            format!(
                "{host} is quarantined until {}: {reason}. Fix or replace the node, then run \
                 `berth hosts restore {host}`.",
                words::clock(*until)
            ),
        ),
        Problem::FailedStep { subject, error } => (
            Check::Reconciler,
            format!("The latest tick failed at {subject}, and the next tries again: {error}"),
        ),
        Problem::FailingDestination {
            name,
            since,
            error,
            dropped,
        } => {
            let remedy = if *name == Destination::Topic.name() {
                "In a VPC, the reconciler's subnets must reach SNS; or set notifications.topic = \
                 false."
            } else {
                "Fix it, or replace or remove it with `berth webhooks`."
            };
            let message = format!(
                "The {name} has been failing since {}, with {} given up: {error}. {remedy} `berth \
                 notify --test` tries it again.",
                words::clock(*since),
                counted(*dropped, "notification")
            );
            (Check::Notifications, message)
        }
        Problem::UnreadableLogs { error } => (
            Check::Samples,
            format!(
                "No pod's log can be read, so nothing counts as idle and berth-release does \
                 nothing. Run `kubectl apply -k infra/kubernetes`, and check that `kubectl logs` \
                 works. The error: {error}"
            ),
        ),
        Problem::Unknown => (
            Check::Reconciler,
            "The latest tick reports a problem that only a newer `berth` can show.".to_owned(),
        ),
    }
}
