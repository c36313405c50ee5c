//! Recording how people want to be told.

use berth_core::facts::{NotifyError, Refusal};
use berth_core::identity::Caller;
use berth_core::ids::OwnerId;
use berth_core::notification::{Notification, Preferences, PreferencesChange, Webhooks};
use berth_core::settings::Settings;

use super::ReservationService;
use crate::error::EngineError;
use crate::ports::Topic;

impl ReservationService {
    /// The topic, unless the operator has turned it off.
    pub fn topic_in_use(&self, settings: &Settings) -> Option<&dyn Topic> {
        self.topic
            .as_deref()
            .filter(|_| settings.notifications.topic)
    }

    /// Naming an address has SNS ask it for confirmation, unless it has given that before.
    pub async fn change_preferences(
        &self,
        owner: &OwnerId,
        change: &PreferencesChange,
        settings: &Settings,
    ) -> Result<Result<Preferences, Refusal>, EngineError> {
        let named = match Preferences::default().changed(change) {
            Ok(named) => named,
            Err(invalid) => return Ok(Err(invalid.into())),
        };
        if let Some(email) = &named.email {
            let Some(topic) = self.topic_in_use(settings) else {
                return Ok(Err(NotifyError::NoTopic.into()));
            };
            topic.subscribe(email).await.map_err(EngineError::Topic)?;
        }
        self.retry(owner, || async {
            let mut stored = self.store.preferences(owner).await?;
            stored.value = match stored.value.changed(change) {
                Ok(changed) => changed,
                Err(invalid) => return Ok(Err(invalid.into())),
            };
            self.store.swap_preferences(owner, &stored).await?;
            Ok(Ok(stored.value))
        })
        .await
    }

    /// The next tick delivers it like any other.
    pub async fn send_test(&self, caller: &Caller) -> Result<Notification, EngineError> {
        let test = Notification::test(caller, self.now());
        self.retry(&caller.owner, || async {
            Ok(self.store.put_notification(&test).await?)
        })
        .await?;
        Ok(test)
    }

    /// Changes the webhooks, unless `change` refuses. The caller checks that they may.
    pub async fn change_webhooks<T, E>(
        &self,
        change: impl Fn(&mut Webhooks) -> Result<T, E>,
    ) -> Result<Result<T, E>, EngineError> {
        self.retry("webhooks", || async {
            let mut stored = self.store.webhooks().await?;
            let outcome = change(&mut stored.value);
            if outcome.is_ok() {
                self.store.swap_webhooks(&stored).await?;
            }
            Ok(outcome)
        })
        .await
    }
}
