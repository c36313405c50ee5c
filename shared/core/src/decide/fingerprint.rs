//! Telling a repeat of a request from another request that reuses its id.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::facts::Refusal;
use crate::job::Program;
use crate::request::keys::Logins;
use crate::request::{JobRequest, Request};

/// Equal for two messages that ask for the same thing.
///
/// Fingerprints are stored, and a repeat may come after an upgrade, so a request's must never
/// change. A new field of [`Request`] goes into the hash only when it differs from its default.
pub(super) fn fingerprint(request: &Result<Box<Request>, Refusal>) -> String {
    digest(match request {
        Ok(request) => json!({"Ok": fields(request)}),
        Err(refusal) => json!({"Err": refusal.note()}),
    })
}

/// The same for a job.
pub(super) fn job_fingerprint(request: &Result<Box<JobRequest>, Refusal>) -> String {
    digest(match request {
        Ok(request) => json!({"Ok": job_fields(request)}),
        Err(refusal) => json!({"Err": refusal.code()}),
    })
}

fn job_fields(request: &JobRequest) -> Value {
    let JobRequest {
        hosts,
        program,
        array,
        retries,
        after,
    } = request;
    let Program {
        command,
        setup,
        results,
        folder,
        separate_stderr,
    } = program;
    json!({
        "after": after,
        "array": array.as_ref().map(ToString::to_string),
        "command": command,
        "folder": folder.as_ref().map(|folder| (&folder.id, folder.parts)),
        "hosts": fields(hosts),
        "results": results,
        "retries": (retries.most, retries.on_failure, retries.on_timeout),
        "separate_stderr": separate_stderr,
    "setup": setup,
    })
}

fn digest(mut hashed: Value) -> String {
    hashed.sort_all_objects();
    Uuid::new_v5(&Uuid::NAMESPACE_OID, hashed.to_string().as_bytes())
        .simple()
        .to_string()
}

fn fields(request: &Request) -> Value {
    let Request {
        gpu_type,
        gpu_count,
        nodes,
        lease,
        efa,
        logins,
        image,
        env,
        node_labels,
        host_names,
        allows_missing_hosts: _,
        placement,
        disk_name,
        team,
        min_lease,
        start,
        warnings: _,
    } = request;
    let Logins { keys, github_user } = logins;
    let mut fields = json!({
        "disk_name": disk_name,
        "efa": efa.to_string(),
        "env": env,
        "gpu_count": gpu_count,
        "gpu_type": gpu_type,
        "image": image,
        "lease": lease,
        "logins": {"github_user": github_user, "keys": keys},
        "node_labels": node_labels,
        "nodes": nodes,
    });
    let later_fields = [
        ("team", json!(team)),
        (
            "host_names",
            json!((!host_names.is_empty()).then_some(host_names)),
        ),
        (
            "placement",
            json!((*placement != Default::default()).then(|| placement.to_string())),
        ),
        ("min_lease", json!(min_lease)),
        ("start_at", json!(start.booked())),
        ("not_before", json!(start.not_before())),
    ];
    for (name, value) in later_fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
    {
        fields[name] = value;
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{Lookups, Submission, intake};
    use crate::facts::{Code, Note};
    use crate::fixtures::{KEY, World};
    use crate::identity::Caller;
    use crate::request::Body;

    fn request(body: Value) -> Result<Box<Request>, Refusal> {
        Body::parse(&body.to_string())
            .unwrap()
            .into_reserve()
            .command
            .request
    }

    #[test]
    fn fingerprints_are_those_of_the_first_release() {
        let plain = json!({"gpu_type": "h100", "github_user": "dev"});
        let full = json!({"gpu_type": "h100", "gpu_count": 8, "nodes": 2, "duration_hours": 1.5, "efa": "required",
            "ssh_public_keys": [KEY], "image": "team/train:1", "env": {"B": "é", "A": "1"},
            "node_labels": {"rack": "7"}, "disk_name": "home"});
        assert_eq!(
            fingerprint(&request(plain)),
            "2fbdd09df4455fcbb2fadb0ee2be03a2"
        );
        assert_eq!(
            fingerprint(&request(full)),
            "612f9aa1801f51aeb475f0789211a7dd"
        );
    }

    #[test]
    fn a_refusal_in_new_words_is_still_a_repeat() {
        let world = World::h100(1, "");
        let submission = |user, request| Submission {
            job: None,
            id: "a".into(),
            name: None,
            caller: Caller::named(user),
            request,
        };
        let old = submission(
            "dev",
            Err(Note::new(Code::UnknownField, "An earlier version's words.").into()),
        );
        let record = intake(
            &old,
            &Lookups::default(),
            &world.pool,
            &world.settings,
            world.now,
        )
        .into_record();
        let again = request(json!({"gpu_type": "h100", "github_user": "dev", "gpus": 8}));
        let repeat = submission("dev", again.clone())
            .as_repeat_of(record.clone())
            .unwrap();
        assert_eq!(repeat.reason, Some(again.clone().unwrap_err().note()));
        assert_eq!(
            submission("another", again).as_repeat_of(record.clone()),
            None
        );
        let valid = request(json!({"gpu_type": "h100", "github_user": "dev"}));
        assert_eq!(submission("dev", valid).as_repeat_of(record), None);
    }
}
