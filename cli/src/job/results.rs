//! Downloads a try's results.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_api::job::{Job, Try};
use berth_core::job::objects::PART_BYTES;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::destination::{self, Destination, Placed};
use crate::remote::{Api, TryId, patiently};
use crate::screen::progress;

const PARTS_AT_ONCE: usize = 3;

/// What a node stores once all its results are in the bucket. `pod/job_store.py` writes it.
#[derive(Deserialize)]
struct Index {
    /// The archive of the files under the results paths.
    named_parts: u32,
    /// The archive of every changed file.
    changed_parts: u32,
    unmatched: Vec<String>,
}

/// One try's files in the bucket.
pub struct Results<'a> {
    pub api: &'a Api<'a>,
    pub job: &'a Job,
    pub its_try: &'a Try,
}

impl Results<'_> {
    /// Returns the nodes that stored nothing.
    pub async fn fetch(
        &self,
        destination: &Destination<'_>,
        placed: &mut Placed,
    ) -> Result<Vec<u32>> {
        let mut indexes = Vec::new();
        let mut missing = Vec::new();
        for node in 0..self.job.nodes {
            match self.index(node).await? {
                Some(index) => indexes.push((node, index)),
                None => missing.push(node),
            }
        }
        // A path that one node has written to is no mistake, whatever the others have.
        let is_unmatched = |path| {
            indexes
                .iter()
                .all(|(_, index)| index.unmatched.contains(path))
        };
        let wants_changed =
            self.job.results.is_empty() || self.job.results.iter().any(is_unmatched);
        for (node, index) in &indexes {
            let folder = destination.node_folder(*node)?;
            if wants_changed {
                self.unpack(*node, "changed", index.changed_parts, folder.clone())
                    .await?;
            }
            self.unpack(*node, "named", index.named_parts, folder)
                .await?;
            destination.settle(*node, placed)?;
        }
        Ok(missing)
    }

    async fn index(&self, node: u32) -> Result<Option<Index>> {
        let Some(bytes) = self
            .download(&format!("node-{node}/results/index.json"))
            .await?
        else {
            return Ok(None);
        };
        serde_json::from_slice(&bytes)
            .with_context(|| format!("the index of node {node}'s results is damaged"))
    }

    /// Each file gets a fresh URL, since a large download can outlast one.
    async fn download(&self, name: &str) -> Result<Option<Vec<u8>>> {
        patiently(async || {
            let listed = self
                .api
                .files(TryId::new(&self.job.job_id, self.its_try), name, None)
                .await?;
            match listed.files.iter().find(|file| file.name == name) {
                Some(file) => self.api.download(file).await.map(Some),
                None => Ok(None),
            }
        })
        .await
    }

    /// Streams an archive's parts through tar, so that memory stays flat.
    async fn unpack(&self, node: u32, archive: &str, parts: u32, folder: PathBuf) -> Result<()> {
        let (sender, receiver) = mpsc::channel(1);
        let reader = PartReader {
            parts: receiver,
            current: Cursor::default(),
        };
        let unpacking = tokio::task::spawn_blocking(move || destination::unpack(reader, &folder));

        let bar = progress::transfer("Downloading", u64::from(parts) * PART_BYTES)?;
        let download = async |number: u32| {
            let name = format!("node-{node}/results/{archive}-{number:05}");
            self.download(&name)
                .await?
                .with_context(|| format!("{name} has expired from the bucket"))
        };
        let mut downloads = stream::iter(0..parts).map(download).buffered(PARTS_AT_ONCE);
        let downloaded = async move {
            while let Some(part) = downloads.try_next().await? {
                bar.inc(part.len() as u64);
                if sender.send(part).await.is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let downloaded = downloaded.await;
        let unpacked = unpacking.await?;
        downloaded?;
        unpacked.with_context(|| {
            format!(
                "cannot unpack node {node}'s results. They stay in the bucket, for `berth fetch`"
            )
        })
    }
}

struct PartReader {
    parts: mpsc::Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for PartReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(part) = self.parts.blocking_recv() else {
                return Ok(0);
            };
            self.current = Cursor::new(part);
        }
        self.current.read(buffer)
    }
}
