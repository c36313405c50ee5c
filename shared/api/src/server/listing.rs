//! Lists of reservations: the live ones from their pools, and then the ended ones from the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use axum::Json;
use berth_core::fleet::catalogue::Kind;
use berth_core::ids::{OwnerId, ReservationId};
use berth_core::names::is_label_value;
use berth_core::pool::Waiting;
use berth_core::reservation::{self, Summary};
use berth_core::usage::LedgerPlace;
use berth_engine::LedgerQuery;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{Call, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use super::size::{self, Budget, LARGEST_REPLY};
use crate::reservation::{Reservation, Reservations, Status};

const LARGEST_PAGE: u16 = 500;
/// A filter that matches little must not read the whole ledger in one request.
const MOST_LEDGER_READS: usize = 10;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// List every user's reservations. False by default.
    #[serde(default)]
    everyone: bool,
    /// Also list the reservations that are shared with the caller and have not ended. False by
    /// default.
    #[serde(default)]
    shared: bool,
    /// List only the reservations with one of these statuses, separated by commas.
    #[param(example = "queued,preparing,active")]
    status: Option<String>,
    /// List only the reservations of this type. A model includes its MIG and instance types.
    gpu_type: Option<String>,
    /// List only the reservations with this `user_id`.
    user_id: Option<String>,
    /// List only the reservations of this owner id. For another user, give `everyone` too.
    owner: Option<String>,
    /// List only the reservations with this name.
    name: Option<String>,
    /// The most reservations on one page. The default is 100.
    #[param(minimum = 1, maximum = 500)]
    limit: Option<u16>,
    /// The `next_cursor` of the previous page. Leave it out for the first page.
    cursor: Option<String>,
}

/// Where the last page stopped: at a time of arrival among the live ones, or at an end time in the
/// ledger.
enum Cursor {
    Live(Timestamp, ReservationId),
    Ended(Timestamp, ReservationId),
}

struct Filter<'a> {
    owner: Option<&'a OwnerId>,
    statuses: Option<Vec<Status>>,
    kind: Option<Kind>,
    options: &'a Options,
}

/// List reservations: first those that have not ended, newest first, and then the ended ones, last
/// ended first.
///
/// A reservation that ends while the pages are read may appear twice. None is missed.
#[utoipa::path(
    get,
    path = "/v1/reservations",
    params(Options),
    responses((status = 200, description = "One page of reservations.", body = Reservations)),
)]
pub(super) async fn list(call: Call, Query(options): Query<Options>) -> Reply<Reservations> {
    let limit = options.limit.unwrap_or(100);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(HttpRefusal::BadLimit { most: LARGEST_PAGE }.into());
    }
    let filter = Filter::new(&options, &call)?;
    let (mut page, after) = match options.cursor.as_deref().map(Cursor::parse).transpose()? {
        None => (live(&filter, None, &call).await?, None),
        Some(Cursor::Live(at, id)) => (live(&filter, Some((at, id.as_str())), &call).await?, None),
        Some(Cursor::Ended(at, id)) => (Vec::new(), Some((at, id))),
    };
    let mut next = if page.len() >= limit.into() {
        page.truncate(limit.into());
        page.last().map(Cursor::after)
    } else {
        add_ended(&mut page, limit.into(), after, &filter, &call).await?
    };
    let waits = waits(&page, &call).await?;
    let summary =
        |summary: &Summary| Reservation::summary(summary, waits.get(&summary.id), &call.caller);
    let mut budget = Budget::new(LARGEST_REPLY);
    let reservations: Vec<_> = page
        .iter()
        .map(summary)
        .take_while(|one| budget.take(size::of(one)))
        .collect();
    if reservations.len() < page.len() {
        next = page[..reservations.len()].last().map(Cursor::after);
    }
    Ok(Json(Reservations {
        reservations,
        next_cursor: next.map(Cursor::encode),
    }))
}

async fn live(
    filter: &Filter<'_>,
    after: Option<(Timestamp, &str)>,
    call: &Call,
) -> Result<Vec<Summary>, Failure> {
    let pools = call.pool_names(filter.options.gpu_type.as_deref())?;
    let mut all = call.live_reservations(&pools).await?;
    all.retain(|summary| {
        filter.keeps(summary)
            && after.is_none_or(|last| (summary.created_at, summary.id.as_str()) < last)
    });
    all.sort_by_cached_key(|summary| Reverse((summary.created_at, summary.id.clone())));
    Ok(all)
}

async fn add_ended(
    page: &mut Vec<Summary>,
    limit: usize,
    after: Option<LedgerPlace>,
    filter: &Filter<'_>,
    call: &Call,
) -> Result<Option<Cursor>, Failure> {
    if filter
        .statuses
        .as_ref()
        .is_some_and(|wanted| !wanted.iter().any(|status| status.is_ended()))
    {
        return Ok(None);
    }
    let mut ledger = LedgerQuery {
        owner: filter.owner,
        newest_first: true,
        after,
        page_size: Some(LARGEST_PAGE),
    };
    for _ in 0..MOST_LEDGER_READS {
        let entries = call.queries().next_ended(&mut ledger).await?;
        if entries.is_empty() {
            return Ok(None);
        }
        for summary in entries.into_iter().filter(|summary| filter.keeps(summary)) {
            let cursor = Cursor::after(&summary);
            page.retain(|earlier| earlier.id != summary.id);
            page.push(summary);
            if page.len() == limit {
                return Ok(Some(cursor));
            }
        }
    }
    Ok(ledger.after.map(|(at, id)| Cursor::Ended(at, id)))
}

async fn waits(page: &[Summary], call: &Call) -> Result<HashMap<ReservationId, Waiting>, Failure> {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for summary in page
        .iter()
        .filter(|summary| summary.status() == reservation::Status::Queued)
    {
        by_pool
            .entry(&summary.resources.kind.pool)
            .or_default()
            .push(&summary.id);
    }
    let queries = call.queries();
    let reads = Vec::from_iter(
        by_pool
            .iter()
            .map(|(pool, ids)| queries.waits(pool, ids, &call.settings)),
    );
    let mut waits: HashMap<_, _> = try_join_all(reads).await?.into_iter().flatten().collect();
    // The calendar may still list a request that has left the queue.
    for summary in page
        .iter()
        .filter(|summary| summary.status() != reservation::Status::Queued)
    {
        waits.remove(&summary.id);
    }
    Ok(waits)
}

impl<'a> Filter<'a> {
    fn new(options: &'a Options, call: &'a Call) -> Result<Self, Failure> {
        let status = |word: &str| {
            word.trim()
                .to_lowercase()
                .parse()
                .map_err(|_| HttpRefusal::BadStatus {
                    status: word.into(),
                })
        };
        Ok(Self {
            owner: (!options.everyone).then_some(&call.caller.owner),
            statuses: options
                .status
                .as_ref()
                .map(|words| words.split(',').map(status).collect())
                .transpose()?,
            kind: options
                .gpu_type
                .as_ref()
                .map(|name| call.settings.catalogue.resolve(name))
                .transpose()?,
            options,
        })
    }

    fn keeps(&self, summary: &Summary) -> bool {
        let Options { user_id, name, .. } = self.options;
        // A model stands for its whole pool.
        let type_names = [
            summary.resources.kind.name.as_str(),
            summary.resources.kind.pool.as_str(),
        ];
        let is_guest = |owner| self.options.shared && summary.guests.contains(owner);
        self.owner
            .is_none_or(|owner| *owner == summary.owner || is_guest(owner))
            && self
                .options
                .owner
                .as_ref()
                .is_none_or(|owner| summary.owner == *owner)
            && self
                .statuses
                .as_ref()
                .is_none_or(|wanted| wanted.contains(&summary.status().into()))
            && self
                .kind
                .as_ref()
                .is_none_or(|kind| type_names.contains(&kind.name.as_str()))
            && user_id
                .as_ref()
                .is_none_or(|user_id| *user_id == summary.user_id)
            && (name.is_none() || *name == summary.name)
    }
}

impl Cursor {
    fn after(summary: &Summary) -> Self {
        let id = summary.id.clone();
        match summary.ended_at() {
            Some(ended_at) if !summary.is_live() => Self::Ended(ended_at, id),
            _ => Self::Live(summary.created_at, id),
        }
    }

    fn encode(self) -> String {
        match self {
            Self::Live(at, id) => format!("live_{}_{id}", at.as_nanosecond()),
            Self::Ended(at, id) => format!("ended_{}_{id}", at.as_nanosecond()),
        }
    }

    fn parse(text: &str) -> Result<Self, HttpRefusal> {
        let read = || {
            let [part, at, id] = text.splitn(3, '_').collect::<Vec<_>>()[..] else {
                return None;
            };
            let at = Timestamp::from_nanosecond(at.parse::<i64>().ok()?.into())
                .ok()
                .filter(|_| is_label_value(id))?;
            match part {
                "live" => Some(Self::Live(at, id.into())),
                "ended" => Some(Self::Ended(at, id.into())),
                _ => None,
            }
        };
        read().ok_or(HttpRefusal::BadCursor)
    }
}
