//! Giving a job's pods their grant for the bucket, and renewing it while they run.

use berth_cluster::Object;
use berth_cluster::manifests::{self, Grant, Manifest};
use berth_core::job::objects::{self, GRANT_LIFETIME};
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;

use crate::Engine;
use crate::error::{Cause, EngineError};
use crate::ports::{Bucket, UploadForm};

impl Engine {
    /// The Secret with a fresh grant, if the record is a job's. `berth replay` has no bucket, and
    /// leaves the grant to the next tick.
    pub(crate) async fn grant_secret(
        &self,
        record: &Record,
        settings: &Settings,
    ) -> Result<Option<Manifest>, EngineError> {
        let Some(bucket) = &self.service.bucket else {
            return Ok(None);
        };
        let grant = self
            .sign(&**bucket, record, settings)
            .await
            .map_err(EngineError::Bucket)?;
        Ok(grant.and_then(|grant| manifests::grant(record, self.cluster.installation(), &grant)))
    }

    async fn sign(
        &self,
        bucket: &dyn Bucket,
        record: &Record,
        settings: &Settings,
    ) -> Result<Option<Grant>, Cause> {
        let Record {
            summary, workload, ..
        } = record;
        let Some((job, program)) = summary.job.as_ref().zip(workload.program.as_ref()) else {
            return Ok(None);
        };
        let expires_at = self.service.now() + GRANT_LIFETIME;
        let endpoint = settings.jobs.s3_endpoint.as_deref();
        let prefix = objects::try_prefix(&summary.owner, &job.job, &summary.id);
        let UploadForm { url, fields } = bucket.upload_form(&prefix, endpoint).await?;
        let mut folder = Vec::new();
        if let Some(upload) = &program.folder {
            for part in 0..upload.parts {
                let key = objects::folder_prefix(&summary.owner, &upload.id)
                    + &objects::folder_part(part);
                folder.push(bucket.download_url(&key, endpoint).await?);
            }
        }
        Ok(Some(Grant {
            url,
            fields,
            prefix,
            folder,
            expires_at,
        }))
    }

    /// Replaces a try's grant if it is old or missing. `listed` are all the Secrets and Services.
    pub(crate) async fn renew_grant(
        &self,
        summary: &Summary,
        listed: &[Object],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let name = manifests::grant_name(summary, self.cluster.installation());
        let old = listed.iter().find(|object| object.name == name);
        let expires_at = old.and_then(|old| old.grant_expires_at);
        if expires_at.is_some_and(|at| !objects::needs_renewal(at, self.service.now())) {
            return Ok(());
        }
        let stored = self.service.store.record(&summary.id).await?;
        let Some(stored) =
            stored.filter(|stored| stored.value.summary.wants_pods(summary.attempts))
        else {
            return Ok(());
        };
        if let Some(secret) = self.grant_secret(&stored.value, settings).await? {
            if let Some(old) = old {
                self.cluster.delete(old).await?;
            }
            self.cluster.create(&secret).await?;
        }
        Ok(())
    }
}
