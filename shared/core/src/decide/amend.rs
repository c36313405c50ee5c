//! Judging the changes that users ask for: which reservation is meant, and whether the change is
//! allowed.

use jiff::{SignedDuration, Timestamp};

use super::change::Change;
use crate::activity::Keep;
use crate::facts::{AccessError, ChangeError, Refusal};
use crate::identity::Caller;
use crate::planner;
use crate::pool::Pool;
use crate::request::{Amend, Amendment};
use crate::reservation::{Record, Status, Summary};
use crate::settings::Settings;

const USUAL_KEEP: SignedDuration = SignedDuration::from_hours(2);

/// Whether a target that is another user's whole id, and also the start of one of the caller's own,
/// means their own.
///
/// Anyone can choose an id, so another user's id never hides the caller's own. But an admin could
/// change either.
pub fn means_own(own: &Summary, other: &Summary, caller: &Caller) -> Result<bool, Refusal> {
    if caller.is_admin && own.ended_at().is_none() {
        let other_owner = other.owner.clone();
        return Err(ChangeError::ShadowedId {
            own: own.id.clone(),
            other: other.id.clone(),
            other_owner,
        }
        .into());
    }
    Ok(!caller.is_admin)
}

/// Whether the caller may change this reservation.
pub fn authorize(record: &Record, caller: &Caller) -> Result<(), Refusal> {
    if caller.acts_for(&record.summary.owner) {
        return Ok(());
    }
    Err(AccessError::NotOwner {
        reservation: record.summary.id.clone(),
    }
    .into())
}

/// The same for one amendment. A guest may add keys and leave, and nothing else.
pub fn authorize_amendment(
    record: &Record,
    command: &Amend,
    caller: &Caller,
) -> Result<(), Refusal> {
    let is_for_guests = matches!(
        command.amendment,
        Ok(Amendment::AddUser(_) | Amendment::Unshare { .. })
    );
    if is_for_guests && record.summary.guests.contains(&caller.owner) {
        return Ok(());
    }
    authorize(record, caller)
}

/// Moves a queued request to the front. The next plan tells those whom that delays.
pub fn promote(summary: &Summary, caller: &Caller) -> Result<Change, Refusal> {
    if !caller.is_admin {
        return Err(AccessError::PromotionNeedsAdmin.into());
    }
    check_not_ended(summary)?;
    if summary.status() != Status::Queued {
        return Err(ChangeError::PromotionAfterGrant.into());
    }
    if summary.is_waiting_booking() {
        return Err(ChangeError::PromotionOfBooking.into());
    }
    Ok(Change::Promote {
        by: caller.owner.clone(),
    })
}

/// Gives every lost member of a group another seat, if that moves nobody's start.
pub fn replace(
    summary: &Summary,
    caller: &Caller,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<Change, Refusal> {
    end_of_active_lease(summary)?;
    if summary.job.is_some() {
        return Err(ChangeError::ReplacementInJob.into());
    }
    let allocation = summary.allocation().ok_or(ChangeError::NotActive)?;
    let mut ranks = Vec::from_iter(allocation.lost.iter().copied());
    ranks.retain(|rank| !allocation.replacements.contains_key(rank));
    let like = allocation
        .seats
        .first()
        .filter(|_| !ranks.is_empty())
        .ok_or(ChangeError::NoMemberLost)?;
    if pool.is_inconsistent {
        return Err(ChangeError::PoolNeedsRepair.into());
    }
    // The pool was read after the record, and may hold a later summary.
    let mut pool = pool.clone();
    pool.update(summary);
    let seats = planner::replacement_seats(&pool, summary, &ranks, settings, now);
    let (seats, warnings) = seats.ok_or_else(|| ChangeError::NoReplacement {
        hosts: ranks.len(),
        instance_type: like.instance_type.clone(),
        zone: like.zone.clone(),
    })?;
    Ok(Change::Replace {
        by: caller.owner.clone(),
        seats,
        warnings,
    })
}

/// Exempts an active reservation from the idle policy, within the operator's limit. By default it
/// is kept for two hours, or what is left of that limit.
pub fn keep(
    summary: &Summary,
    length: Option<SignedDuration>,
    caller: &Caller,
    settings: &Settings,
    now: Timestamp,
) -> Result<Change, Refusal> {
    let ends_at = end_of_active_lease(summary)?;
    let limit = settings.idle.keep_limit;
    let Keep { until, total } = summary.keep.unwrap_or(Keep {
        until: now,
        total: SignedDuration::ZERO,
    });
    // Time that an earlier keep gave, and that has yet to pass, is not counted twice.
    let used = total - until.duration_since(now).max(SignedDuration::ZERO);
    let left = (limit - used).max(SignedDuration::ZERO);
    let usual = if left.as_mins() > 0 {
        USUAL_KEEP.min(left)
    } else {
        USUAL_KEEP
    };
    // Any keep earns a new warning and its delay, so none counts for less.
    let length = length
        .unwrap_or(usual)
        .max(settings.idle.reclaim_delay.min(left))
        .min(ends_at.duration_since(now))
        .max(SignedDuration::ZERO);
    if length > left {
        return Err(ChangeError::KeepLimit { left, limit }.into());
    }
    Ok(Change::Keep {
        by: caller.owner.clone(),
        until: now + length,
        total: used + length,
    })
}

/// Makes an active lease end after this much notice. For admins.
pub fn shorten(
    summary: &Summary,
    notice: SignedDuration,
    reason: &str,
    caller: &Caller,
    now: Timestamp,
) -> Result<Change, Refusal> {
    if !caller.is_admin {
        return Err(AccessError::ShorteningNeedsAdmin.into());
    }
    let ends_at = end_of_active_lease(summary)?;
    if notice >= ends_at.duration_since(now) {
        return Err(ChangeError::EndsSooner { ends_at }.into());
    }
    Ok(Change::Shorten {
        by: caller.owner.clone(),
        ends_at: now + notice,
        reason: reason.to_owned(),
    })
}

fn end_of_active_lease(summary: &Summary) -> Result<Timestamp, Refusal> {
    check_not_ended(summary)?;
    Ok(summary.expires_at().ok_or(ChangeError::NotActive)?)
}

/// A request for more time.
#[derive(Clone, Copy, Debug)]
pub struct Extension {
    pub by: SignedDuration,
    /// Even if others must wait longer, or the owner has booked too many hours. For admins.
    pub force: bool,
}

/// Lengthens the lease, if that delays nobody, ends before its hosts close and stays inside the
/// longest lifetime. A booking that has yet to start must also stay within its owner's booked
/// hours.
pub fn extend(
    summary: &Summary,
    Extension { by: asked, force }: Extension,
    caller: &Caller,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<Change, Refusal> {
    check_not_ended(summary)?;
    if force && !caller.is_admin {
        return Err(AccessError::ForceNeedsAdmin.into());
    }
    if !summary.shortened_by.is_zero() && !caller.is_admin {
        return Err(ChangeError::WasShortened.into());
    }
    if pool.is_inconsistent && !force {
        return Err(ChangeError::PoolNeedsRepair.into());
    }
    let mut lifetime = settings.limits.longest_lifetime;
    if let Some(allocation) = summary.state.allocation_in_use() {
        lifetime = lifetime.min(allocation.lifetime);
    }
    let within_lifetime = asked
        .min(lifetime - summary.resources.lease)
        .max(SignedDuration::ZERO);
    let allowed = if force {
        within_lifetime
    } else {
        planner::extension_within_booked_hours(pool, summary, within_lifetime, settings)
    };
    let closing = planner::extension_until_downtime(pool, summary, force, settings, now);
    let closing = closing.filter(|(longest, _)| *longest < allowed);
    let allowed = closing.as_ref().map_or(allowed, |(longest, _)| *longest);
    let possible = if force {
        allowed
    } else {
        planner::harmless_extension(pool, summary, allowed, settings, now)
    };
    if possible < allowed {
        return Err(ChangeError::WouldDelay { asked, possible }.into());
    }
    if let Some((_, obstacle)) = closing {
        return Err(ChangeError::HostClosing {
            asked,
            possible,
            obstacle: Box::new(obstacle),
        }
        .into());
    }
    if possible < within_lifetime {
        return Err(ChangeError::PastBookedHours {
            asked,
            possible,
            limit: settings.limits.booked_gpu_hours,
        }
        .into());
    }
    if possible < asked {
        return Err(ChangeError::PastLifetime {
            asked,
            possible,
            lifetime,
        }
        .into());
    }
    Ok(Change::Extend {
        by: caller.owner.clone(),
        duration: asked,
        is_forced: force,
    })
}

/// Refuses a change to a reservation that has ended.
pub fn check_not_ended(summary: &Summary) -> Result<(), Refusal> {
    if summary.ended_at().is_some() {
        return Err(ChangeError::AlreadyEnded {
            status: summary.status(),
        }
        .into());
    }
    Ok(())
}

#[cfg(test)]
mod tests;
