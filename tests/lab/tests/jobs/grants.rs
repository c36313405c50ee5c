//! berth's signatures, and the pod's own uploader, against an S3 server that checks them.

use anyhow::{Result, ensure};
use berth_aws::S3Bucket;
use berth_engine::Bucket;
use berth_lab::aws::Aws;
use berth_lab::{Sandbox, checkout, tools};
use serde_json::{Value, json};

/// Uploads with the grant, and prints what it then reads from the grant's URLs.
const AS_A_POD: &str = "
import json, sys, job_bucket
job_bucket.PATIENCE_SECONDS = 0
job_bucket.grant = lambda: json.loads(sys.argv[1])
job_bucket.upload('node-0/a b+c', b'x' * int(sys.argv[2]))
print(job_bucket.FolderReader().read(9).decode())
";

async fn start_s3(sandbox: &Sandbox) -> Result<Aws> {
    let keys =
        json!([{"accessKey": berth_lab::aws::ROOT_KEY, "secretKey": berth_lab::aws::ROOT_KEY}]);
    sandbox.write(
        "s3.json",
        json!({"identities": [{"name": "berth", "credentials": keys, "actions": ["Admin"]}]})
            .to_string(),
    )?;
    let port = sandbox.port()?;
    let mut weed = sandbox.command(tools::SEAWEEDFS.program("weed").await?);
    weed.args([
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]);
    weed.args([
        "-master.raftHashicorp",
        "-master.electionTimeout=1s",
        "-master.volumeSizeLimitMB=100",
        "-volume.max=20",
    ]);
    weed.args([
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
    ]);
    weed.arg(format!("-s3.port={port}"));
    for flag in [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ] {
        weed.arg(format!("-{flag}={}", sandbox.port()?));
    }
    sandbox.serve("seaweedfs", &mut weed)?;
    sandbox.wait_for_port("seaweedfs", port).await?;

    let s3 = Aws::at(port);
    let mut create = sandbox.command(tools::PYTHON.program("python").await?);
    create.envs(s3.environment()).args([
        "-c",
        "import boto3; boto3.client('s3').create_bucket(Bucket='jobs')",
    ]);
    berth_lab::command::output(&mut create.into()).await?;
    Ok(s3)
}

#[tokio::test]
async fn a_grant_reaches_its_own_prefix_and_nothing_else() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = start_s3(&sandbox).await?.config();
    // This installs the TLS provider, without which no HTTP client can be built.
    drop(berth_aws::config_loader());
    let failed = |error| anyhow::anyhow!("{error}");
    let bucket = S3Bucket::new(&config, "jobs").map_err(failed)?;
    let as_a_pod = async |grant: &Value, bytes: u64| {
        let mut python = sandbox.command(tools::PYTHON.program("python").await?);
        python.env("PYTHONPATH", checkout::path("shared/cluster/pod"));
        python.args(["-B", "-c", AS_A_POD, &grant.to_string(), &bytes.to_string()]);
        berth_lab::command::output(&mut python.into()).await
    };
    let form = bucket
        .upload_form("jobs/mine/", None)
        .await
        .map_err(failed)?;
    let own = "jobs/mine/node-0/a b+c";
    let url = bucket.download_url(own, None).await.map_err(failed)?;
    let grant =
        json!({"url": form.url, "fields": form.fields, "prefix": "jobs/mine/", "folder": [url]});

    let read = sandbox
        .wait_until("SeaweedFS takes an upload", async || {
            as_a_pod(&grant, 3).await
        })
        .await?;
    assert_eq!(read.trim(), "xxx");

    let changed = |pointer: &str, value: &str| {
        let mut grant = grant.clone();
        grant
            .pointer_mut(pointer)
            .into_iter()
            .for_each(|old| *old = value.into());
        grant
    };
    for (what, grant, bytes) in [
        ("another prefix", changed("/prefix", "jobs/theirs/"), 3),
        (
            "a forged signature",
            changed("/fields/x-amz-signature", &"0".repeat(64)),
            3,
        ),
        (
            "another object",
            changed("/folder/0", &url.replace("mine", "theirs")),
            3,
        ),
        ("too large a part", grant.clone(), (64 << 20) + 1),
    ] {
        let outcome = as_a_pod(&grant, bytes)
            .await
            .map_err(|error| format!("{error:#}"));
        // SeaweedFS answers 307 to a form that breaks its policy, where S3 answers 403.
        let is_refused = |error: &String| {
            ["answered 403", "answered 307", "EntityTooLarge"]
                .iter()
                .any(|cause| error.contains(cause))
        };
        ensure!(
            outcome.as_ref().is_err_and(is_refused),
            "{what}: {outcome:?}"
        );
    }
    let listed = bucket
        .list("jobs/", Some("jobs/a"), 10)
        .await
        .map_err(failed)?;
    assert_eq!(listed.objects, [(own.to_owned(), 3)]);
    Ok(())
}
