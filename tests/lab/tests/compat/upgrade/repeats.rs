//! Messages and API calls that the release handled, and that arrive again after the upgrade.

use anyhow::Result;
use berth_lab::Delivery;
use http::StatusCode;
use serde_json::{Value, json};

use super::installation::{Installation, id};

pub struct Repeats {
    /// Each is known by its message id.
    messages: Vec<Delivery>,
    /// Has the reservation id `named`, so a repeat is known by the request's fingerprint.
    named: Value,
    api_request: Value,
    api_id: String,
}

impl Repeats {
    /// Sends each for the first time.
    pub async fn send(installation: &Installation) -> Result<Self> {
        let key = &installation.lab.key.public;
        let unnamed = json!({"gpu_type": "a10g", "name": "unnamed", "ssh_public_keys": [key]});
        let named = json!({
            "reservation_id": "named", "gpu_type": "a10g", "gpu_count": 1, "duration_hours": 2, "efa": "off",
            "env": {"A": "b"}, "node_labels": {"kubernetes.io/os": "linux"}, "ssh_public_keys": [key],
        });
        let withdrawn =
            json!({"reservation_id": "withdrawn", "gpu_type": "a10g", "ssh_public_keys": [key]});
        let cancel = json!({"type": "cancellation", "reservation_id": "withdrawn"});
        let extend = json!({"type": "extend", "reservation_id": "named", "extension_hours": 1});

        let mut messages = Vec::from(
            [&unnamed, &named, &withdrawn, &cancel].map(|body| from_ada(installation, body)),
        );
        deliver(installation, &messages).await?;
        installation.wait_for("named", "active").await?;
        messages.push(from_ada(installation, &extend));
        deliver(installation, &messages[messages.len() - 1..]).await?;

        let api_request =
            json!({"gpu_type": "a10g", "duration_hours": 2, "ssh_public_keys": [key]});
        let (status, created) =
            post(installation, "reservations", "create-key", &api_request).await?;
        assert_eq!(status, StatusCode::CREATED, "{created}");
        let repeats = Self {
            messages,
            named,
            api_request,
            api_id: id(&created).to_owned(),
        };
        installation.wait_for(&repeats.api_id, "active").await?;
        assert_eq!(
            repeats.extend_by_api(installation, "extend-key").await?,
            3.0
        );
        installation
            .wait_for(
                id(&installation.old.ada.json("berth show unnamed").await?),
                "active",
            )
            .await?;
        Ok(repeats)
    }

    pub async fn change_nothing(&self, installation: &Installation) -> Result<()> {
        let ada = &installation.new.ada;
        let ids = installation.reservation_ids().await?;

        deliver(installation, &self.messages).await?;
        // Sent again by its owner, so that it has a new message id.
        deliver(installation, &[from_ada(installation, &self.named)]).await?;
        let (status, repeated) = post(
            installation,
            "reservations",
            "create-key",
            &self.api_request,
        )
        .await?;

        assert_eq!(
            (status, &repeated["reservation_id"]),
            (StatusCode::OK, &json!(self.api_id)),
            "{repeated}"
        );
        assert_eq!(self.extend_by_api(installation, "extend-key").await?, 3.0);
        assert_eq!(ada.json("berth show named").await?["duration_hours"], 3.0);
        assert_eq!(
            ada.json("berth show withdrawn").await?["status"],
            "cancelled"
        );
        assert_eq!(installation.reservation_ids().await?, ids);

        // What is not a repeat is still told from one.
        assert_eq!(self.extend_by_api(installation, "another-key").await?, 4.0);
        let mut different = self.named.clone();
        different["gpu_count"] = 2.into();
        let (status, refusal) =
            post(installation, "reservations", "different-key", &different).await?;
        assert_eq!(
            (status, &refusal["code"]),
            (StatusCode::CONFLICT, &json!("id_taken")),
            "{refusal}"
        );

        ada.run(&format!(
            "berth cancel unnamed && berth cancel named && berth cancel {}",
            self.api_id
        ))
        .await
        .map(drop)
    }

    /// Adds an hour, and returns the lease's length in hours.
    async fn extend_by_api(&self, installation: &Installation, key: &str) -> Result<Value> {
        let path = format!("reservations/{}/extend", self.api_id);
        let (status, reply) =
            post(installation, &path, key, &json!({"extension_hours": 1})).await?;
        assert_eq!(status, StatusCode::OK, "{reply}");
        Ok(reply["duration_hours"].clone())
    }
}

fn from_ada(installation: &Installation, body: &Value) -> Delivery {
    Delivery {
        sender: installation.old.ada.id.clone(),
        ..Delivery::new(body)
    }
}

async fn deliver(installation: &Installation, messages: &[Delivery]) -> Result<()> {
    assert_eq!(
        installation.lab.stack.deliver(messages).await?,
        [""; 0],
        "the processor failed these messages"
    );
    Ok(())
}

async fn post(
    installation: &Installation,
    path: &str,
    idempotency_key: &str,
    body: &Value,
) -> Result<(StatusCode, Value)> {
    let request = http::Request::post(format!(
        "{}v1/{path}",
        installation.lab.stack.outputs.api_url
    ))
    .header("content-type", "application/json")
    .header("idempotency-key", idempotency_key);
    installation
        .old
        .ada
        .session
        .call(request.body(serde_json::to_vec(body)?)?)
        .await
}
