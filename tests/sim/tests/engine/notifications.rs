//! Retries, outages and reminders.

use async_trait::async_trait;
use berth_core::identity::Caller;
use berth_core::notification::{Addressed, Kind, Notification, Webhook, WebhookFormat};
use berth_engine::{SendError, WebhookClient};

use super::*;

/// It answers by the webhook's URL: `up`, `down`, `slow` for one a tick, or `picky` for all but tests.
#[derive(Default)]
struct Receivers {
    taken: Mutex<Vec<(String, Notification)>>,
    requests: Mutex<Vec<String>>,
}

#[async_trait]
impl WebhookClient for Receivers {
    async fn post(&self, Webhook { url, .. }: &Webhook, copy: &Addressed) -> Result<(), SendError> {
        let mut requests = self.requests.lock().unwrap();
        requests.push(url.clone());
        match url.as_str() {
            "down" => return Err(SendError::Unavailable("refused".into())),
            "slow" if requests.iter().filter(|other| *other == url).count() % 2 == 0 => {
                return Err(SendError::Throttled);
            }
            "picky" if copy.notification.kind == Kind::Test => {
                return Err(SendError::Rejected("400".into()));
            }
            _ => self
                .taken
                .lock()
                .unwrap()
                .push((url.clone(), copy.notification.clone())),
        }
        Ok(())
    }
}

impl Receivers {
    fn kinds(&self, url: &str) -> Vec<Kind> {
        self.taken
            .lock()
            .unwrap()
            .iter()
            .filter(|(to, _)| to == url)
            .map(|(_, one)| one.kind)
            .collect()
    }
}

async fn set_webhook(fixture: &Fixture, name: &str, url: &str) {
    let webhook = Webhook {
        url: url.to_owned(),
        format: WebhookFormat::Slack,
        events: None,
    };
    let set = fixture
        .engine
        .service
        .change_webhooks(|all| Ok::<_, ()>(all.insert(name.to_owned(), webhook.clone())));
    set.await.unwrap().unwrap();
}

async fn with_webhooks(urls: &[&str]) -> (Fixture, Arc<Receivers>) {
    let mut fixture = Fixture::new(1, "").await;
    let receivers = Arc::new(Receivers::default());
    fixture.engine.webhook_client = Some(receivers.clone());
    for url in urls {
        set_webhook(&fixture, url, url).await;
    }
    (fixture, receivers)
}

/// The failing destinations that the next report names, with how many each has dropped.
async fn failing(fixture: &Fixture) -> Vec<(String, u32)> {
    fixture.tick().await;
    let named = fixture
        .tick()
        .await
        .into_iter()
        .map(|problem| match problem {
            Problem::FailingDestination { name, dropped, .. } => (name, dropped),
            other => unreachable!("{other:?}"),
        });
    named.collect()
}

#[tokio::test]
async fn a_dead_webhook_costs_one_request_a_tick_is_named_and_is_given_up() {
    let (fixture, receivers) = with_webhooks(&["up", "down"]).await;
    fixture.reserve("one", "a", json!({})).await;
    fixture.pass(61);
    fixture.settle().await;
    assert_eq!(fixture.status("a").await, Status::Expired);
    assert_eq!(receivers.kinds("up"), [Kind::Ready, Kind::Ended]);

    receivers.requests.lock().unwrap().clear();
    assert_eq!(failing(&fixture).await, [("webhook down".to_owned(), 0)]);
    assert_eq!(*receivers.requests.lock().unwrap(), ["down"; 2]);

    // The first is now over six hours old, and the second is not.
    fixture.pass(330);
    assert_eq!(failing(&fixture).await, [("webhook down".to_owned(), 1)]);
    set_webhook(&fixture, "down", "fixed").await;
    assert_eq!(failing(&fixture).await, []);
    assert_eq!(receivers.kinds("fixed"), [Kind::Ended]);
}

#[tokio::test]
async fn a_rejected_notification_holds_up_no_other_and_a_rate_limit_is_no_fault() {
    let (fixture, receivers) = with_webhooks(&["picky", "slow"]).await;
    for user in ["ada", "bob", "cy"] {
        fixture
            .engine
            .service
            .send_test(&Caller::named(user))
            .await
            .unwrap();
    }
    fixture.pass(1);
    fixture.reserve("one", "a", json!({})).await;
    assert_eq!(failing(&fixture).await, [("webhook picky".to_owned(), 0)]);
    assert_eq!(receivers.kinds("picky"), [Kind::Ready]);
    assert_eq!(
        receivers.kinds("slow"),
        [Kind::Test, Kind::Test, Kind::Test, Kind::Ready]
    );

    fixture
        .engine
        .service
        .change_webhooks(|all| all.remove("picky").ok_or(()))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(failing(&fixture).await, []);
}

#[tokio::test]
async fn each_start_and_each_end_gets_one_reminder_unless_it_was_near_from_the_first() {
    let (fixture, receivers) = with_webhooks(&["up"]).await;
    fixture
        .reserve("one", "long", json!({"gpu_count": 8, "duration_hours": 2}))
        .await;
    for minute in 0..260 {
        match minute {
            100 => assert!(
                fixture
                    .send(
                        "one",
                        json!({"type": "extend", "reservation_id": "long", "extension_hours": 1})
                    )
                    .await
            ),
            101 => drop(
                fixture
                    .reserve(
                        "two",
                        "short",
                        json!({"gpu_count": 8, "duration_hours": 0.4}),
                    )
                    .await,
            ),
            _ => {}
        }
        fixture.pass(1);
        if minute % 5 == 0 {
            fixture.settle().await;
        }
    }
    let taken = receivers.taken.lock().unwrap();
    let told: Vec<_> = taken
        .iter()
        .map(|(_, one)| format!("{} {}", one.subject_id().unwrap(), one.kind))
        .collect();
    let expected = [
        "long ready",
        "long ends_soon",
        "long ends_soon",
        "short starts_soon",
        "long ended",
        "short ready",
        "short ended",
    ];
    assert_eq!(
        told.iter().collect::<std::collections::BTreeSet<_>>().len(),
        6,
        "{told:?}"
    );
    assert_eq!(
        (&told[..4], told.len()),
        (&expected.map(String::from)[..4], expected.len())
    );
}

#[tokio::test]
async fn a_rejected_notification_is_sent_again_less_and_less_often() {
    let (fixture, receivers) = with_webhooks(&["picky"]).await;
    fixture
        .engine
        .service
        .send_test(&Caller::named("ada"))
        .await
        .unwrap();
    let mut minutes_with_a_request = Vec::new();
    for minute in 0..20 {
        fixture.tick().await;
        minutes_with_a_request.extend(receivers.requests.lock().unwrap().pop().map(|_| minute));
        fixture.pass(1);
    }
    assert_eq!(minutes_with_a_request, [0, 1, 2, 3, 5, 8, 12, 18]);
}
