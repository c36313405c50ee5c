//! Messages from files, as the submissions that the processor would make of them.

use std::collections::HashMap;

use berth_core::decide::Submission;
use berth_core::decide::job::JobSubmission;
use berth_core::facts::{Code, Note, Refusal};
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, ReservationId};
use berth_core::request::{Command, Message};
use berth_core::settings::Settings;
use berth_gpu_dev::offline::{Reader, Reading};
use berth_input::Envelope;
use jiff::Timestamp;

pub struct Arrival {
    /// The file and the place in it.
    pub source: String,
    pub submission: Submission,
}

/// Each request in order. The messages of a gpu-dev group are one request, where the first of them
/// stood.
pub fn read(messages: Vec<(String, Envelope)>, settings: &Settings) -> Vec<Arrival> {
    let mut arrivals: Vec<Arrival> = Vec::new();
    let mut gpu_dev = Reader::default();
    let mut group_places = HashMap::new();
    for (
        (
            source,
            Envelope {
                message_id,
                sender,
                body,
                ..
            },
        ),
        number,
    ) in messages.into_iter().zip(1..)
    {
        let message_id = MessageId::from(message_id.unwrap_or_else(|| format!("plan/{number}")));
        let caller = |user_id: Option<&str>| match &sender {
            Some(sender) => Caller::new(sender, user_id, &settings.access),
            None => Caller::named(user_id.unwrap_or("local")),
        };
        let refused = |refusal| Submission {
            id: ReservationId::derived_from(&message_id),
            name: None,
            caller: caller(None),
            request: Err(refusal),
            job: None,
        };
        let earlier = arrivals.iter().map(|arrival| &arrival.submission);
        let reading = gpu_dev.read(
            &body,
            &message_id,
            sender.as_deref(),
            caller,
            earlier,
            settings,
        );
        let submission = match reading {
            Reading::Group(submission) => {
                let place = *group_places
                    .entry(submission.id.clone())
                    .or_insert(arrivals.len());
                if let Some(earlier) = arrivals.get_mut(place) {
                    earlier.submission = submission;
                    continue;
                }
                submission
            }
            Reading::Misfit(submission) => submission,
            Reading::NotARequest => refused(not_a_reservation()),
            Reading::Foreign => match Message::parse(&body) {
                Ok(Message {
                    user_id,
                    command: Command::Reserve(reserve),
                }) => Submission::new(reserve, &message_id, caller(user_id.as_deref())),
                Ok(Message {
                    user_id,
                    command: Command::SubmitJob(job),
                }) => {
                    let job = JobSubmission::new(job, &message_id, caller(user_id.as_deref()));
                    // The time only goes into the try's id, which should be the same in every plan.
                    job.first_try(Timestamp::UNIX_EPOCH)
                        .map_or_else(refused, |(_, first_try)| first_try)
                }
                Ok(_) => refused(not_a_reservation()),
                Err(refusal) => refused(refusal),
            },
        };
        arrivals.push(Arrival { source, submission });
    }
    arrivals
}

fn not_a_reservation() -> Refusal {
    Note::new(
        Code::Unsupported,
        "berth plan reads only reservations and jobs. Take this message out of the file.",
    )
    .into()
}
