//! A job's logs and results, for the page. The page names files, and only the API names URLs.

use anyhow::{Result, ensure};
use berth_api::job::File;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::wire::Response;
use crate::remote::{Api, ApiError, TryId};

const TAIL_BYTES: u64 = 1 << 20;
const TAIL_CHUNKS: usize = 200;
const CHUNKS_AT_ONCE: usize = 8;
/// A part of an archive has up to 64 MiB.
const PARTS_AT_ONCE: usize = 3;
const BYTES: &str = "application/octet-stream";

/// The files of one try whose names begin with `prefix` and come after `after`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    job_id: String,
    task: u32,
    number: u32,
    prefix: String,
    after: Option<String>,
}

/// Files that the browser saves as one.
pub struct Download {
    selection: Selection,
    files: Vec<File>,
}

impl Selection {
    /// The last of these log chunks, joined. Headers say where to go on, and how much is left out.
    pub async fn tail(&self, api: &Api<'_>) -> Result<Response> {
        let files = self.list(api).await?;
        let (skipped, shown) = split_off_tail(&files);
        let chunks = stream::iter(shown).map(|file| api.download_listed(self.try_id(), file));
        let body: Vec<u8> = chunks.buffered(CHUNKS_AT_ONCE).try_concat().await?;
        let mut response = Response::new(StatusCode::OK, BYTES, body);
        let skipped = total_bytes(skipped).to_string();
        response.headers.push(("Berth-Skipped-Bytes", skipped));
        if let Some(last) = shown.last() {
            response
                .headers
                .push(("Berth-Last", for_header(&last.name)));
        }
        Ok(response)
    }

    pub async fn download(self, api: &Api<'_>) -> Result<Download> {
        let files = self.list(api).await?;
        ensure!(
            !files.is_empty(),
            ApiError::Refused("Nothing is stored, or it has expired from the bucket.".into())
        );
        Ok(Download {
            selection: self,
            files,
        })
    }

    async fn list(&self, api: &Api<'_>) -> Result<Vec<File>> {
        let mut files: Vec<File> = Vec::new();
        loop {
            let last = files.last().map(|last| last.name.clone());
            let after = last.or_else(|| self.after.clone());
            let page = api
                .files(self.try_id(), &self.prefix, after.as_deref())
                .await?;
            let is_last = !page.has_more || page.files.is_empty();
            files.extend(page.files);
            if is_last {
                return Ok(files);
            }
        }
    }

    fn try_id(&self) -> TryId<'_> {
        TryId {
            job_id: &self.job_id,
            task: self.task,
            number: self.number,
        }
    }
}

impl Download {
    /// The length goes first, so the browser knows a download that was cut short.
    pub async fn send(&self, api: &Api<'_>, stream: &mut TcpStream) -> Result<()> {
        let mut head = Response::new(StatusCode::OK, BYTES, []);
        head.headers
            .push(("Content-Disposition", "attachment".into()));
        head.send_head(stream, total_bytes(&self.files)).await?;
        let id = self.selection.try_id();
        let parts = stream::iter(&self.files).map(|file| api.download_listed(id, file));
        let mut parts = parts.buffered(PARTS_AT_ONCE);
        while let Some(part) = parts.try_next().await? {
            stream.write_all(&part).await?;
        }
        Ok(())
    }
}

fn total_bytes(files: &[File]) -> u64 {
    files
        .iter()
        .map(|file| file.bytes)
        .fold(0, u64::saturating_add)
}

/// The tail has at least the last file, however large that is.
fn split_off_tail(files: &[File]) -> (&[File], &[File]) {
    let mut bytes: u64 = 0;
    let has_room = |file: &&File| {
        let has_room = bytes < TAIL_BYTES;
        bytes = bytes.saturating_add(file.bytes);
        has_room
    };
    let shown = files.iter().rev().take(TAIL_CHUNKS).take_while(has_room);
    files.split_at(files.len() - shown.count())
}

fn for_header(name: &str) -> String {
    name.chars().filter(char::is_ascii_graphic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(sizes: &[u64]) -> usize {
        let file = |&bytes| File {
            name: String::new(),
            bytes,
            url: String::new(),
        };
        let files: Vec<_> = sizes.iter().map(file).collect();
        split_off_tail(&files).1.len()
    }

    #[test]
    fn a_long_log_starts_near_its_end() {
        assert_eq!(shown(&[]), 0);
        assert_eq!(shown(&[1, 2, 3]), 3);
        assert_eq!(shown(&[1, u64::MAX]), 1);
        assert_eq!(shown(&[TAIL_BYTES / 2; 5]), 2);
        assert_eq!(shown(&[1; 1000]), TAIL_CHUNKS);
    }
}
