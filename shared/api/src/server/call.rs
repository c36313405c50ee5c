//! What a route reads from a request. axum's own refusals are plain text, so each is wrapped here.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, PoolName};
use berth_core::pool::Pool;
use berth_core::reservation::Summary;
use berth_core::settings::Settings;
use berth_engine::{Queries, ReservationService, Sender};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::problem::Failure;
use super::refusal::HttpRefusal;

const LONGEST_USER_ID: usize = 512;

/// Who AWS says is calling.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The same as SQS's `SenderId` for that caller.
    pub id: String,
    pub arn: Option<String>,
}

/// One request's caller, and the installation as it is set up now.
pub(super) struct Call {
    pub service: Arc<ReservationService>,
    pub settings: Arc<Settings>,
    pub pools: BTreeSet<PoolName>,
    pub caller: Caller,
    /// Identifies a repeat, as an SQS message id does for the processor. It is derived from the
    /// caller, the route and the `Idempotency-Key`, or is random without that header.
    pub message_id: MessageId,
    pub identity: Identity,
}

impl FromRequestParts<Arc<ReservationService>> for Call {
    type Rejection = Failure;

    async fn from_request_parts(
        parts: &mut Parts,
        service: &Arc<ReservationService>,
    ) -> Result<Self, Failure> {
        let Some(identity) = parts.extensions.get::<Identity>().cloned() else {
            let detail = "The request has no IAM identity. Sign it with SigV4, and send it to the \
                          function's URL.";
            return Err(Failure::new(
                StatusCode::UNAUTHORIZED,
                "unauthenticated",
                detail,
            ));
        };
        let key = parts
            .headers
            .get("idempotency-key")
            .filter(|key| !key.is_empty())
            .map(|key| {
                let scope = format!(
                    "{} {} ",
                    identity.id,
                    parts.uri.path().rsplit('/').next().unwrap_or_default()
                );
                Uuid::new_v5(
                    &Uuid::NAMESPACE_OID,
                    &[scope.as_bytes(), key.as_bytes()].concat(),
                )
            });
        let named = parts
            .headers
            .get("berth-user-id")
            .map(|name| String::from_utf8_lossy(name.as_bytes()));
        if named
            .as_ref()
            .is_some_and(|name| name.len() > LONGEST_USER_ID)
        {
            return Err(HttpRefusal::UserIdTooLong {
                most_bytes: LONGEST_USER_ID,
            }
            .into());
        }
        let (settings, pools) = service.queries().settings().await?;
        let caller = identity.caller(named.as_deref().filter(|name| !name.is_empty()), &settings);
        let message_id = key.unwrap_or_else(Uuid::new_v4).to_string().into();
        Ok(Self {
            service: Arc::clone(service),
            settings,
            pools,
            caller,
            message_id,
            identity,
        })
    }
}

impl Identity {
    fn caller(&self, named: Option<&str>, settings: &Settings) -> Caller {
        let mut caller = Caller::new(&self.id, named, &settings.access);
        // An IAM user's id says nothing to a person, and unlike the queue this path knows the name.
        if let Some((_, name)) = self
            .arn
            .as_ref()
            .filter(|_| named.is_none())
            .and_then(|arn| arn.rsplit_once('/'))
        {
            name.clone_into(&mut caller.user_id);
        }
        caller
    }
}

impl Call {
    pub fn now(&self) -> Timestamp {
        self.service.now()
    }

    pub fn queries(&self) -> Queries<'_> {
        self.service.queries()
    }

    pub fn sender(&self) -> Sender {
        Sender {
            caller: self.caller.clone(),
            message_id: self.message_id.clone(),
            must_answer: false,
        }
    }

    /// Applies a body's `user_id` to the caller, by the same rules as for a queue message.
    pub fn with_user_id(mut self, user_id: Option<&str>) -> Self {
        if user_id.is_some() {
            self.caller = self.identity.caller(user_id, &self.settings);
        }
        self
    }

    /// The pool of this type, or else all.
    pub fn pool_names(&self, gpu_type: Option<&str>) -> Result<Vec<PoolName>, Failure> {
        match gpu_type {
            Some(gpu_type) => Ok(vec![self.settings.catalogue.resolve(gpu_type)?.pool]),
            None => Ok(self.pools.iter().cloned().collect()),
        }
    }

    /// The live reservations of these pools.
    pub async fn live_reservations(&self, pools: &[PoolName]) -> Result<Vec<Summary>, Failure> {
        let queries = self.queries();
        let pools = try_join_all(pools.iter().map(|pool| queries.live(pool))).await?;
        Ok(pools.iter().flat_map(|live| live.iter()).cloned().collect())
    }

    /// Reads the pool of this type, or else all.
    pub async fn read_pools(
        &self,
        gpu_type: Option<&str>,
    ) -> Result<Vec<(PoolName, Pool)>, Failure> {
        let names = self.pool_names(gpu_type)?;
        let queries = self.queries();
        let read = names
            .iter()
            .map(|name| queries.pool_for(&self.caller.owner, name, &self.settings));
        let pools = try_join_all(read).await?;
        Ok(names.into_iter().zip(pools).collect())
    }
}

fn unreadable(cause: String) -> Failure {
    HttpRefusal::Unreadable { cause }.into()
}

pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| unreadable(rejection.body_text()))
    }
}

/// The one variable part of a path.
pub(super) struct PathParam(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathParam {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| unreadable(rejection.body_text()))
    }
}

pub(super) fn json_body<T: DeserializeOwned>(body: &str) -> Result<T, HttpRefusal> {
    serde_json::from_str(body).map_err(|error| HttpRefusal::BadBody {
        cause: error.to_string(),
    })
}

/// The body as text, with `{}` for none.
pub(super) struct BodyText(pub String);

impl<S: Send + Sync> FromRequest<S> for BodyText {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        match String::from_request(request, state).await {
            Ok(text) => Ok(Self(if text.trim().is_empty() {
                "{}".to_owned()
            } else {
                text
            })),
            Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                Err(HttpRefusal::BodyTooLarge.into())
            }
            Err(rejection) => Err(unreadable(rejection.body_text())),
        }
    }
}
