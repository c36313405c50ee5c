//! Signing in to the cluster with AWS credentials.

use anyhow::Result;
use aws_credential_types::Credentials;
use berth_cluster::eks;
use berth_lab::aws::REGION;
use berth_lab::cluster::CLUSTER_NAME;
use berth_lab::{Cluster, Sandbox, checkout, command, tools};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::Api;
use kube::api::ListParams;

const KEY_ID: &str = "ASIAEXAMPLE";
const SECRET: &str = "an/example+secret";
/// With every character that base64 and URLs disagree about.
const SESSION_TOKEN: &str = "an/example+session==";

async fn botocore_token(
    sandbox: &Sandbox,
    cluster: &str,
    time: Timestamp,
    key: &[&str],
) -> Result<String> {
    let mut python = sandbox.command(tools::PYTHON.program("python").await?);
    python
        .arg(checkout::script("eks_token.py"))
        .args([cluster, REGION, &time.as_second().to_string()])
        .args(key);
    Ok(command::output(&mut python.into()).await?.trim().to_owned())
}

fn status<T>(outcome: kube::Result<T>) -> Result<u16> {
    match outcome {
        Ok(_) => Ok(200),
        Err(kube::Error::Api(status)) => Ok(status.code),
        Err(error) => Err(error.into()),
    }
}

fn our_token(
    cluster: &str,
    time: Timestamp,
    secret: &str,
    session_token: Option<&str>,
) -> Result<String> {
    let credentials = Credentials::new(
        KEY_ID,
        secret,
        session_token.map(str::to_owned),
        None,
        "test",
    );
    eks::token(cluster, REGION, credentials, time.into()).map_err(anyhow::Error::from_boxed)
}

#[tokio::test]
async fn our_token_is_the_one_that_botocore_signs() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let time: Timestamp = "2026-02-28T23:59:59Z".parse()?;

    for session_token in [None, Some(SESSION_TOKEN)] {
        let key: Vec<_> = [KEY_ID, SECRET].into_iter().chain(session_token).collect();
        let theirs = botocore_token(&sandbox, "gpus", time, &key).await?;
        assert_eq!(our_token("gpus", time, SECRET, session_token)?, theirs);
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_takes_only_a_fresh_token_for_its_own_cluster() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let cluster = Cluster::start(&sandbox).await?;
    cluster.admit("tester", KEY_ID, SECRET)?;
    let now = Timestamp::now();

    for (case, name, time, secret, expected) in [
        ("a good token", CLUSTER_NAME, now, SECRET, 200),
        ("another cluster's", "other", now, SECRET, 401),
        ("a wrong secret key", CLUSTER_NAME, now, "wrong", 401),
        (
            "an old token",
            CLUSTER_NAME,
            now - SignedDuration::from_mins(16),
            SECRET,
            401,
        ),
    ] {
        let token = our_token(name, time, secret, Some(SESSION_TOKEN))?;
        let nodes = Api::<Node>::all(cluster.address.client(&token).await?);
        assert_eq!(
            status(nodes.list(&ListParams::default()).await)?,
            expected,
            "{case}"
        );
    }

    let token = our_token(CLUSTER_NAME, now, SECRET, None)?;
    let foreign_secrets =
        Api::<Secret>::namespaced(cluster.address.client(&token).await?, "kube-system");
    assert_eq!(
        status(foreign_secrets.list(&ListParams::default()).await)?,
        403
    );
    Ok(())
}
