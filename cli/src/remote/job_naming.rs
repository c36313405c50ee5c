//! Finds the job that the user means, and tells a job from a reservation.

use anyhow::Result;
use berth_api::job::{Job, Try};
use berth_api::reservation::Reservation;
use berth_core::names::is_label_value;
use berth_core::text::quoted;

use super::naming::{RECENT, first_choices, own_matches, refusal, uuid_begins_with};
use super::{Api, ApiError, JobFilter, Which};
use crate::screen::{job as job_words, words};

#[derive(clap::Args)]
pub struct WhichJob {
    /// A job's name, id or id prefix, with .N for one task of an array [default: your latest job]
    #[arg(value_name = "ID")]
    pub job: Option<String>,
}

/// A job, or one task of an array.
pub struct Chosen {
    pub job: Job,
    pub task: Option<u32>,
}

pub enum Found {
    Reservation(Box<Reservation>),
    /// With the try's reservation, if that is what was named.
    Job(Box<Chosen>, Option<Box<Reservation>>),
}

impl Chosen {
    /// Refuses a whole array, for a command that works on one task.
    pub fn must_be_one_task(&self) -> Result<()> {
        if self.job.array.is_none() || self.task.is_some() {
            return Ok(());
        }
        let handle = job_words::handle(&self.job);
        Err(refusal(&format!(
            "{} is an array. Name one task by its index, as {handle}.N.",
            job_words::title(&self.job)
        )))
    }
}

impl Api<'_> {
    pub async fn find_job(&self, WhichJob { job }: &WhichJob) -> Result<Chosen> {
        let Some(word) = job.as_deref().map(str::trim) else {
            let latest = self.jobs(JobFilter::default(), 1).await?.jobs.pop();
            let latest =
                latest.ok_or_else(|| refusal("You have no job. Start one with `berth submit`."))?;
            return self.chosen(&latest.job_id, None).await;
        };
        match self.search_jobs(word).await? {
            Some(chosen) => Ok(chosen),
            // The API knows whether it is missing or another user's.
            None if is_label_value(word) => self.chosen(word, None).await,
            None => Err(refusal(&format!(
                "Job {} not found. Run `berth jobs` to see yours.",
                quoted(word)
            ))),
        }
    }

    /// A reservation that is no job's, and has not ended, wins over any job.
    pub async fn find_either(&self, which: &Which) -> Result<Found> {
        let reservation = match self.find_reservation(which).await {
            Ok(found) if found.job_id.is_none() && !found.status.is_ended() => {
                return Ok(Found::Reservation(Box::new(found)));
            }
            Err(error)
                if !ApiError::is_refusal(&error) || self.names_plain_reservation(which).await? =>
            {
                return Err(error);
            }
            outcome => outcome,
        };
        let chosen = match &which.reservation {
            Some(word) => self.search_jobs(word.trim()).await?,
            None => self.the_only_job().await?,
        };
        match (reservation, chosen) {
            (Ok(found), Some(chosen)) if wins_over(&found, &chosen.job) => self.job_of(found).await,
            (_, Some(chosen)) => Ok(Found::Job(Box::new(chosen), None)),
            (reservation, None) => self.job_of(reservation?).await,
        }
    }

    /// A reservation, or that of a job's latest try.
    pub async fn find(&self, which: &Which) -> Result<Reservation> {
        match self.find_either(which).await? {
            Found::Reservation(reservation) | Found::Job(_, Some(reservation)) => Ok(*reservation),
            Found::Job(chosen, None) => {
                chosen.must_be_one_task()?;
                let latest = self.latest_try(&chosen).await?;
                let latest = latest.ok_or_else(|| refusal(&job_words::not_started(&chosen.job)))?;
                self.reservation(&latest.reservation_id).await
            }
        }
    }

    /// `None` for a whole array, and for a task that has not begun.
    pub async fn latest_try(&self, Chosen { job, task }: &Chosen) -> Result<Option<Try>> {
        if job.array.is_some() && task.is_none() {
            return Ok(None);
        }
        Ok(self.tries(job, *task).await?.pop())
    }

    /// Whether an open reservation that is no job's is among those that the word could mean.
    async fn names_plain_reservation(&self, Which { reservation }: &Which) -> Result<bool> {
        let Some(word) = reservation else {
            return Ok(false);
        };
        Ok(own_matches(&self.open(false).await?, word.trim())
            .iter()
            .any(|one| one.job_id.is_none()))
    }

    async fn job_of(&self, reservation: Reservation) -> Result<Found> {
        let job_id = reservation
            .job_id
            .as_ref()
            .filter(|_| reservation.details.is_some());
        let chosen = match job_id {
            Some(id) => unless_refused(self.chosen(id, reservation.task).await)?,
            None => None,
        };
        Ok(match chosen {
            Some(chosen) => Found::Job(Box::new(chosen), Some(Box::new(reservation))),
            None => Found::Reservation(Box::new(reservation)),
        })
    }

    /// The user's one open job, if they hold nothing else.
    async fn the_only_job(&self) -> Result<Option<Chosen>> {
        let jobs = unless_refused(self.open_jobs(false).await)?.unwrap_or_default();
        match &jobs[..] {
            [job]
                if self
                    .open(false)
                    .await?
                    .iter()
                    .all(|one| one.job_id.is_some()) =>
            {
                self.chosen(&job.job_id, None).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Looks among the user's own, then for an admin among others' ids, and then for an old whole id.
    /// An API from before jobs refuses all three.
    async fn search_jobs(&self, word: &str) -> Result<Option<Chosen>> {
        let of_task = word
            .rsplit_once('.')
            .and_then(|(job, index)| Some((job, Some(index.parse().ok()?))));
        let readings: Vec<_> = [(word, None)].into_iter().chain(of_task).collect();

        for everyone in [false, true] {
            let jobs = self.known_jobs(everyone).await?;
            for &(word, task) in &readings {
                if let Some(job) = choose(&jobs, word)? {
                    return self.chosen(&job.job_id, task).await.map(Some);
                }
            }
        }
        for &(id, task) in readings.iter().filter(|(id, _)| is_label_value(id)) {
            if let Some(chosen) = unless_refused(self.chosen(id, task).await)? {
                return Ok(Some(chosen));
            }
        }
        Ok(None)
    }

    /// The open jobs, and then the recent ones that have ended.
    async fn known_jobs(&self, everyone: bool) -> Result<Vec<Job>> {
        let Some(recent) = unless_refused(
            self.jobs(
                JobFilter {
                    everyone,
                    open: false,
                },
                RECENT,
            )
            .await,
        )?
        else {
            return Ok(Vec::new());
        };
        let (mut open, ended): (Vec<_>, Vec<_>) = recent
            .jobs
            .into_iter()
            .partition(|job| !job.state.is_ended());
        if recent.next_cursor.is_some() {
            open = self.open_jobs(everyone).await?;
        }
        Ok([open, ended].concat())
    }

    async fn chosen(&self, id: &str, task: Option<u32>) -> Result<Chosen> {
        let job = self.job(id).await?;
        if task.is_some() && job.array.is_none() {
            return Err(refusal(&format!(
                "{} is not an array. Leave out the index.",
                job_words::title(&job)
            )));
        }
        Ok(Chosen { job, task })
    }
}

fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if ApiError::is_refusal(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// When one word names both. The user's own wins, and then the one that is open or newer.
fn wins_over(reservation: &Reservation, job: &Job) -> bool {
    let is_newer = reservation.job_id.is_none()
        && job.state.is_ended()
        && job.created_at < reservation.created_at;
    !job.is_yours || reservation.is_yours && is_newer
}

/// Among the user's own, a whole id wins over a name, and a name over the start of an id. A name means
/// the one open job that has it, or else the latest. Another user can choose any name, and an id that
/// is the start of a UUID, so theirs never win.
fn choose<'a>(jobs: &'a [Job], word: &str) -> Result<Option<&'a Job>> {
    if let Some(job) = jobs.iter().find(|job| job.is_yours && job.job_id == word) {
        return Ok(Some(job));
    }
    let named: Vec<_> = jobs
        .iter()
        .filter(|job| job.is_yours && job.name.as_deref() == Some(word))
        .collect();
    let matches: Vec<_> = match named.first() {
        Some(&latest) if latest.state.is_ended() => vec![latest],
        Some(_) => named
            .into_iter()
            .filter(|job| !job.state.is_ended())
            .collect(),
        None => {
            // A few characters can match an old UUID by chance.
            let may_be_meant = |job: &&Job| {
                job.is_yours && !job.state.is_ended() || word.len() >= words::SHORT_ID_LENGTH
            };
            jobs.iter()
                .filter(|job| {
                    job.job_id == word || uuid_begins_with(&job.job_id, word) && may_be_meant(job)
                })
                .collect()
        }
    };
    if matches.len() > 1 {
        let choices = first_choices(matches.iter().map(|job| job.job_id.clone()));
        return Err(refusal(&format!(
            "{} is ambiguous: it could be the job {choices}. Name one.",
            quoted(word)
        )));
    }
    Ok(matches.first().copied())
}
