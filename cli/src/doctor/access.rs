//! What the cluster would let berth do. The API server is asked, so nothing is guessed from roles
//! or labels.

use anyhow::{Context, Result};
use berth_cluster::manifests::{self, SshKeys};
use berth_cluster::{Installation, ObjectKind};
use berth_core::settings::Settings;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Faults;

const RBAC: &[u8] = include_bytes!("../../../infra/kubernetes/rbac.yaml");

#[derive(Deserialize)]
struct Role {
    kind: String,
    #[serde(default)]
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    api_groups: [String; 1],
    resources: Vec<String>,
    verbs: Vec<String>,
}

async fn post(client: &kube::Client, path: &str, body: &Value) -> Result<kube::Result<Value>> {
    let request = http::Request::post(path).header("content-type", "application/json");
    Ok(client
        .request(request.body(body.to_string().into_bytes())?)
        .await)
}

async fn allows(client: &kube::Client, mut review: Value, attributes: Value) -> Result<bool> {
    review["spec"]["resourceAttributes"] = attributes;
    let plural = format!(
        "{}s",
        review["kind"].as_str().unwrap_or_default().to_lowercase()
    );
    let answer = post(
        client,
        &format!("/apis/authorization.k8s.io/v1/{plural}"),
        &review,
    )
    .await?;
    Ok(answer.context("the access review failed")?["status"]["allowed"] == true)
}

pub async fn rbac(client: &kube::Client, installation: &Installation, group: &str) -> Faults {
    let review = json!({"kind": "SubjectAccessReview", "spec": {"groups": [group]}});
    let mut missing = Vec::new();
    for document in berth_input::documents(RBAC)? {
        let Role { kind, rules } = serde_json::from_str(&document.json)?;
        let namespace = (kind == "Role").then_some(&installation.namespace);
        for Rule {
            api_groups: [api_group],
            resources,
            verbs,
        } in &rules
        {
            for (resource, verb) in resources
                .iter()
                .flat_map(|one| verbs.iter().map(move |verb| (one, verb)))
            {
                let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
                let attributes = json!({
                    "namespace": namespace, "group": api_group, "resource": kind, "subresource": part, "verb": verb,
                });
                if !allows(client, review.clone(), attributes).await? {
                    missing.push(format!(
                        "{verb} {resource}{}",
                        if namespace.is_none() {
                            " everywhere"
                        } else {
                            ""
                        }
                    ));
                }
            }
        }
    }
    let fault = format!(
        "The group {group} may not {}. Run `kubectl apply -k infra/kubernetes`, with `namespace: \
         {}` in its kustomization.yaml.",
        missing.join(", "),
        installation.namespace
    );
    Ok((!missing.is_empty()).then_some(fault).into_iter().collect())
}

/// Creates the pod of a whole host with EFA as a dry run, which also runs the admission webhooks.
pub async fn pod_security(
    client: &kube::Client,
    installation: &Installation,
    settings: &Settings,
) -> Faults {
    let namespace = &installation.namespace;
    let own_right = json!({"namespace": namespace, "resource": "pods", "verb": "create"});
    let may_try = allows(
        client,
        json!({"kind": "SelfSubjectAccessReview"}),
        own_right,
    )
    .await?;
    anyhow::ensure!(
        may_try,
        "you may not create pods in {namespace}, even as a dry run"
    );

    let sample = berth_core::sample::whole_host(settings)
        .context("the catalogue has no host to try pods for")?;
    let objects = manifests::build(&sample, installation, &SshKeys::generate()?);
    let pod = objects
        .into_iter()
        .find(|object| object.kind() == ObjectKind::Pod)
        .context("there is no pod to try")?;
    let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
    let mut outcome = post(client, &path, &pod.to_json()).await?;
    if let Err(kube::Error::Api(status)) = &outcome
        && let Some(plain) = pod.without_missing_class(&status.message, installation)
    {
        outcome = post(client, &path, &plain.to_json()).await?;
    }
    match outcome {
        Ok(_) => Ok(Vec::new()),
        Err(kube::Error::Api(status))
            if status.code == 403 && status.message.contains(" quota: ") =>
        {
            Ok(vec![format!(
                "A ResourceQuota in {namespace} refuses berth's pods. Raise or delete it. \
                 Kubernetes said: {}",
                status.message
            )])
        }
        Err(kube::Error::Api(status)) if [400, 403, 404, 422].contains(&status.code) => {
            Ok(vec![format!(
                "The cluster refuses berth's pods. `kubectl apply -k infra/kubernetes` makes the \
                 namespace, with pod-security.kubernetes.io/enforce=privileged; with \
                 efa.host_network = false, baseline is enough. Kubernetes said: {}",
                status.message
            )])
        }
        Err(error) => Err(error).context("cannot try a pod"),
    }
}

async fn exists(client: &kube::Client, path: &str) -> Result<bool> {
    match client
        .request::<Value>(http::Request::get(path).body(Vec::new())?)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

pub async fn priority_classes(
    client: &kube::Client,
    installation: &Installation,
    settings: &Settings,
) -> Faults {
    let of_reservations = (
        manifests::priority_class(installation),
        "any job with a priority can preempt a reservation",
    );
    let of_placeholders = (
        manifests::placeholder_priority_class(installation),
        "no new host is asked for",
    );
    let mut faults = Vec::new();
    for (name, harm) in [of_reservations]
        .into_iter()
        .chain((!settings.hosts.autoscaled.is_empty()).then_some(of_placeholders))
    {
        let path = format!("/apis/scheduling.k8s.io/v1/priorityclasses/{name}");
        if !exists(client, &path)
            .await
            .context("cannot read the PriorityClasses")?
        {
            faults.push(format!(
                "The PriorityClass {name} is missing, so {harm}. Run `kubectl apply -k \
                 infra/kubernetes`."
            ));
        }
    }
    Ok(faults)
}

/// Checks that the objects named in the settings exist. Otherwise pods would stay pending until
/// they time out.
pub async fn storage(
    client: &kube::Client,
    installation: &Installation,
    Settings { storage, pods, .. }: &Settings,
) -> Faults {
    let here = format!("/api/v1/namespaces/{}", installation.namespace);
    let class = storage.class.iter().map(|name| {
        (
            "storage class",
            "/apis/storage.k8s.io/v1/storageclasses".to_owned(),
            name,
        )
    });
    let claims = pods.mounts.iter().map(|mount| {
        (
            "claim",
            format!("{here}/persistentvolumeclaims"),
            &mount.claim,
        )
    });
    let account = pods
        .service_account
        .iter()
        .map(|name| ("service account", format!("{here}/serviceaccounts"), name));
    let mut faults = Vec::new();
    for (kind, path, name) in class.chain(claims).chain(account) {
        if !exists(client, &format!("{path}/{name}"))
            .await
            .with_context(|| format!("cannot read the {kind} {name}"))?
        {
            faults.push(format!(
                "The settings name the {kind} {name}, which does not exist. Create it, or fix the \
                 settings."
            ));
        }
    }
    Ok(faults)
}

/// The pod spec of every DaemonSet.
pub async fn daemons(client: &kube::Client) -> Result<Vec<Value>> {
    let list = client
        .request::<Value>(http::Request::get("/apis/apps/v1/daemonsets").body(Vec::new())?)
        .await;
    let list = list.context("cannot list the DaemonSets")?;
    let sets = list["items"].as_array().into_iter().flatten();
    Ok(sets
        .map(|set| set["spec"]["template"]["spec"].clone())
        .collect())
}
