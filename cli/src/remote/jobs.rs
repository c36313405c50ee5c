//! Calls about jobs.

use anyhow::Result;
use berth_api::job::{File, Files, Job, JobCancellation, Jobs, Tries, Try};

use super::Api;

const LARGEST_PAGE: usize = 200;

/// Which jobs to list.
#[derive(Clone, Copy, Default)]
pub struct JobFilter {
    pub everyone: bool,
    pub open: bool,
}

/// One try of one task of a job.
#[derive(Clone, Copy)]
pub struct TryId<'a> {
    pub job_id: &'a str,
    pub task: u32,
    pub number: u32,
}

impl<'a> TryId<'a> {
    pub fn new(job_id: &'a str, its_try: &Try) -> Self {
        Self {
            job_id,
            task: its_try.task,
            number: its_try.number,
        }
    }
}

impl Api<'_> {
    pub async fn job(&self, id: &str) -> Result<Job> {
        self.get(&["jobs", id], &[]).await
    }

    pub async fn cancel_job(&self, id: &str, cancellation: &JobCancellation) -> Result<Job> {
        self.post(&["jobs", id, "cancel"], &[], cancellation).await
    }

    /// Follows the pages until there are `most`, and says whether there may be more.
    pub async fn jobs(&self, filter: JobFilter, most: usize) -> Result<Jobs> {
        let mut all = Jobs {
            jobs: Vec::new(),
            next_cursor: None,
        };
        loop {
            let query = [
                ("everyone", Some(filter.everyone.to_string())),
                ("open", Some(filter.open.to_string())),
                (
                    "limit",
                    Some((most - all.jobs.len()).min(LARGEST_PAGE).to_string()),
                ),
                ("cursor", all.next_cursor),
            ];
            let page: Jobs = self.get(&["jobs"], &query).await?;
            all.jobs.extend(page.jobs);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.jobs.len() >= most {
                return Ok(all);
            }
        }
    }

    pub async fn open_jobs(&self, everyone: bool) -> Result<Vec<Job>> {
        Ok(self
            .jobs(
                JobFilter {
                    everyone,
                    open: true,
                },
                usize::MAX,
            )
            .await?
            .jobs)
    }

    /// The tries of one task, or of all. `job` is a whole one, and not a list's.
    pub async fn tries(&self, job: &Job, task: Option<u32>) -> Result<Vec<Try>> {
        if job.array.is_none() && task.is_none() {
            return Ok(job.tries.clone());
        }
        let mut tries = Vec::new();
        let mut cursor = None;
        loop {
            let query = [
                ("task", task.map(|index| index.to_string())),
                ("cursor", cursor),
            ];
            let page: Tries = self.get(&["jobs", &job.job_id, "tries"], &query).await?;
            tries.extend(page.tries);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tries);
            }
        }
    }

    /// One page of a try's files.
    pub async fn files(&self, id: TryId<'_>, prefix: &str, after: Option<&str>) -> Result<Files> {
        let query = [
            ("task", Some(id.task.to_string())),
            ("try", Some(id.number.to_string())),
            ("prefix", Some(prefix.to_owned())),
            ("after", after.map(str::to_owned)),
        ];
        self.get(&["jobs", id.job_id, "files"], &query).await
    }

    /// A listed URL can expire behind a pager or a large download, so a file that fails is listed
    /// again for a fresh URL.
    pub async fn download_listed(&self, id: TryId<'_>, file: &File) -> Result<Vec<u8>> {
        let error = match self.download(file).await {
            Ok(bytes) => return Ok(bytes),
            Err(error) => error,
        };
        let listed = self.files(id, &file.name, None).await?.files;
        let fresh = listed.iter().find(|fresh| fresh.name == file.name);
        self.download(fresh.ok_or(error)?).await
    }
}
