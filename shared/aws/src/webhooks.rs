//! Posting to webhooks: in Slack's form, or as JSON that is signed as Standard Webhooks describes.

use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use berth_core::notification::{Addressed, Webhook, WebhookFormat};
use berth_engine::{Cause, SendError, WebhookClient};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::http_client::LazyClient;

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// Slack refuses a section of more than 3,000.
const MOST_SLACK_CHARACTERS: usize = 2900;

#[derive(Default)]
pub struct HttpWebhooks(LazyClient);

#[async_trait]
impl WebhookClient for HttpWebhooks {
    async fn post(&self, webhook: &Webhook, copy: &Addressed) -> Result<(), SendError> {
        let status = self.exchange(webhook, copy).await?;
        let error = || format!("it answered {status}").into();
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::TOO_MANY_REQUESTS => Err(SendError::Throttled),
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Err(SendError::Rejected(error())),
            _ => Err(SendError::Unavailable(error())),
        }
    }
}

impl HttpWebhooks {
    async fn exchange(&self, webhook: &Webhook, copy: &Addressed) -> Result<StatusCode, Cause> {
        // Only the operator names a URL, so a receiver cannot send berth on to another.
        let client = self
            .0
            .get(|client| client.timeout(TIME_LIMIT).redirect(Policy::none()))?;
        let request = client
            .post(&webhook.url)
            .header("content-type", "application/json");
        let request = match &webhook.format {
            WebhookFormat::Slack => request.body(slack_message(copy).to_string()),
            WebhookFormat::Json { signing_key } => {
                let id = &copy.notification.id;
                let body = json!(copy.notification).to_string();
                let second = Timestamp::now().as_second();
                request
                    .header("webhook-id", id)
                    .header("webhook-timestamp", second)
                    .header(
                        "webhook-signature",
                        signature(signing_key, &format!("{id}.{second}.{body}"))?,
                    )
                    .body(body)
            }
        };
        Ok(request
            .send()
            .await
            .map_err(reqwest::Error::without_url)?
            .status())
    }
}

fn signature(key: &str, signed: &str) -> Result<String, Cause> {
    let key = BASE64_STANDARD
        .decode(key)
        .map_err(|_| "its stored signing key is damaged")?;
    let code = Hmac::<Sha256>::new_from_slice(&key)?
        .chain_update(signed)
        .finalize();
    Ok(format!("v1,{}", BASE64_STANDARD.encode(code.into_bytes())))
}

/// The channel shows the blocks, in which only the mention is markup. `text` is for push notifications.
fn slack_message(
    Addressed {
        notification,
        recipient,
        ..
    }: &Addressed,
) -> Value {
    let text = slack_escaped(&notification.text());
    let mention = recipient.as_ref().map(|member| format!("<@{member}>"));
    let sentence = json!({"type": "plain_text", "text": text, "emoji": false});
    let parts = mention
        .iter()
        .map(|mention| json!({"type": "mrkdwn", "text": mention}))
        .chain([sentence]);
    json!({
        "text": Vec::from_iter(mention.iter().cloned().chain([text.clone()])).join(" "),
        "blocks": Vec::from_iter(parts.map(|part| json!({"type": "section", "text": part}))),
        "link_names": false,
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

/// Slack reads `<...>` as a mention or a link. Some services that take its form also read a bare
/// `@channel`, which a zero-width space stops.
fn slack_escaped(text: &str) -> String {
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "@\u{200b}");
    escaped.chars().take(MOST_SLACK_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use berth_core::identity::Caller;
    use berth_core::notification::Notification;

    use super::*;

    #[test]
    fn a_users_name_pings_nobody_and_their_own_id_pings_them() {
        let caller = Caller::named("<!channel> <@U0OTHER00> @here & <https://a.example|b>");
        let copy = Addressed {
            retry_at: None,
            notification: Notification::test(&caller, Timestamp::UNIX_EPOCH),
            recipient: Some("U012AB3CD".to_owned()),
            queued_at: Timestamp::UNIX_EPOCH,
        };
        let message = slack_message(&copy).to_string();
        assert_eq!(message.matches("<@U012AB3CD>").count(), 2);
        let rest = message.replace("<@U012AB3CD>", "");
        assert!(
            !rest.contains(['<', '>']) && !rest.contains("@here"),
            "{rest}"
        );
        assert!(rest.contains("&lt;!channel&gt;"), "{rest}");
    }
}
