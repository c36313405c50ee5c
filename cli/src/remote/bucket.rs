//! Moving bytes to and from the jobs' bucket, with grants from the API.

use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_api::job::{File, FolderGrant};
use berth_core::job::objects;
use berth_core::text::shortened;
use berth_engine::with_causes;
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};
use roxmltree::Document;

use super::account::text_of;
use super::api::retrying;
use super::{Api, ApiError};

/// The largest part, at 300 kbit/s. TCP's keepalive finds a dead connection far sooner.
const TIME_LIMIT: Duration = Duration::from_mins(30);

impl Api<'_> {
    /// Each part gets its own grant, since a slow upload can outlast one.
    pub async fn upload_part(&self, folder_id: &str, number: u32, content: Vec<u8>) -> Result<()> {
        let attempt = async || {
            let path = ["folders", folder_id, "grant"];
            let grant: FolderGrant = self.post(&path, &[], serde_json::json!({})).await?;
            let fields = grant.fields.into_iter();
            let form = fields
                .fold(Form::new(), |form, (name, value)| form.text(name, value))
                .text("key", grant.prefix + &objects::folder_part(number))
                .part("file", Part::bytes(content.clone()).file_name("file"));
            send(self.account.http.post(grant.url).multipart(form)).await
        };
        retrying(attempt).await.map(drop)
    }

    pub async fn download(&self, file: &File) -> Result<Vec<u8>> {
        retrying(async || send(self.account.http.get(&file.url)).await).await
    }
}

/// No error holds the URL, which may be a grant.
async fn send(request: RequestBuilder) -> Result<Vec<u8>> {
    let lost = |error: reqwest::Error| {
        ApiError::Transient(format!("S3: {}", with_causes(&error.without_url())))
    };
    let reply = request.timeout(TIME_LIMIT).send().await.map_err(lost)?;
    let status = reply.status();
    let body = reply.bytes().await.map_err(lost)?;
    if status.is_success() {
        return Ok(body.into());
    }
    let body = String::from_utf8_lossy(&body);
    let message = Document::parse(&body)
        .ok()
        .and_then(|document| text_of(document.root(), "Message"));
    let cause = format!(
        "S3 answered {status}. {}",
        shortened(&message.unwrap_or_default(), 200)
    );
    Err(if status.is_server_error() {
        ApiError::Transient(cause).into()
    } else {
        anyhow!(cause)
    })
}
