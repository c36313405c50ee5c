//! A bucket in memory. Its grants are plain text, so that a test can see what each covers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use berth_engine::{Bucket, Cause, ObjectPage, UploadForm};

use crate::lock;

/// Keys and sizes.
#[derive(Default)]
pub struct MemoryBucket(Mutex<BTreeMap<String, u64>>);

impl MemoryBucket {
    pub fn put(&self, key: String, bytes: u64) {
        lock(&self.0).insert(key, bytes);
    }
}

#[async_trait]
impl Bucket for MemoryBucket {
    async fn upload_form(&self, prefix: &str, _: Option<&str>) -> Result<UploadForm, Cause> {
        Ok(UploadForm {
            url: format!("write:{prefix}"),
            fields: BTreeMap::new(),
        })
    }

    async fn download_url(&self, key: &str, _: Option<&str>) -> Result<String, Cause> {
        Ok(format!("read:{key}"))
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: u16,
    ) -> Result<ObjectPage, Cause> {
        let all = lock(&self.0);
        let mut wanted = all
            .iter()
            .filter(|(key, _)| key.starts_with(prefix) && Some(key.as_str()) > after);
        let objects = wanted
            .by_ref()
            .take(limit.into())
            .map(|(key, bytes)| (key.clone(), *bytes))
            .collect();
        Ok(ObjectPage {
            objects,
            has_more: wanted.next().is_some(),
        })
    }
}
