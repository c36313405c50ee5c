//! Following a job to its end.

use std::time::Duration;

use anyhow::Result;
use berth_api::Note;
use berth_api::job::{Job, JobState, Try};
use berth_api::reservation::Status;

use super::logs::Logs;
use crate::output::tell;
use crate::remote::{Api, Chosen, patiently};
use crate::screen::{progress, words};

const SHORTEST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The same exit statuses as timeout(1) and docker.
const OUT_OF_TIME: u8 = 124;
pub const OWN_FAILURE: u8 = 125;

/// It remembers how far it has come, so a call that is dropped can be made again.
pub struct Follower<'a> {
    api: &'a Api<'a>,
    /// As it was last seen.
    pub chosen: Chosen,
    /// The last try that was seen, unless a whole array is followed.
    latest_try: Option<Try>,
    logs: Option<Logs>,
    /// The tries before this one are done with.
    try_number: u32,
    has_announced_start: bool,
    told_obstacle: Option<Note>,
    /// The last obstacle printed, kept after it clears so that the try's warning does not repeat it.
    last_obstacle: Option<Note>,
}

impl<'a> Follower<'a> {
    /// Begins at this try.
    pub fn new(api: &'a Api<'a>, chosen: Chosen, try_number: u32, logs: Option<Logs>) -> Self {
        Self {
            api,
            chosen,
            latest_try: None,
            logs,
            try_number,
            has_announced_start: false,
            told_obstacle: None,
            last_obstacle: None,
        }
    }

    /// Returns at the end, or earlier if `is_enough` says so.
    pub async fn follow(&mut self, is_enough: impl Fn(&Job, Option<&Logs>) -> bool) -> Result<()> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let has_news = patiently(async || self.look().await).await?;
            if self.has_ended() || is_enough(&self.chosen.job, self.logs.as_ref()) {
                return Ok(());
            }
            pause = if has_news {
                SHORTEST_PAUSE
            } else {
                (pause * 5 / 4).min(LONGEST_PAUSE)
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn has_ended(&self) -> bool {
        let task_has_ended = self
            .latest_try
            .as_ref()
            .is_some_and(|latest| latest.is_final);
        self.chosen.job.state.is_ended()
            || self.is_skipped()
            || self.chosen.task.is_some() && task_has_ended
    }

    fn is_skipped(&self) -> bool {
        let Chosen { job, task } = &self.chosen;
        task.is_some_and(|index| job.skipped.contains(&index))
    }

    /// The job is read before its logs, so the logs of a job that has ended are whole.
    async fn look(&mut self) -> Result<bool> {
        self.chosen.job = self.api.job(&self.chosen.job.job_id).await?;
        let Chosen { job, task } = &self.chosen;
        if job.obstacle != self.told_obstacle {
            job.obstacle
                .iter()
                .for_each(|obstacle| tell(&obstacle.message));
            self.told_obstacle.clone_from(&job.obstacle);
            self.last_obstacle = job.obstacle.clone().or(self.last_obstacle.take());
        }
        if job.array.is_some() && task.is_none() {
            return Ok(false);
        }
        let mut has_news = false;
        for one in self.api.tries(job, *task).await? {
            if one.number >= self.try_number {
                has_news |= self.look_at(&one).await?;
            }
            self.latest_try = Some(one);
        }
        Ok(has_news)
    }

    async fn look_at(&mut self, one: &Try) -> Result<bool> {
        let mut has_news = false;
        if one.state == JobState::Queued && !self.has_announced_start {
            self.await_start(one).await?;
            has_news = true;
        }
        if let Some(logs) = &mut self.logs {
            has_news |= logs.print_new(self.api, one).await?;
        }
        if one.state.is_ended() {
            self.logs.iter_mut().for_each(Logs::finish_try);
            if let Some(warning) = one
                .warning
                .as_ref()
                .filter(|_| one.warning != self.last_obstacle)
            {
                tell(&warning.message);
            }
            self.try_number = one.number + 1;
            self.has_announced_start = false;
            if !one.is_final {
                let reason = one.reason.as_ref().map_or("", |reason| &reason.message);
                tell(&format!(
                    "Try {} has ended, and the job starts again. {reason}",
                    one.number
                ));
            }
        }
        Ok(has_news)
    }

    async fn await_start(&mut self, one: &Try) -> Result<()> {
        let reservation = self.api.reservation(&one.reservation_id).await?;
        let ready = progress::follow(self.api, reservation).await?;
        self.has_announced_start = true;
        if ready.status == Status::Active {
            for warning in ready.details.iter().flat_map(|details| &details.warnings) {
                tell(&format!("Warning: {}", warning.message));
            }
            tell(&format!("Running on {}.", words::size_of(&ready)));
        }
        Ok(())
    }

    /// Fails if some of the job's output could not be printed.
    pub fn check_written(&self) -> Result<()> {
        self.logs.as_ref().map_or(Ok(()), Logs::check_written)
    }

    /// How the job or its task has ended, and why.
    pub fn outcome(&self) -> (JobState, Option<u8>, Option<&Note>) {
        let job = &self.chosen.job;
        match self
            .latest_try
            .as_ref()
            .filter(|latest| latest.is_final && self.chosen.task.is_some())
        {
            Some(latest) => (latest.state, latest.exit_status, latest.reason.as_ref()),
            None if self.is_skipped() => (JobState::Cancelled, None, None),
            None => (job.state, job.exit_status, job.reason.as_ref()),
        }
    }

    /// The command's status, or one that says why it has none.
    pub fn exit_status(&self) -> u8 {
        match self.outcome() {
            (JobState::Succeeded, ..) => 0,
            (JobState::TimedOut, ..) => OUT_OF_TIME,
            (JobState::Cancelled, ..) => crate::commands::INTERRUPTED,
            (_, Some(status @ 1..), Some(reason))
                if ["command_exited", "setup_failed", "results_unmatched"]
                    .contains(&reason.code.as_str()) =>
            {
                status
            }
            _ => OWN_FAILURE,
        }
    }
}
