//! Jobs, as a table and in full.

use berth_api::job::{Job, JobState, Jobs, Tasks, Try};
use berth_core::text::{printable, shortened, span};
use jiff::Timestamp;

use super::words;
use crate::output::{self, labelled};
use crate::terminal;

/// An array's card names this many of the tries that did not succeed.
const MOST_TRIES_SHOWN: usize = 20;

pub fn title(job: &Job) -> String {
    words::titled(&job.job_id, job.name.as_deref())
}

/// What selects the job on the command line. Jobs may share a name, so it is the id.
pub fn handle(job: &Job) -> String {
    printable(words::short_id(&job.job_id))
}

pub fn size(job: &Job) -> String {
    words::size(&job.gpu_type, job.gpu_count, job.nodes)
}

/// For a command that needs a try, when there is none.
pub fn not_started(job: &Job) -> String {
    let why = job
        .obstacle
        .as_ref()
        .or(job.reason.as_ref())
        .map_or("", |note| &note.message);
    let when = if job.state.is_ended() {
        "never started"
    } else {
        "has not started"
    };
    let what = if job.array.is_some() {
        "That task of "
    } else {
        ""
    };
    format!("{what}{} {when}. {why}", title(job))
        .trim_end()
        .to_owned()
}

pub fn state_word(state: JobState) -> String {
    state.to_string().replace('_', " ")
}

/// "failed (3)".
fn outcome(state: JobState, exit_status: Option<u8>) -> String {
    match exit_status {
        Some(status @ 1..) if state == JobState::Failed => format!("failed ({status})"),
        _ => state_word(state),
    }
}

fn state(job: &Job) -> String {
    match &job.obstacle {
        Some(obstacle) if obstacle.code == "upload_failing" => "upload failing".to_owned(),
        _ if job.is_stopping => "stopping".to_owned(),
        _ => outcome(job.state, job.exit_status),
    }
}

fn run_time(started_at: Option<Timestamp>, ended_at: Option<Timestamp>) -> Option<String> {
    let end = ended_at.unwrap_or_else(|| terminal::now().timestamp());
    let seconds = end.duration_since(started_at?).as_secs().max(0);
    Some(span(jiff::SignedDuration::from_secs(if seconds < 60 {
        seconds
    } else {
        seconds / 60 * 60
    })))
}

fn counts(tasks: Tasks) -> [(JobState, u32); 6] {
    [
        (JobState::Succeeded, tasks.succeeded),
        (JobState::Failed, tasks.failed),
        (JobState::TimedOut, tasks.timed_out),
        (JobState::Cancelled, tasks.cancelled),
        (JobState::Running, tasks.running),
        (JobState::Queued, tasks.queued),
    ]
}

pub fn table(list: &Jobs, everyone: bool) -> String {
    if list.jobs.is_empty() {
        return "No jobs. Start one with `berth submit`.".to_owned();
    }
    let ids = words::DistinctIds::new(list.jobs.iter().map(|job| job.job_id.as_str()));
    let row = |job: &Job| {
        let counts = counts(job.tasks);
        let ended: u32 = counts
            .iter()
            .filter(|(state, _)| state.is_ended())
            .map(|(_, count)| count)
            .sum();
        let all: u32 = counts.iter().map(|(_, count)| count).sum();
        let progress = match job.state {
            _ if job.array.is_none() => state(job),
            JobState::Queued | JobState::Running => format!("{}, {ended}/{all} ended", state(job)),
            end => format!("{}, {}/{all} ok", state_word(end), job.tasks.succeeded),
        };
        let mut row = vec![
            ids.shown(&job.job_id).to_owned(),
            shortened(job.name.as_deref().unwrap_or(&job.command), 20),
        ];
        row.extend(everyone.then(|| shortened(&job.user_id, 16)));
        row.extend([
            size(job),
            progress,
            words::clock(job.created_at),
            run_time(job.started_at, job.ended_at).unwrap_or("-".to_owned()),
        ]);
        row
    };
    let user = everyone.then_some("USER");
    let heading: Vec<_> = ["ID", "NAME"]
        .into_iter()
        .chain(user)
        .chain(["SIZE", "STATE", "SUBMITTED", "RAN"])
        .collect();
    output::table(&heading, list.jobs.iter().map(row))
}

/// `tries` are those of the task that was asked for, or else all.
pub fn card(job: &Job, tries: &[Try], task: Option<u32>) -> String {
    let word = terminal::style(state(job));
    let word = match job.state {
        JobState::Running | JobState::Succeeded => word.green(),
        JobState::Queued => word.yellow(),
        JobState::Failed | JobState::TimedOut => word.red(),
        JobState::Cancelled => word.dim(),
    };
    let mut lines = Vec::new();
    lines.extend(job.setup.clone().map(|setup| ("setup", setup)));
    lines.push(("command", job.command.clone()));
    lines.extend((!job.results.is_empty()).then(|| ("results", job.results.join(", "))));
    if let Some(array) = &job.array {
        let counts = counts(job.tasks)
            .into_iter()
            .filter(|(_, count)| *count > 0);
        let counts: Vec<_> = counts
            .map(|(state, count)| format!("{count} {}", state_word(state)))
            .collect();
        lines.push((
            "tasks",
            format!("{array} of {}: {}", size(job), counts.join(", ")),
        ));
    }
    lines.push(("sent", words::moment(job.created_at)));
    lines.extend(job.started_at.map(|at| ("started", words::moment(at))));
    lines.extend(run_time(job.started_at, job.ended_at).map(|time| ("ran", time)));
    // After a time-out or a cancel, the status only says how the command took SIGTERM.
    let is_own_end = matches!(job.state, JobState::Succeeded | JobState::Failed);
    lines.extend(
        job.exit_status
            .filter(|_| is_own_end)
            .map(|status| ("exit", status.to_string())),
    );
    lines.extend(
        job.reason
            .iter()
            .map(|note| ("reason", note.message.clone())),
    );
    lines.extend(
        job.obstacle
            .iter()
            .map(|note| ("now", note.message.clone())),
    );
    let warning = tries.iter().rev().find_map(|one| one.warning.as_ref());
    lines.extend(warning.map(|note| ("warning", note.message.clone())));
    lines.extend(
        try_lines(job, tries, task)
            .into_iter()
            .map(|line| ("try", line)),
    );
    let facts: String = lines
        .iter()
        .map(|(label, text)| labelled(label, text))
        .collect();
    format!(
        "Job {}  {word}\n{facts}",
        terminal::style(title(job)).bold()
    )
}

fn try_lines(job: &Job, tries: &[Try], task: Option<u32>) -> Vec<String> {
    let is_whole_array = job.array.is_some() && task.is_none();
    let mut shown: Vec<_> = tries.iter().collect();
    if is_whole_array {
        shown.retain(|one| matches!(one.state, JobState::Failed | JobState::TimedOut));
    } else if tries.len() == 1 && task.is_none() {
        shown.clear();
    }
    let line = |one: &&Try| {
        let of_task = job
            .array
            .as_ref()
            .map(|_| format!(" of task {}", one.task))
            .unwrap_or_default();
        let reason = one.reason.as_ref().map_or("", |reason| &reason.message);
        format!(
            "{}{of_task}: {}. {reason}",
            one.number,
            state_word(one.state)
        )
    };
    let mut lines: Vec<_> = shown.iter().take(MOST_TRIES_SHOWN).map(line).collect();
    if shown.len() > MOST_TRIES_SHOWN {
        lines.push(format!(
            "and {} more; -o json has them all",
            shown.len() - MOST_TRIES_SHOWN
        ));
    }
    lines
}
