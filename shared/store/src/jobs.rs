//! Reading and writing jobs and their tries.

use std::collections::BTreeMap;

use berth_core::decide::job::{JobChange, Template};
use berth_core::ids::{JobId, OwnerId};
use berth_core::job::{Job, Try};
use berth_core::notification::Notification;
use berth_core::settings::Limits;
use jiff::Timestamp;

use crate::error::{BadItem, StoreError};
use crate::items::Stored;
use crate::notifications::notification_writes;
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// A change to a job, on condition of the revision from which it was decided.
#[derive(Clone)]
pub struct JobUpdate(pub(crate) Vec<Write>);

/// Jobs, newest first.
pub struct JobPage {
    pub jobs: Vec<Job>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<String>,
}

/// Tries, by task and then by number.
pub struct TryPage {
    pub tries: Vec<Try>,
    pub next: Option<String>,
}

impl JobUpdate {
    pub fn for_new(
        change: &JobChange,
        template: &Template,
        limits: &Limits,
    ) -> Result<Self, StoreError> {
        let job = &change.job;
        let Self(mut writes) = Self::of_progress(0, change, limits)?;
        writes.extend(lasting_writes(
            job,
            Some(Item::after(0, Key::job_template(&job.id), template)?),
            limits,
        )?);
        if job.ended_at.is_none() {
            writes.push(Write::Put(Item::after(0, live_mark(job), &())?));
        }
        Ok(Self(writes))
    }

    /// The job, its changed tries, and its notification if the change ends it.
    pub fn of_progress(
        revision: u64,
        JobChange { job, tries }: &JobChange,
        limits: &Limits,
    ) -> Result<Self, StoreError> {
        let kept = |ended_at: Option<Timestamp>| ended_at.map(|at| at + limits.keep_records);
        let mut writes = vec![Write::Swap(
            Item::after(revision, Key::job(&job.id), job)?.until(kept(job.ended_at)),
        )];
        for one in tries {
            let key = Key::job_try(&job.id, Some(one.task), Some(one.number));
            writes.push(Write::Put(
                Item::after(0, key, one)?.until(kept(one.ended_at)),
            ));
        }
        if let Some(finished) = Notification::of_job(job) {
            writes.extend(notification_writes(&finished)?);
        }
        Ok(Self(writes))
    }
}

fn live_mark(job: &Job) -> Key {
    Key::live_jobs(&format!("{}#{}", job.owner, job.id))
}

/// The items that never change. They are written again when the job ends, to give them an expiry.
fn lasting_writes(
    job: &Job,
    template: Option<Item>,
    limits: &Limits,
) -> Result<Vec<Write>, StoreError> {
    let place = format!("{:.6}#{}", job.created_at, job.id);
    let mut items = Vec::from_iter(template);
    for owner in [None, Some(&job.owner)] {
        items.push(Item::after(0, Key::listed_job(owner, &place), &())?);
    }
    let kept_until = job.ended_at.map(|at| at + limits.keep_records);
    Ok(items
        .into_iter()
        .map(|item| Write::Put(item.until(kept_until)))
        .collect())
}

impl Store {
    pub async fn job(&self, id: &JobId) -> Result<Option<Stored<Job>>, StoreError> {
        self.read_one(Key::job(id)).await
    }

    /// These jobs, with `None` for one that is missing. One that cannot be read is left out, and the
    /// audit names it.
    pub async fn jobs(
        &self,
        ids: &[JobId],
    ) -> Result<BTreeMap<JobId, Option<Stored<Job>>>, StoreError> {
        self.read_by_ids(ids, Key::job, |item| item.read().ok())
            .await
    }

    pub async fn job_template(&self, id: &JobId) -> Result<Template, StoreError> {
        let key = Key::job_template(id);
        let missing = BadItem::corrupt(&key, "it is missing, though its job exists");
        Ok(self.read_one(key).await?.ok_or(missing)?.value)
    }

    /// The ids of one owner's jobs that have not ended, or of everyone's.
    pub async fn live_job_ids(&self, owner: Option<&OwnerId>) -> Result<Vec<JobId>, StoreError> {
        let prefix = owner.map(|owner| format!("{owner}#")).unwrap_or_default();
        let marks = self.table.all(Key::live_jobs(&prefix)).await?;
        // Another owner's id may begin with this one and a #.
        let is_wanted = |mark: &&Item| {
            owner.is_none() || mark.key.sort.matches('#').count() == prefix.matches('#').count()
        };
        Ok(marks
            .iter()
            .filter(is_wanted)
            .map(|mark| mark.key.listed_job_id())
            .collect())
    }

    /// Stores a new job that has no try yet.
    pub async fn create_job(&self, update: JobUpdate) -> Result<(), StoreError> {
        self.table.transact(update.0).await
    }

    /// Changes a job, if it is still at this revision.
    pub async fn swap_job(
        &self,
        revision: u64,
        change: JobChange,
        limits: &Limits,
    ) -> Result<Stored<Job>, StoreError> {
        let JobUpdate(mut writes) = JobUpdate::of_progress(revision, &change, limits)?;
        let job = change.job;
        if job.ended_at.is_some() {
            let template = self
                .item(Key::job_template(&job.id))
                .await?
                .filter(|item| item.format > 0);
            writes.extend(lasting_writes(&job, template, limits)?);
            writes.push(Write::Delete(live_mark(&job)));
        }
        self.table.transact(writes).await?;
        Ok(Stored {
            value: job,
            revision,
        }
        .written())
    }

    /// Removes the mark of a job that an admin has removed.
    pub async fn forget_job(&self, id: &JobId) -> Result<(), StoreError> {
        let marks = self.table.all(Key::live_jobs("")).await?;
        for mark in marks
            .into_iter()
            .filter(|mark| mark.key.listed_job_id() == *id)
        {
            self.table.transact(vec![Write::Delete(mark.key)]).await?;
        }
        Ok(())
    }

    /// One page of an owner's jobs, or of everyone's. `after` is the last page's `next`.
    pub async fn job_page(
        &self,
        owner: Option<&OwnerId>,
        after: Option<&str>,
        limit: u16,
    ) -> Result<JobPage, StoreError> {
        let (items, next) = self
            .page(Key::listed_job(owner, ""), after, limit, true)
            .await?;
        let ids: Vec<_> = items.iter().map(|item| item.key.listed_job_id()).collect();
        let mut found = self.jobs(&ids).await?;
        let jobs = ids.iter().filter_map(|id| Some(found.remove(id)??.value));
        // An id may be used again once its job has expired.
        let jobs = jobs
            .filter(|job| owner.is_none_or(|owner| job.owner == *owner))
            .collect();
        Ok(JobPage { jobs, next })
    }

    /// One page of a task's tries, or of all the job's. `after` is the last page's `next`.
    pub async fn try_page(
        &self,
        id: &JobId,
        task: Option<u32>,
        after: Option<&str>,
        limit: u16,
    ) -> Result<TryPage, StoreError> {
        let (tries, next) = self
            .page_of(Key::job_try(id, task, None), after, limit)
            .await?;
        Ok(TryPage { tries, next })
    }
}
