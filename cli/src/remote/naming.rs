//! Finds the reservation that the user means: by name, by id prefix, or as the user's only
//! reservation.

use anyhow::Result;
use berth_api::User;
use berth_api::reservation::{Reservation, Reservations};
use berth_core::names::is_label_value;
use berth_core::text::{at_most, printable, quoted};

use super::{Api, ApiError};
use crate::screen::words;

/// How many recent reservations are searched for the name of an ended reservation.
pub(super) const RECENT: usize = 200;
const OTHERS_RECENT: usize = 2000;
const MOST_CHOICES: usize = 5;
pub const OPEN_STATUSES: &str = "queued,preparing,active";
pub const ENDED_STATUSES: &str = "expired,cancelled,failed";
/// Marks a whole id, for an id that is also a prefix of another id. No id has a colon.
const WHOLE_ID: &str = "id:";

#[derive(clap::Args)]
pub struct Which {
    /// The reservation's name, id or id prefix; not needed if you have only one
    #[arg(value_name = "ID")]
    pub reservation: Option<String>,
}

pub enum OwnerLookup {
    Found(String),
    /// The API's reason: no owner has that name, or several have.
    Refused(String),
}

impl Api<'_> {
    /// The reservations that have not ended.
    pub async fn open(&self, everyone: bool) -> Result<Vec<Reservation>> {
        let filter = [
            ("status", Some(OPEN_STATUSES.into())),
            ("everyone", Some(everyone.to_string())),
        ];
        Ok(self.list(&filter, usize::MAX).await?.reservations)
    }

    /// The user's own that have not ended, and those that are shared with them.
    pub async fn open_and_shared(&self) -> Result<Vec<Reservation>> {
        let filter = [("status", Some(OPEN_STATUSES.into()))];
        Ok(self
            .list_with_shared(&filter, usize::MAX)
            .await?
            .reservations)
    }

    /// An API from before guests refuses the parameter.
    pub async fn list_with_shared(
        &self,
        filter: &[(&str, Option<String>)],
        most: usize,
    ) -> Result<Reservations> {
        match self
            .list(&[filter, &[("shared", Some("true".into()))]].concat(), most)
            .await
        {
            Err(error) if ApiError::is_refusal(&error) => self.list(filter, most).await,
            listed => listed,
        }
    }

    /// The owner that a name stands for.
    pub async fn owner_named(&self, name: &str) -> Result<String> {
        Ok(self.get::<User>(&["users", name], &[]).await?.owner)
    }

    /// The fallback of `--user`, for a name that no listed record has as its `user_id`.
    pub async fn look_up_owner(&self, name: &str) -> Result<OwnerLookup> {
        match self.owner_named(name).await {
            Err(error) if ApiError::is_refusal(&error) => {
                Ok(OwnerLookup::Refused(error.to_string()))
            }
            owner => owner.map(OwnerLookup::Found),
        }
    }

    /// Looks among the user's own, and then at others' ids. A share needs no consent, so one is never
    /// the default and never goes by its name: files meant for the user's own could land there.
    pub(super) async fn find_reservation(
        &self,
        Which { reservation }: &Which,
    ) -> Result<Reservation> {
        let (open, shared): (Vec<_>, Vec<_>) = self
            .open_and_shared()
            .await?
            .into_iter()
            .partition(|one| !one.is_shared_with_you);
        let Some(word) = reservation.as_deref().map(str::trim) else {
            return self.by_whole_id(the_only_one(&open)?).await;
        };
        if let Some(id) = the_one(&own_matches(&open, word), word)? {
            return self.by_whole_id(id).await;
        }

        let recent = self.list(&[], RECENT).await?.reservations;
        if let Some(last) = recent.iter().find(|one| is_named(one, word)) {
            return self.by_whole_id(&last.reservation_id).await;
        }
        if let Some(id) = word.strip_prefix(WHOLE_ID).filter(|id| is_label_value(id)) {
            return self.by_whole_id(id).await;
        }
        // A prefix of a few characters can match an old UUID by chance, so require at least a short
        // id.
        if word.len() >= words::SHORT_ID_LENGTH {
            let ended: Vec<_> = recent
                .iter()
                .filter(|one| uuid_begins_with(&one.reservation_id, word))
                .collect();
            if let Some(id) = the_one(&ended, word)? {
                return self.by_whole_id(id).await;
            }
        }
        if let Some(one) = shared
            .iter()
            .find(|one| is_named(one, word) && one.reservation_id != word)
        {
            return Err(refusal(&format!(
                "{} belongs to {}, so give its id: {}.",
                quoted(word),
                printable(&one.owner),
                words::short_id(&one.reservation_id)
            )));
        }
        // Anyone can choose an id that is the start of another user's, so among others' a whole id
        // does not win.
        let mut others = self.open(true).await?;
        if word.len() >= words::SHORT_ID_LENGTH
            && !others
                .iter()
                .any(|one| one.reservation_id.starts_with(word))
        {
            let ended = [
                ("everyone", Some("true".into())),
                ("status", Some(ENDED_STATUSES.into())),
            ];
            others = self.list(&ended, OTHERS_RECENT).await?.reservations;
        }
        let matches = others.iter().filter(|one| {
            one.reservation_id == word || uuid_begins_with(&one.reservation_id, word)
        });
        match the_one(&matches.collect::<Vec<_>>(), word)? {
            Some(id) => self.by_whole_id(id).await,
            None if is_label_value(word) => self.reservation(word).await,
            None => Err(refusal(&format!(
                "Reservation {} not found. Run `berth list --all` or `berth jobs` to see yours.",
                quoted(word)
            ))),
        }
    }

    /// The API also accepts an id prefix, so check that the reply has this exact id.
    async fn by_whole_id(&self, id: &str) -> Result<Reservation> {
        let found = self.reservation(id).await?;
        if found.reservation_id != id {
            let other = &found.reservation_id;
            return Err(refusal(&format!(
                "The API reads {id} as a prefix of your reservation {other}. If you mean that \
                 reservation, give its full id."
            )));
        }
        Ok(found)
    }
}

fn is_named(reservation: &Reservation, word: &str) -> bool {
    reservation.reservation_id == word || reservation.name.as_deref() == Some(word)
}

/// Only UUIDs are shortened, so `job-1` never means `job-10`.
pub(super) fn uuid_begins_with(id: &str, word: &str) -> bool {
    !word.is_empty() && id.starts_with(word) && uuid::Uuid::try_parse(id).is_ok()
}

/// Among the user's own, a whole id or a name wins over the start of an id.
pub(super) fn own_matches<'a>(own: &'a [Reservation], word: &str) -> Vec<&'a Reservation> {
    let named: Vec<_> = own.iter().filter(|one| is_named(one, word)).collect();
    if named.is_empty() {
        own.iter()
            .filter(|one| uuid_begins_with(&one.reservation_id, word))
            .collect()
    } else {
        named
    }
}

fn the_only_one(own: &[Reservation]) -> Result<&str> {
    match own {
        [] => Err(refusal(
            "You have no reservation. Make one with `berth reserve`; `berth list --all` shows \
             ended ones.",
        )),
        [one] => Ok(&one.reservation_id),
        _ => Err(refusal(&format!(
            "You have several reservations: {}. Name one.",
            first_choices(own.iter().map(words::title))
        ))),
    }
}

fn the_one<'a>(matches: &[&'a Reservation], word: &str) -> Result<Option<&'a str>> {
    if matches.len() > 1 {
        let choice = |one: &&Reservation| {
            let mark = if one.reservation_id == word {
                WHOLE_ID
            } else {
                ""
            };
            format!(
                "{mark}{} (owner {})",
                one.reservation_id,
                printable(&one.owner)
            )
        };
        let choices = first_choices(matches.iter().map(choice));
        return Err(refusal(&format!(
            "{} is ambiguous: it could be {choices}. Name one.",
            quoted(word)
        )));
    }
    Ok(matches.first().map(|one| one.reservation_id.as_str()))
}

pub(super) fn first_choices(choices: impl Iterator<Item = String>) -> String {
    at_most(MOST_CHOICES, choices, ", ")
}

pub(super) fn refusal(words: &str) -> anyhow::Error {
    ApiError::Refused(words.to_owned()).into()
}
