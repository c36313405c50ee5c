//! One installation by SAM and one by the CDK, in one account and one cluster.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::{Record, Status};
use berth_lab::aws::Aws;
use berth_lab::{Cluster, FakeNode, Kubelet, Sandbox, Stack, checkout, command, package, tools};
use serde_json::{Value, json};

use crate::tool;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";

struct Account {
    sandbox: Sandbox,
    aws: Aws,
    cluster: Cluster,
    build: PathBuf,
}

impl Account {
    async fn sam(&self, overrides: &[&str]) -> Result<Stack> {
        let mut sam = tool(&self.sandbox, tools::SAM.bin().await?, "sam")?;
        sam.envs(self.aws.environment())
            .env("SAM_CLI_POLL_DELAY", "0.2")
            .current_dir(&self.build);
        sam.args([
            "deploy",
            "--stack-name=by-sam",
            "--resolve-s3",
            "--capabilities=CAPABILITY_IAM",
        ]);
        sam.arg("--parameter-overrides")
            .args(package::parameters(&self.cluster.address, 10))
            .args(overrides);
        command::output(&mut sam).await?;
        self.adopt("by-sam", "team = 'a'").await
    }

    /// Runs the CDK's command on the example app, with these parameters of the template.
    async fn run_cdk(&self, parameters: &Value, arguments: &[&str]) -> Result<String> {
        let address = &self.cluster.address;
        let context = [
            "stack=by-cdk".to_owned(),
            "clusterName=lab".to_owned(),
            format!("clusterEndpoint={}", address.endpoint),
            format!("clusterCa={}", address.authority),
            format!("parameters={parameters}"),
            format!("build={}", self.build.display()),
        ];
        let mut cdk = tool(&self.sandbox, tools::NODE.bin().await?, "npx")?;
        cdk.envs(self.aws.environment())
            .env("AWS_ENDPOINT_URL_S3", self.aws.endpoint());
        cdk.current_dir(checkout::path("infra/cdk"))
            .args(["--offline", "cdk"])
            .args(arguments);
        command::output(cdk.args(context.iter().flat_map(|pair| ["-c", pair]))).await
    }

    /// Subnets without groups are refused at once, and the CDK takes both lists in SAM's spelling.
    async fn check_vpc_parameters(&self) -> Result<()> {
        let refusal = self
            .sam(&["SubnetIds=subnet-a,subnet-b"])
            .await
            .err()
            .context("subnets alone were accepted")?;
        assert!(
            format!("{refusal:#}").contains("Give SecurityGroupIds with SubnetIds"),
            "{refusal:#}"
        );

        let assembly = self.sandbox.state().join("vpc.out");
        let lists = json!({"SubnetIds": "subnet-a, subnet-b", "SecurityGroupIds": ["sg-a"]});
        self.run_cdk(
            &lists,
            &["synth", "--quiet", "--output", &assembly.to_string_lossy()],
        )
        .await?;
        let template: Value =
            serde_json::from_str(&fs::read_to_string(assembly.join("by-cdk.template.json"))?)?;
        assert_eq!(
            template["Resources"]["Processor"]["Properties"]["VpcConfig"]["Fn::If"][1],
            json!({"SubnetIds": ["subnet-a", "subnet-b"], "SecurityGroupIds": ["sg-a"]})
        );
        // With a subnet of another stack in it, CloudFormation would refuse the rule.
        assert!(
            !template["Rules"].to_string().contains("subnet-a"),
            "{}",
            template["Rules"]
        );
        Ok(())
    }

    async fn cdk(&self, log_days: u32) -> Result<Stack> {
        let parameters = json!({
            "Namespace": "second", "WatchSeconds": "10", "CreateAccessEntries": "false",
            "LogRetentionDays": log_days.to_string(),
        });
        let assembly = self.sandbox.state().join("cdk.out");
        let cdk = async |arguments: &[&str]| self.run_cdk(&parameters, arguments).await;
        let is_new = !assembly.exists();
        let assembly = assembly.to_string_lossy();
        // As the manual has it: no account or region is named, and the app runs. That leaves the
        // assembly to deploy.
        if is_new {
            cdk(&["bootstrap", "--output", &assembly]).await?;
        } else {
            cdk(&["synth", "--quiet", "--output", &assembly]).await?;
        }
        cdk(&["deploy", "--app", &assembly, "--require-approval=never"]).await?;
        self.adopt("by-cdk", "team = 'b'").await
    }

    async fn adopt(&self, name: &str, label: &str) -> Result<Stack> {
        let stack = Stack::adopt(
            &self.sandbox,
            &self.aws,
            name,
            &self.cluster.address.endpoint,
        )
        .await?;
        stack
            .configure(&format!("hosts.selector = {{ {label} }}"))
            .await?;
        Ok(stack)
    }

    async fn reserve(&self, stack: &Stack, id: &str, gpu_count: u32) -> Result<Record> {
        let request = json!({
            "reservation_id": id,
            "gpu_type": "h100",
            "gpu_count": gpu_count,
            "ssh_public_keys": [KEY],
        });
        stack.send(request).await?;
        let is_active = async || {
            let record = stack.record(id).await?.context("it has no record")?;
            ensure!(
                record.summary.status() == Status::Active,
                "{:?}",
                record.history
            );
            Ok(record)
        };
        self.sandbox
            .wait_until(&format!("{id} is active"), is_active)
            .await
    }

    /// Namespace, name and UID.
    async fn pods(&self) -> Result<String> {
        let columns =
            "--output=custom-columns=A:.metadata.namespace,B:.metadata.name,C:.metadata.uid";
        self.cluster
            .kubectl(&["get", "pods", "--all-namespaces", "--no-headers", columns])
            .await
    }
}

/// npm needs the user's own settings, to find its registry.
async fn install_and_check_the_construct() -> Result<()> {
    let bin = tools::NODE.bin().await?;
    let path = format!("{}:{}", bin.display(), std::env::var("PATH")?);
    for arguments in [
        &["ci", "--no-audit", "--no-fund"][..],
        &["run", "build"],
        &["run", "lint"],
    ] {
        let mut npm = tokio::process::Command::new(bin.join("npm"));
        let ran = npm
            .env("PATH", &path)
            .current_dir(checkout::path("infra/cdk"))
            .args(arguments)
            .output()
            .await?;
        ensure!(
            ran.status.success(),
            "npm {arguments:?}: {}{}",
            ran.stdout.escape_ascii(),
            ran.stderr.escape_ascii()
        );
    }
    Ok(())
}

/// The name of every metric in the functions' logs, each line of which must be whole by
/// CloudWatch's rules.
fn metrics(sandbox: &Sandbox) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for log in ["processor.log", "reconciler.log"] {
        for line in fs::read_to_string(sandbox.logs().join(log))?
            .lines()
            .filter(|line| line.contains("\"_aws\""))
        {
            let line: Value = serde_json::from_str(line)?;
            let directive = &line["_aws"]["CloudWatchMetrics"][0];
            let list = |value: &Value| value.as_array().cloned().context("it is not a list");
            ensure!(
                line["_aws"]["Timestamp"].is_u64() && directive["Namespace"] == "berth",
                "{line}"
            );
            for dimension in list(&directive["Dimensions"][0])? {
                ensure!(
                    line[dimension.as_str().unwrap_or_default()].is_string(),
                    "{line}"
                );
            }
            for metric in list(&directive["Metrics"])? {
                let name = metric["Name"].as_str().unwrap_or_default();
                ensure!(line[name].is_number(), "{line}");
                names.insert(name.to_owned());
            }
        }
    }
    Ok(names)
}

#[tokio::test]
async fn each_serves_its_own_queue_and_a_redeploy_touches_no_reservation() -> Result<()> {
    tokio::try_join!(install_and_check_the_construct(), tools::SAM.bin())?;
    let sandbox = Sandbox::new()?;
    let (build, aws, cluster) = tokio::try_join!(
        package::build(&sandbox),
        Aws::start(&sandbox),
        Cluster::start(&sandbox)
    )?;
    let _kubelet = Kubelet::start(&sandbox, &cluster)?;
    cluster.apply_infra("second").await?;
    for team in ["a", "b"] {
        cluster
            .add_node(&FakeNode::new("p5.48xlarge")?.label("team", team))
            .await?;
    }
    let account = Account {
        sandbox,
        aws,
        cluster,
        build,
    };

    let stacks: [_; 2] = tokio::try_join!(account.sam(&[]), account.cdk(30))?.into();

    // The same id in both, which must not be the same reservation.
    let before = [
        account.reserve(&stacks[0], "same", 4).await?,
        account.reserve(&stacks[1], "same", 2).await?,
    ];
    assert_ne!(
        before[0].summary.seats()[0].host,
        before[1].summary.seats()[0].host
    );
    let pods = account.pods().await?;
    assert_eq!(
        pods.lines()
            .filter_map(|line| line.split(' ').next())
            .collect::<Vec<_>>(),
        ["berth", "second"]
    );

    // New code and a new parameter.
    for function in ["Processor", "Reconciler", "Api"] {
        fs::write(account.build.join(function).join("release"), "2")?;
    }
    let stacks: [_; 2] =
        tokio::try_join!(account.sam(&["LogRetentionDays=7"]), account.cdk(7))?.into();

    for (stack, before) in stacks.iter().zip(before) {
        stack.tick().await?;
        assert_eq!(stack.record("same").await?, Some(before));
    }
    assert_eq!(account.pods().await?, pods);
    for stack in &stacks {
        account.reserve(stack, "later", 1).await?;
    }
    account.check_vpc_parameters().await?;

    let template = fs::read_to_string(checkout::path("template.yaml"))?;
    let emitted = metrics(&account.sandbox)?;
    assert_eq!(
        Vec::from_iter(&emitted),
        [
            "Gpus",
            "GpusInUse",
            "OverdueSeconds",
            "Problems",
            "QueueDepth",
            "ReadySeconds",
            "Ticks",
            "WaitSeconds"
        ]
    );
    for name in emitted {
        assert!(
            template.contains(&format!("MetricName=\\\"{name}\\\""))
                || template.contains(&format!("MetricName: {name}\n")),
            "{name}"
        );
    }
    Ok(())
}
