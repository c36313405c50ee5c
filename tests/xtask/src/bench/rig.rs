//! A lab in which the benchmark invokes the functions itself, so that it knows what each did and
//! when.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_cluster::manifests::{self, Manifest, SshKeys};
use berth_cluster::{ApiServer, Installation};
use berth_core::reservation::{Record, Status};
use berth_lab::aws::ROOT_KEY;
use berth_lab::cluster::NAMESPACE;
use berth_lab::{Delivery, Lab, checkout, command, failed_message_ids, sqs_event, tools};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::function::Function;

pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";

pub struct Rig<'a> {
    pub lab: &'a Lab,
    /// The template's default for `QueueConcurrency`.
    pub concurrency: usize,
    packages: PathBuf,
    /// Where the functions find AWS. It is a relay that counts their calls.
    endpoint: String,
    aws_calls: Arc<AtomicUsize>,
}

/// A processor and a reconciler.
pub struct Pair(pub Function, pub Function);

pub fn reserve(id: &str, gpu_count: u32, key: &str) -> Delivery {
    request(id, key, json!({"gpu_count": gpu_count}))
}

/// A request for h100 with these other fields.
pub fn request(id: &str, key: &str, mut fields: Value) -> Delivery {
    fields["reservation_id"] = id.into();
    fields["user_id"] = "bench".into();
    fields["gpu_type"] = "h100".into();
    fields["ssh_public_keys"] = json!([key]);
    Delivery::new(fields)
}

pub fn cancellation(id: &str) -> Delivery {
    Delivery::new(json!({"type": "cancellation", "reservation_id": id, "user_id": "bench"}))
}

impl<'a> Rig<'a> {
    pub async fn new(lab: &'a Lab, packages: &Path) -> Result<Self> {
        lab.cluster.admit("bench", ROOT_KEY, ROOT_KEY)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let aws_calls = Arc::default();
        let endpoint = format!("http://{}", listener.local_addr()?);
        let packages = packages.to_owned();
        let ministack = lab.stack.aws.endpoint().replace("http://", "");
        let count = Arc::clone(&aws_calls);
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, ministack.clone(), Arc::clone(&count)));
            }
        });
        let rig = Self {
            lab,
            concurrency: template_concurrency()?,
            packages,
            endpoint,
            aws_calls,
        };
        rig.table_script(&["silence"]).await?;
        Ok(rig)
    }

    pub async fn table_script(&self, arguments: &[&str]) -> Result<()> {
        let mut python = self
            .lab
            .sandbox
            .command(tools::PYTHON.program("python").await?);
        python
            .envs(self.lab.stack.aws.environment())
            .arg(checkout::script("bench_table.py"))
            .args(arguments);
        command::output(&mut python.into()).await.map(drop)
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        self.packages.join(name).join("bootstrap")
    }

    pub async fn start(&self, name: &str) -> Result<Function> {
        let (Lab { sandbox, stack, .. }, mut function) =
            (self.lab, self.lab.sandbox.command(self.binary(name)));
        function
            .envs(&stack.outputs.function_environment)
            .envs(stack.aws.environment());
        function.envs([
            ("AWS_ENDPOINT_URL", &*self.endpoint),
            ("BERTH_WATCH_SECONDS", "45"),
        ]);
        function.stdout(
            File::options()
                .create(true)
                .append(true)
                .open(sandbox.logs().join(format!("bench-{name}.log")))?,
        );
        Function::start(function).await
    }

    pub async fn pair(&self) -> Result<Pair> {
        Ok(Pair(
            self.start("processor").await?,
            self.start("reconciler").await?,
        ))
    }

    pub fn aws_calls(&self) -> usize {
        self.aws_calls.load(Ordering::Relaxed)
    }

    /// The API server's own count of the requests for pods, Secrets and Services so far, as a profile.
    pub async fn kubernetes_calls(&self) -> Result<BTreeMap<String, u64>> {
        let metrics = self.lab.cluster.kubectl(&["get", "--raw=/metrics"]).await?;
        let mut calls = BTreeMap::new();
        for line in metrics
            .lines()
            .filter_map(|line| line.strip_prefix("apiserver_request_total{"))
        {
            let (labels, count) = line.rsplit_once("} ").context("a metric has no value")?;
            let label = |name: &str| {
                labels
                    .split(',')
                    .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            };
            let [verb, resource, subresource, code] = ["verb", "resource", "subresource", "code"]
                .map(|name| label(name).unwrap_or_default().trim_matches('"'));
            if ["pods", "secrets", "services"].contains(&resource) {
                *calls
                    .entry(format!("{verb} {resource}/{subresource} {code}"))
                    .or_default() += count.parse::<u64>()?;
            }
        }
        Ok(calls)
    }

    pub async fn process(&self, processor: &mut Function, batch: &[Delivery]) -> Result<()> {
        let failed = failed_message_ids(&processor.invoke(&sqs_event(batch)).await?)?;
        ensure!(failed.is_empty(), "the processor failed {failed:?}");
        Ok(())
    }

    /// The wake-ups that are waiting, as one event. They are taken off their queue.
    pub async fn wake_ups(&self) -> Result<Option<Value>> {
        let sqs = self.lab.stack.sqs();
        let queue = &self.lab.stack.outputs.wake_queue_url;
        let receive = sqs
            .receive_message()
            .queue_url(queue)
            .max_number_of_messages(10)
            .visibility_timeout(3600);
        let bodies = receive
            .send()
            .await?
            .messages
            .into_iter()
            .flatten()
            .filter_map(|message| message.body);
        let batch: Vec<_> = bodies.map(Delivery::new).collect();
        Ok((!batch.is_empty()).then(|| sqs_event(&batch)))
    }

    /// One message through the processor, and its wake-up through the reconciler.
    pub async fn carry(
        &self,
        Pair(processor, reconciler): &mut Pair,
        message: Delivery,
    ) -> Result<()> {
        self.process(processor, &[message]).await?;
        reconciler
            .invoke(
                &self
                    .wake_ups()
                    .await?
                    .context("the processor sent no wake-up")?,
            )
            .await
            .map(drop)
    }

    pub async fn active(&self, id: &str) -> Result<Record> {
        let record = self
            .lab
            .stack
            .record(id)
            .await?
            .context("it has no record")?;
        ensure!(
            record.summary.status() == Status::Active,
            "{id} is not active: {:?}",
            record.history
        );
        Ok(record)
    }

    pub async fn cancel(&self, pair: &mut Pair, id: &str) -> Result<()> {
        self.carry(pair, cancellation(id)).await
    }

    /// Gives wake-ups to as many reconcilers as the stack allows, until one fails.
    pub async fn run_reconcilers(&self) -> Result<()> {
        let reconciling = async |_| -> Result<()> {
            let mut reconciler = self.start("reconciler").await?;
            loop {
                match self.wake_ups().await? {
                    Some(event) => drop(reconciler.invoke(&event).await?),
                    None => tokio::time::sleep(Duration::from_millis(250)).await,
                }
            }
        };
        try_join_all((0..self.concurrency).map(reconciling))
            .await
            .map(drop)
    }

    /// Ticks once a minute, until one fails.
    pub async fn run_ticks(&self) -> Result<()> {
        let mut reconciler = self.start("reconciler").await?;
        let mut schedule = tokio::time::interval(Duration::from_mins(1));
        loop {
            schedule.tick().await;
            reconciler.invoke(&json!({})).await?;
        }
    }

    /// The cluster as someone sees it who does without berth.
    pub fn direct(&self) -> ApiServer {
        ApiServer::new(
            self.lab.cluster.admin.clone(),
            Installation {
                name: "direct".into(),
                namespace: NAMESPACE.into(),
            },
        )
    }
}

fn template_concurrency() -> Result<usize> {
    let template = std::fs::read_to_string(checkout::path("template.yaml"))?;
    let mut parameter = template
        .lines()
        .map(str::trim)
        .skip_while(|line| *line != "QueueConcurrency:");
    let default = parameter.find_map(|line| line.strip_prefix("Default: "));
    Ok(default
        .context("QueueConcurrency has no default")?
        .parse()?)
}

/// The objects that berth made for this record, without the gate that only berth needs.
pub fn same_objects(record: &Record, cluster: &ApiServer, keys: &SshKeys) -> Vec<Manifest> {
    let mut objects = manifests::build(record, berth_cluster::Cluster::installation(cluster), keys);
    for spec in objects.iter_mut().filter_map(Manifest::pod_spec_mut) {
        spec.scheduling_gates = None;
    }
    objects
}

/// Each of the SDK's calls begins a new read, since it waits for one answer before it sends the
/// next.
async fn relay(mut near: TcpStream, address: String, calls: Arc<AtomicUsize>) -> Result<()> {
    let mut far = TcpStream::connect(address).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut requests, mut to_caller), (mut replies, mut to_aws)) = (near.split(), far.split());
    let forward = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            calls.fetch_add(
                buffer[..length].starts_with(b"POST /").into(),
                Ordering::Relaxed,
            );

            to_aws.write_all(&buffer[..length]).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        done = forward => done,
        done = tokio::io::copy(&mut replies, &mut to_caller) => Ok(done.map(drop)?),
    }
}
