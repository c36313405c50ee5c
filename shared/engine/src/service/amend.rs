//! Recording a change that a user or an admin asks of one reservation.

use berth_core::decide::amend::{self, Extension};
use berth_core::decide::{Change, decide, sharing};
use berth_core::facts::Refusal;
use berth_core::identity::Caller;
use berth_core::ids::ReservationId;
use berth_core::pool::Commitment;
use berth_core::request::{Amend, Amendment};
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use berth_store::{Basis, PoolSnapshot, Receipt};
use jiff::{SignedDuration, Timestamp};

use super::{ReservationService, Sender, TRIES};
use crate::error::EngineError;
use crate::ports::WakeUp;
use crate::queries::Resolved;

/// How long a user's change goes on competing for a record. The API's function has 30 seconds.
const PATIENCE: SignedDuration = SignedDuration::from_secs(20);

/// What became of an amendment.
#[derive(Clone, Debug)]
pub enum Amended {
    /// Now, or by an earlier copy of the message.
    Done(Box<Record>),
    /// The refusal is in the reservation's history too, if the sender may write there.
    Refused {
        refusal: Refusal,
        reservation: Option<ReservationId>,
    },
    /// There is no such reservation, or none yet. A cancel is remembered in case it comes.
    NotFound,
}

impl ReservationService {
    /// Applies an amendment, once for each message id.
    pub async fn amend(
        &self,
        command: &Amend,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Amended, EngineError> {
        let amended = self.record_amendment(command, sender, settings).await?;
        if let Amended::Done(record) = &amended {
            self.wake(WakeUp::for_reservation(&record.summary)).await;
        }
        Ok(amended)
    }

    /// The same without a wake-up.
    pub(crate) async fn record_amendment(
        &self,
        command: &Amend,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Amended, EngineError> {
        let deadline = self.now() + PATIENCE;
        // Each conflict on one record is another change's success, so conflicts are retried for
        // longer.
        let should_retry = |error: &EngineError, tries| {
            self.now() < deadline
                && (error.is_conflict() || error.is_worth_retrying() && tries < TRIES)
        };
        let backoff = self.backoff(&sender.message_id);
        let result = backoff
            .retry(
                || self.try_amendment(command, sender, settings),
                should_retry,
            )
            .await;
        result.map_err(EngineError::after_retries)
    }

    async fn try_amendment(
        &self,
        command: &Amend,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Amended, EngineError> {
        let caller = &sender.caller;
        let before = match self.queries().resolve(&command.target, caller).await? {
            Resolved::Found(before) => before,
            Resolved::Ambiguous(refusal) => {
                return Ok(Amended::Refused {
                    refusal,
                    reservation: None,
                });
            }
            Resolved::NotFound => {
                if command.is_cancel() {
                    let until = self.now() + settings.limits.keep_records;
                    self.store
                        .put_tombstone(&caller.owner, command.target.as_id(), until)
                        .await?;
                }
                return Ok(Amended::NotFound);
            }
        };
        if let Err(refusal) = amend::authorize_amendment(&before.value, command, caller) {
            return Ok(answer(before.value, Some(refusal)));
        }
        let id = &before.value.summary.id;
        let fingerprint = command.fingerprint();
        if let Some(receipt) = self.store.receipt(id, &sender.message_id).await? {
            // The first copy may have been committed since the record was read.
            let latest = self.store.record(id).await?.unwrap_or(*before);
            return Ok(answer(latest.value, receipt.answer(fingerprint.as_deref())));
        }

        let Verdict {
            change,
            snapshot,
            at,
        } = self.judge(&before.value, command, sender, settings).await?;
        let refusal = change.clone().err();
        let change = change.unwrap_or_else(|refusal| Change::Refuse {
            by: caller.owner.clone(),
            refusal,
        });
        // A refusal gets a receipt too, or a late copy of the message might be granted.
        let receipt = Receipt {
            refusal: refusal.as_ref().map(Refusal::note),
            fingerprint,
        };
        let is_forced = matches!(
            change,
            Change::Extend {
                is_forced: true,
                ..
            }
        );
        let decision = decide(&before.value, change, settings, at);
        let pool = match snapshot {
            // Those whom it delays are told by the next plan, once it is certain.
            Some(snapshot) if is_forced => Some(snapshot.unchanged()),
            Some(snapshot) => Some(self.plan_with(&decision, snapshot, settings).await?),
            None => None,
        };
        let basis = Basis::Message {
            record: &before,
            message_id: &sender.message_id,
            receipt,
            pool,
        };
        let after = self.commit(decision, basis, settings).await?;
        Ok(answer(after, refusal))
    }

    /// Reads what the amendment is judged on, and judges it.
    async fn judge(
        &self,
        record: &Record,
        command: &Amend,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Verdict, EngineError> {
        let caller = &sender.caller;
        let change = match &command.amendment {
            Err(invalid) => Err(invalid.clone()),
            Ok(Amendment::Cancel { reason }) => Ok(Change::Cancel {
                by: caller.owner.clone(),
                reason: reason.clone(),
            }),
            Ok(Amendment::Promote) => amend::promote(&record.summary, caller),
            Ok(Amendment::Keep { length }) => {
                amend::keep(&record.summary, *length, caller, settings, self.now())
            }
            Ok(Amendment::Shorten { notice, reason }) => {
                amend::shorten(&record.summary, *notice, reason, caller, self.now())
            }
            Ok(Amendment::AddUser(logins)) => {
                let github = self
                    .ask_github(logins, sender.must_answer, settings)
                    .await?;
                sharing::add_keys(record, logins, &github, caller)
            }
            Ok(Amendment::RemoveKeys(logins)) => {
                let github = self
                    .ask_github(logins, sender.must_answer, settings)
                    .await?;
                sharing::remove_keys(record, logins, &github, caller)
            }
            Ok(Amendment::Share { user }) => self
                .queries()
                .find_owner(user)
                .await?
                .and_then(|guest| sharing::share(record, guest, caller)),
            Ok(Amendment::Unshare { user }) => sharing::unshare(record, user, caller),
            // It may have no pool to read.
            Ok(Amendment::Extend { .. } | Amendment::Replace)
                if let Err(ended) = amend::check_not_ended(&record.summary) =>
            {
                Err(ended)
            }
            Ok(Amendment::Replace) => {
                return self
                    .judge_replacement(&record.summary, caller, settings)
                    .await;
            }
            Ok(Amendment::Extend { by, force }) => {
                let extension = Extension {
                    by: *by,
                    force: *force,
                };
                return self
                    .judge_extension(&record.summary, extension, caller, settings)
                    .await;
            }
        };
        Ok(Verdict {
            change,
            snapshot: None,
            at: self.now(),
        })
    }

    async fn judge_replacement(
        &self,
        summary: &Summary,
        caller: &Caller,
        settings: &Settings,
    ) -> Result<Verdict, EngineError> {
        let snapshot = self
            .store
            .pool(&summary.resources.kind.pool, settings)
            .await?;
        let at = self.now();
        let change = amend::replace(summary, caller, &snapshot.pool, settings, at);
        let snapshot = change.is_ok().then_some(snapshot);
        Ok(Verdict {
            change,
            snapshot,
            at,
        })
    }

    async fn judge_extension(
        &self,
        summary: &Summary,
        extension: Extension,
        caller: &Caller,
        settings: &Settings,
    ) -> Result<Verdict, EngineError> {
        let mut snapshot = self
            .store
            .pool(&summary.resources.kind.pool, settings)
            .await?;
        // Its owner may have booked the quota or the disk in another pool.
        if Commitment::of(summary, &settings.limits).is_some() {
            self.store
                .read_usage(&mut snapshot, vec![summary.owner.clone()])
                .await?;
        }
        let at = self.now();
        let change = amend::extend(summary, extension, caller, &snapshot.pool, settings, at);
        let snapshot = (change.is_ok() && snapshot.can_grant()).then_some(snapshot);
        Ok(Verdict {
            change,
            snapshot,
            at,
        })
    }
}

struct Verdict {
    change: Result<Change, Refusal>,
    /// The pool that an extension or a replacement was planned from.
    snapshot: Option<PoolSnapshot>,
    at: Timestamp,
}

fn answer(record: Record, refusal: Option<Refusal>) -> Amended {
    match refusal {
        Some(refusal) => Amended::Refused {
            refusal,
            reservation: Some(record.summary.id),
        },
        None => Amended::Done(Box::new(record)),
    }
}
