//! The sentences of refusals.

mod disk;
mod keys;
mod message;
mod request;

use jiff::SignedDuration;

pub(super) use self::keys::unusable_keys;
use super::calendar::booking_error;
use super::lists::listed;
use super::obstacle::obstacle;
use crate::facts::{AccessError, ChangeError, Code, Note, Refusal};
use crate::text::{quoted, span, utc};

pub(super) fn refusal(refusal: &Refusal) -> Note {
    let (code, message) = match refusal {
        Refusal::Rendered(note) => return note.clone(),
        Refusal::Message(error) => message::explain(error),
        Refusal::Keys(error) => keys::explain(error),
        Refusal::Access(error) => access(error),
        Refusal::Request(error) => request::explain(error),
        Refusal::Booking(error) => booking_error(error),
        Refusal::Change(error) => change(error),
        Refusal::Disk(error) => disk::explain(error),
        Refusal::Job(error) => super::job::error(error),
        Refusal::Notify(error) => super::notify::error(error),
    };
    Note::new(code, message)
}

fn access(error: &AccessError) -> (Code, String) {
    match error {
        AccessError::NoSender => (
            Code::Forbidden,
            "The record has no attributes.SenderId, so it has no owner.".to_owned(),
        ),
        AccessError::NotAdmin { caller } => (
            Code::Forbidden,
            format!("Only an admin can do that, and access.admins lacks {caller}."),
        ),
        AccessError::NotOwner { reservation } => (
            Code::Forbidden,
            format!("{reservation} is not yours. Ask its owner or an admin."),
        ),
        AccessError::UnknownUser { name, nearest } => (
            Code::NotFound,
            format!(
                "berth knows nobody named {}.{} For someone who has not used berth yet, give the \
                 owner that their `berth whoami` prints.",
                crate::text::quoted(name),
                crate::text::did_you_mean(nearest.as_deref())
            ),
        ),
        AccessError::UnprovenName { name, owners } => (
            Code::AmbiguousId,
            format!(
                "The name {} was sent by {}, but an IAM user can send any name. Give the \
                 owner that their `berth whoami` prints.",
                crate::text::quoted(name),
                super::lists::listed(owners)
            ),
        ),
        AccessError::AmbiguousUser { name, owners } => (
            Code::AmbiguousId,
            format!(
                "Several owners go by the name {}: {}. Give one of these.",
                crate::text::quoted(name),
                super::lists::listed(owners)
            ),
        ),
        AccessError::PromotionNeedsAdmin => (
            Code::Forbidden,
            "Only an admin can promote a request. Ask one.".to_owned(),
        ),
        AccessError::ShorteningNeedsAdmin => (
            Code::Forbidden,
            "Only an admin can shorten a lease. To end your own, cancel it.".to_owned(),
        ),
        AccessError::ForceNeedsAdmin => (
            Code::Forbidden,
            "Only an admin can force an extension. Leave out force.".to_owned(),
        ),
        AccessError::GeneratedSession { session } => (
            Code::GeneratedSession,
            format!(
                "This installation refuses you reservations and disks. {}",
                generated_session(session)
            ),
        ),
    }
}

pub(super) fn generated_session(session: &str) -> String {
    format!(
        "Your AWS session's name, {}, was generated. Under another name you are another owner, \
         and cannot reach your reservations or disks. Set role_session_name in your AWS profile, \
         or AWS_ROLE_SESSION_NAME for web identity.",
        quoted(session)
    )
}

fn change(error: &ChangeError) -> (Code, String) {
    match error {
        ChangeError::NotFound { target } => (
            Code::NotFound,
            format!(
                "Reservation {} not found. Run `berth list` to see yours.",
                quoted(target)
            ),
        ),
        ChangeError::AmbiguousId { prefix, matches } => (
            Code::AmbiguousId,
            format!(
                "{prefix} could be {}. Give more of the id.",
                listed(matches)
            ),
        ),
        ChangeError::ShadowedId {
            own,
            other,
            other_owner,
        } => (
            Code::AmbiguousId,
            format!(
                "{other} is the whole id of a reservation of {other_owner}, and the start of your \
                 own {own}. Give more of yours; to change theirs, ask them or another admin."
            ),
        ),
        ChangeError::IdempotencyKeyReused => (
            Code::KeyReused,
            "This Idempotency-Key was used for a different request, so nothing was done. Send a \
             new key."
                .to_owned(),
        ),
        ChangeError::AlreadyEnded { status } => (
            Code::AlreadyEnded,
            format!("It has ended ({status}). Make a new reservation."),
        ),
        ChangeError::PoolNeedsRepair => (
            Code::WouldDelay,
            "Not changed: berth's records of this pool need a repair, so it cannot tell whom \
             that would delay. Ask the operator to run `berth doctor`."
                .to_owned(),
        ),
        ChangeError::WouldDelay { asked, possible } => (
            Code::WouldDelay,
            not_extended(*asked, "would delay a request that is waiting", *possible),
        ),
        ChangeError::HostClosing {
            asked,
            possible,
            obstacle: closing,
        } => {
            let refusal = not_extended(
                *asked,
                "would run into a time when its host is closed",
                *possible,
            );
            (
                Code::HostClosing,
                format!("{refusal} {}", obstacle(closing)),
            )
        }
        ChangeError::PastBookedHours {
            asked,
            possible,
            limit,
        } => {
            let cause = format!("would pass the {limit} GPU-hours that one user may book here");
            (Code::OverLimit, not_extended(*asked, &cause, *possible))
        }
        ChangeError::NotShared => (
            Code::NotFound,
            "Nothing was revoked: it is not shared with that user or those keys.".to_owned(),
        ),
        ChangeError::LastKey => (
            Code::InvalidRequest,
            "Nothing was revoked: no key would be left to log in with. Add another first."
                .to_owned(),
        ),
        ChangeError::TooManyGuests { most } => (
            Code::OverLimit,
            format!("A reservation can be shared with {most} users at most. Unshare one first."),
        ),
        ChangeError::NoMemberLost => (
            Code::InvalidRequest,
            "Nothing was replaced: it has lost no node, or each is being replaced already. berth \
 notices a loss within a minute."
                .to_owned(),
        ),
        ChangeError::ReplacementInJob => (
            Code::Unsupported,
            "A job stops when it loses a node. With retries, it starts again on other hosts."
                .to_owned(),
        ),
        ChangeError::NoReplacement {
            hosts,
            instance_type,
            zone,
        } => (
            Code::NotFree,
            format!(
                "Nothing was replaced: it needs {} in {zone} until its lease ends, and too few are \
                 free without moving someone's start. Try again later, or save your work and \
                 reserve again.",
                crate::text::counted(*hosts, &format!("{instance_type} host"))
            ),
        ),
        ChangeError::NotActive => (
            Code::InvalidRequest,
            "Its lease has not begun. Try again once it is active, or cancel it.".to_owned(),
        ),
        ChangeError::KeepLimit { left, limit } => {
            let way_out = if left.as_mins() == 0 {
                "None of that is left, but a command typed in the pod counts as use.".to_owned()
            } else {
                format!(
                    "Ask for {} or less.",
                    span(SignedDuration::from_mins(left.as_mins()))
                )
            };
            (
                Code::OverLimit,
                format!(
                    "Not kept: a reservation can be kept for {} in all. {way_out}",
                    span(*limit)
                ),
            )
        }
        ChangeError::EndsSooner { ends_at } => (
            Code::InvalidRequest,
            format!(
                "Not shortened: it ends at {} anyway. Give less notice, or cancel it.",
                utc(*ends_at)
            ),
        ),
        ChangeError::WasShortened => (
            Code::Forbidden,
            "Not extended: an admin has shortened this lease, so only an admin can extend it."
                .to_owned(),
        ),
        ChangeError::PromotionOfBooking => (
            Code::InvalidRequest,
            "Not promoted: it is a booking, whose time is fixed.".to_owned(),
        ),
        ChangeError::PromotionAfterGrant => (
            Code::InvalidRequest,
            "Not promoted: it has its hosts already.".to_owned(),
        ),
        ChangeError::PastLifetime {
            asked,
            possible,
            lifetime,
        } => {
            let cause = format!("would pass the longest lifetime, {}", span(*lifetime));
            (Code::OverLimit, not_extended(*asked, &cause, *possible))
        }
    }
}

fn not_extended(asked: SignedDuration, cause: &str, possible: SignedDuration) -> String {
    let way_out = if possible.is_zero() {
        "No extension is possible now.".to_owned()
    } else {
        format!("The longest possible extension is {}.", span(possible))
    };
    format!("Not extended: {} more {cause}. {way_out}", span(asked))
}
