//! What each change does to a record.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::change::{Change, Checked};
use super::decision::{Decision, Effects};
use super::draft::Draft;
use super::{idle, job_try, replacement, sharing};
use crate::efa::check::Check;
use crate::efa::links::LinkCheck;
use crate::facts::{Code, Event, Failure, Note, Warning, keep_each_kind};
use crate::ids::OwnerId;
use crate::planner::{Move, Start};

use crate::reservation::{
    Allocation, Connection, Ending, Endpoint, Lease, PartialGroup, Record, Seat, State, Status,
};
use crate::resources::Resources;
use crate::settings::{Depth, Settings, USUAL_SAMPLE_INTERVAL};

const MOST_WARNINGS: usize = 20;
const SHORTEST_LINK_TIMEOUT: SignedDuration = SignedDuration::from_secs(2);
const SHORTEST_LEASE: SignedDuration = SignedDuration::from_secs(1);
/// A lease that is shortened to end this soon gets no reminder of its end, since the owner has just
/// been told.
const NO_SECOND_NOTICE_WITHIN: SignedDuration = SignedDuration::from_hours(1);

/// Applies a change to a record. A change that does not apply in the record's state changes
/// nothing.
pub fn decide(before: &Record, change: Change, settings: &Settings, now: Timestamp) -> Decision {
    let failed_starts = match &change {
        Change::FailAttempt(attempt) => attempt.failed_starts(&before.summary, now),
        _ => Vec::new(),
    };
    let mut draft = Draft::new(before.clone(), now);
    let is_news = change != Change::TellPodsAgain;
    apply(&mut draft, change, settings);
    if is_news && draft.record.summary.shell_revision > before.summary.shell_revision {
        job_try::plan_to_tell_again(&mut draft);
    }
    let effects = Effects {
        failed_starts,
        ..Effects::between(&before.summary, &draft.record.summary)
    };
    draft.finish(effects)
}

/// Grants a request the seats that the planner chose, unless its owner now holds too much for the
/// quota.
///
/// `held` is in sevenths of a GPU, in all pools.
pub fn admit(
    request: &Record,
    start: &Start,
    held: u32,
    settings: &Settings,
    now: Timestamp,
) -> Option<Decision> {
    let is_allowed = request
        .summary
        .resources
        .is_within_quota(held, &settings.limits);
    is_allowed.then(|| decide(request, Change::Grant(start.clone()), settings, now))
}

fn apply(draft: &mut Draft, change: Change, settings: &Settings) {
    let has_ended = draft.record.summary.ended_at().is_some();
    match change {
        // These may come after the end.
        Change::Cancel { by, reason } => draft.cancel(&by, reason),
        Change::Refuse { by, refusal } => draft.log_refusal(refusal, &by),
        Change::PodsForcedOut => draft.log(Event::PodsForcedOut, None),
        Change::Release => release(draft),
        Change::RecordLost => replace_lost_record(draft),
        Change::FinishJob { stop, stored } => job_try::finish(draft, stop, stored),
        _ if has_ended => {}

        Change::Extend {
            by,
            duration,
            is_forced,
        } => {
            draft.record.summary = draft.record.summary.extended(duration);
            draft.record.summary.shell_revision += 1;
            draft.record.summary.has_forced_extension |= is_forced;
            draft
                .record
                .notices
                .retain(|notice| notice.code != Code::Shortened);
            draft.log(
                Event::Extended {
                    by: duration,
                    is_forced,
                },
                Some(&by),
            );
        }
        Change::SetKeys {
            by,
            keys,
            github_user,
        } => sharing::set_keys(draft, keys, github_user, &by),
        Change::Share { by, guest } => sharing::add_guest(draft, guest, &by),
        Change::Revoke {
            by,
            keys,
            guest,
            github_user,
        } => sharing::revoke(draft, &keys, guest, github_user.as_deref(), &by),
        Change::Keep { by, until, total } => idle::keep(draft, until, total, &by),
        Change::Shorten {
            by,
            ends_at,
            reason,
        } => shorten(draft, ends_at, reason, &by),
        Change::Promote { by } => {
            draft.record.summary.promoted_at = Some(draft.now);
            draft.log(Event::Promoted, Some(&by));
        }
        Change::Grant(start) => grant(draft, start, settings),
        Change::MoveStart(moved) => tell_of_move(draft, moved),
        Change::RestoreBooking => {
            if draft
                .record
                .history
                .last()
                .is_none_or(|last| last.note != Event::BookingRestored.note())
            {
                draft.log(Event::BookingRestored, None);
            }
        }
        Change::PartialGroup(group) => set_partial_group(draft, group, settings),
        Change::Progress(progress) => {
            if let State::Preparing { allocation } = &mut draft.record.summary.state {
                allocation.launched_at.get_or_insert(draft.now);
                allocation.progress = Some(progress.clone());
                draft.publish(Event::Progressed(progress));
            }
        }
        Change::FailAttempt(attempt) => attempt.apply(draft, &settings.timing),
        Change::MarkReady {
            connection,
            checked,
        } => mark_ready(draft, connection, checked),
        Change::Problems(problems) => set_problems(draft, problems),
        Change::Restarted {
            rank,
            restarts,
            warning,
        } => {
            if let State::Active { allocation, .. } = &mut draft.record.summary.state {
                allocation.restarts.insert(rank, restarts);
                draft.warn(warning);
            }
        }
        Change::MembersLost { ranks, cause } => {
            if let State::Active { allocation, .. } = &mut draft.record.summary.state {
                let warning = Warning::MembersLost {
                    ranks: ranks.iter().copied().collect(),
                    cause,
                };
                allocation.lost = ranks;
                draft.warn(warning);
                job_try::lose_member(draft);
            }
        }
        Change::Replace {
            by,
            seats,
            warnings,
        } => replacement::begin(draft, seats, &warnings, &by),
        Change::FreeFormerSeat { rank } => replacement::free_former_seat(draft, rank),
        Change::MemberReplaced { rank, checked } => replacement::finish(draft, rank, checked),
        Change::ReplacementFailed { rank, cause } => replacement::fail(draft, rank, cause),
        Change::Reconnect(endpoints) => reconnect(draft, endpoints),
        Change::Sampled { activity, step } => idle::record_activity(draft, activity, step),
        Change::ReleaseFromPod => draft.end(Ending::Cancelled, Event::ReleasedFromPod, None),
        Change::Remind(at) => remind(draft, at),
        Change::CancelJob(cancel) => job_try::cancel(draft, cancel),
        Change::WarnOfFallback { rank, cause } => job_try::warn_of_fallback(draft, rank, cause),
        Change::TellPodsAgain => job_try::tell_again(draft),
        Change::StopJob(stop) => job_try::stop(draft, stop, None),
        Change::WarnOfUpload { rank, error } => job_try::warn_of_upload(draft, rank, error),
        Change::Expire => draft.end(Ending::Expired, Event::Expired, None),
        Change::Fail(failure) => draft.end(Ending::Failed, Event::Failed(failure), None),
    }
}

fn shorten(draft: &mut Draft, ends_at: Timestamp, reason: String, by: &OwnerId) {
    let summary = &mut draft.record.summary;
    let State::Active { lease, .. } = &mut summary.state else {
        return;
    };
    // A booking that was ready early can end before its own time begins.
    let cut = lease
        .expires_at
        .duration_since(ends_at)
        .min(summary.resources.lease - SHORTEST_LEASE);
    lease.expires_at = ends_at;
    summary.resources.lease -= cut;
    summary.shortened_by += cut;
    summary.reminded_of = Some(ends_at).filter(|_| ends_at <= draft.now + NO_SECOND_NOTICE_WITHIN);
    summary.shell_revision += 1;
    draft.warn_by(Warning::Shortened { ends_at, reason }, Some(by));
}

fn remind(draft: &mut Draft, at: Timestamp) {
    let summary = &mut draft.record.summary;
    summary.reminded_of = Some(at);
    let event = match summary.status() {
        Status::Active => Event::EndsSoon {
            at,
            id: summary.id.clone(),
            may_extend: summary.shortened_by.is_zero(),
        },
        _ => Event::StartsSoon { at },
    };
    draft.publish(event);
}

fn grant(draft: &mut Draft, start: Start, settings: &Settings) {
    let Record {
        summary,
        workload,
        attempt_warnings,
        ..
    } = &mut draft.record;
    let State::Queued {
        releasing: None, ..
    } = summary.state
    else {
        return;
    };
    // With `min_duration_hours` the planner may grant less than was asked. A retry after a failed
    // start asks for the lease that was granted here.
    summary.resources.lease = start.lease;
    summary.price_micros = price_micros(&start.seats, &summary.resources, settings);
    let hosts = start.seats.iter().map(|seat| seat.host.clone()).collect();
    let check_image = settings
        .efa
        .check_image
        .as_ref()
        .unwrap_or(&start.default_image.reference)
        .clone();
    let links = link_check(&start.seats, settings);
    let allocation = Allocation {
        granted_at: draft.now,
        seats: start.seats,
        home: start.home,
        pods: settings.pods.clone(),
        tolerated_taints: settings.hosts.tolerated_taints.clone(),
        default_image: start.default_image,
        efa_check: Check {
            depth: settings.efa.check,
            image: check_image,
            links,
        },
        helper_image: settings
            .jobs
            .helper_image
            .clone()
            .filter(|_| summary.job.is_some()),
        lifetime: settings
            .limits
            .longest_lifetime
            .max(summary.resources.lease),
        grace_period: Some(settings.timing.grace_period),
        sample_interval: Some(settings.idle.sample_interval())
            .filter(|interval| *interval != USUAL_SAMPLE_INTERVAL),
        has_own_image: workload.image.is_some(),
        launched_at: None,
        progress: None,
        restarts: BTreeMap::new(),
        lost: BTreeSet::new(),
        replacements: BTreeMap::new(),
        problems: Vec::new(),
    };
    summary.state = State::Preparing { allocation };
    summary.attempts += 1;
    summary.partial_group = None;
    *attempt_warnings = notes_of(&start.warnings);
    let waited = draft.now.duration_since(summary.created_at);
    draft.log(Event::Granted { hosts, waited }, None);
}

/// A large group can have a warning for every host, and its record must stay small.
fn notes_of(warnings: &[Warning]) -> Vec<Note> {
    keep_each_kind(warnings.iter().map(Warning::note), MOST_WARNINGS, |note| {
        note.code
    })
}

fn link_check(seats: &[Seat], settings: &Settings) -> Option<LinkCheck> {
    let has_links = seats.len() > 1 && seats.iter().all(|seat| seat.efa.is_some());
    let may_send_traffic = settings.efa.link_check && settings.efa.check != Depth::Count;
    (has_links && may_send_traffic).then(|| LinkCheck {
        timeout: settings.efa.link_timeout.max(SHORTEST_LINK_TIMEOUT),
        patience: settings.timing.start_limit / 3,
    })
}

/// A part of a host costs its share of the host's GPUs.
fn price_micros(seats: &[Seat], resources: &Resources, settings: &Settings) -> Option<u64> {
    let gpus_on_each = resources.gpus() / f64::from(resources.nodes);
    let prices = seats.iter().map(|seat| {
        let share = match settings.catalogue.get(&seat.instance_type)?.gpus {
            0 => 1.0,
            gpus => gpus_on_each / f64::from(gpus),
        };
        Some(settings.prices.of(&seat.instance_type)? * share)
    });
    Some((prices.sum::<Option<f64>>()? * 1e6).round() as u64)
}

/// Several invocations may find the same move, and the owner is told once.
fn tell_of_move(draft: &mut Draft, moved: Move) {
    let event = Event::StartMoved {
        from: moved.from,
        to: moved.to,
        cause: moved.cause,
    };
    let mut since_promise = draft
        .record
        .history
        .iter()
        .filter(|item| item.at >= moved.promised_at);
    let is_told = since_promise.any(|item| item.note == event.note());
    if draft.record.summary.status() == Status::Queued && !is_told {
        draft.log(event, None);
    }
}

/// The owner is told when hosts are given up.
fn set_partial_group(draft: &mut Draft, group: Option<PartialGroup>, settings: &Settings) {
    draft.record.summary.partial_group = group;
    if let Some(pause) = group.and_then(|group| group.pause_left(draft.now)) {
        draft.log(
            Event::PartialGroupReleased {
                limit: settings.timing.partial_group_limit,
                pause,
            },
            None,
        );
    }
}

/// The lease starts now.
fn mark_ready(draft: &mut Draft, connection: Connection, checked: Checked) {
    let now = draft.now;
    let record = &mut draft.record;
    let summary = &mut record.summary;
    let State::Preparing { allocation } = &summary.state else {
        return;
    };
    let start_took = now.duration_since(allocation.granted_at);
    let allocation = Allocation {
        progress: None,
        ..allocation.clone()
    };
    let lease = Lease {
        started_at: now,
        expires_at: summary.resources.lease_end(now),
    };
    summary.state = State::Active { allocation, lease };
    summary.pause = None;
    summary.reminded_of = None;
    summary.shell_revision += 1;
    let event = Event::Ready {
        disk: summary.resources.disk.clone(),
        nodes: summary.resources.nodes,
        start_took,
        is_job: summary.job.is_some(),
    };
    record.attempt_warnings.extend(notes_of(&checked.warnings));
    record.efa_verdict = checked.verdict.map(|verdict| verdict.note());
    record.connection = Some(connection);
    draft.log(event, None);
}

fn set_problems(draft: &mut Draft, problems: Vec<Warning>) {
    let State::Active { allocation, .. } = &mut draft.record.summary.state else {
        return;
    };
    let known = std::mem::replace(
        &mut allocation.problems,
        problems.iter().map(Warning::note).collect(),
    );
    for past in known
        .iter()
        .filter(|old| problems.iter().all(|new| new.code() != old.code))
    {
        draft.log(Event::Recovered(past.clone()), None);
    }
    for new in problems
        .into_iter()
        .filter(|new| !known.contains(&new.note()))
    {
        draft.log(Event::Warned(new), None);
    }
}

fn reconnect(draft: &mut Draft, endpoints: Vec<Endpoint>) {
    if let Some(connection) = &mut draft.record.connection
        && connection.endpoints != endpoints
    {
        connection.endpoints = endpoints;
        draft.warn(Warning::PortChanged);
    }
}

fn release(draft: &mut Draft) {
    let (releasing, will_retry) = match &mut draft.record.summary.state {
        State::Queued { releasing, .. } => (releasing, true),
        State::Ended { releasing, .. } => (releasing, false),
        State::Refused { .. } | State::Preparing { .. } | State::Active { .. } => return,
    };
    if releasing.take().is_some() {
        draft.log(Event::Released { will_retry }, None);
    }
}

/// A reservation that had ended keeps the status with which it ended.
fn replace_lost_record(draft: &mut Draft) {
    let how = match draft.record.summary.state {
        State::Ended { how, .. } => how,
        State::Refused { .. }
        | State::Queued { .. }
        | State::Preparing { .. }
        | State::Active { .. } => Ending::Failed,
    };
    draft.end(how, Event::Failed(Failure::RecordLost), None);
}
