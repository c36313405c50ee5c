//! template.yaml, deployed into ministack with the debug binaries.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::{QueueAttributeName, SendMessageBatchRequestEntry};
use berth_core::reservation::Record;
use berth_core::settings::Settings;
use berth_store::{DynamoTable, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::aws::{self, Aws};
use crate::{
    ClusterAddress, Delivery, Sandbox, Version, checkout, command, failed_message_ids, package,
    sqs_event, tools,
};

const STACK_NAME: &str = "berth-lab";
/// Made-up nodes answer at once, so a long watch would only keep a test with a held pod waiting.
const WATCH_SECONDS: u32 = 10;

/// A deployed stack. It is plain data, so another process can be handed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stack {
    /// The account that it lives in.
    pub aws: Aws,
    /// The names of its parts.
    pub outputs: Outputs,
    /// What the lab needs in every settings document.
    base_settings: String,
}

/// The template's outputs, and the variables that it gives the functions.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Outputs {
    pub api_url: String,
    pub request_queue_url: String,
    pub dead_letter_queue_url: String,
    pub wake_queue_url: String,
    pub table_name: String,
    /// The first release has none.
    pub event_topic_arn: Option<String>,
    pub processor_function: String,
    pub reconciler_function: String,
    pub api_function: String,
    pub user_policy_arn: String,
    pub gpu_dev_user_policy_arn: Option<String>,
    pub admin_policy_arn: String,
    pub table_policy_arn: String,
    pub installation: String,
    pub kubernetes_group: String,
    pub function_environment: BTreeMap<String, String>,
}

/// What to deploy.
pub(crate) struct Deployment<'a> {
    pub version: &'a Version,
    pub watch_seconds: u32,
    /// More of the stack's parameters, each as NAME=VALUE.
    pub parameters: &'a [&'a str],
    /// Settings that [`Stack::configure`] will keep.
    pub settings: &'a str,
}

impl<'a> Deployment<'a> {
    fn of(version: &'a Version) -> Self {
        Self {
            version,
            watch_seconds: WATCH_SECONDS,
            parameters: &[],
            settings: "",
        }
    }
}

impl Outputs {
    /// What an admin needs for every command, `berth replay` included.
    pub fn admin_policies(&self) -> [&str; 3] {
        [
            &self.user_policy_arn,
            &self.admin_policy_arn,
            &self.table_policy_arn,
        ]
    }
}

impl Stack {
    /// A stack whose functions reach neither a cluster nor GitHub, for tests of the table and the
    /// queues.
    pub async fn alone(sandbox: &Sandbox) -> Result<Self> {
        Self::alone_at(sandbox, &Version::Checkout).await
    }

    /// The same, for any version of berth.
    pub async fn alone_at(sandbox: &Sandbox, version: &Version) -> Result<Self> {
        let nobody = ClusterAddress::unreachable(sandbox)?;
        Self::deploy_with(sandbox, &nobody, &nobody.endpoint, Deployment::of(version)).await
    }

    /// Builds the functions, starts ministack and deploys into it.
    pub async fn deploy(
        sandbox: &Sandbox,
        cluster: &ClusterAddress,
        github_url: &str,
    ) -> Result<Self> {
        Self::deploy_with(
            sandbox,
            cluster,
            github_url,
            Deployment::of(&Version::Checkout),
        )
        .await
    }

    pub(crate) async fn deploy_with(
        sandbox: &Sandbox,
        cluster: &ClusterAddress,
        github_url: &str,
        deployment: Deployment<'_>,
    ) -> Result<Self> {
        let template = package::build_version(sandbox, deployment.version)
            .await?
            .join("template.yaml");
        let mut arguments = vec![STACK_NAME.to_owned(), template.display().to_string()];
        arguments.extend(package::parameters(cluster, deployment.watch_seconds));
        arguments.extend(
            deployment
                .parameters
                .iter()
                .map(|&parameter| parameter.to_owned()),
        );
        let aws = Aws::start(sandbox).await?;
        let stack = Self::open(sandbox, aws, &arguments, github_url, deployment.settings).await?;
        match deployment.version {
            Version::Checkout => stack.configure("").await?,
            release @ Version::Released(_) => {
                stack.configure_by_command(sandbox, release, "").await?
            }
        }
        Ok(stack)
    }

    /// A stack that something else has deployed.
    pub async fn adopt(sandbox: &Sandbox, aws: &Aws, name: &str, github_url: &str) -> Result<Self> {
        let stack = Self::open(sandbox, aws.clone(), &[name.to_owned()], github_url, "").await?;
        stack.configure("").await?;
        Ok(stack)
    }

    async fn open(
        sandbox: &Sandbox,
        aws: Aws,
        arguments: &[String],
        github_url: &str,
        settings: &str,
    ) -> Result<Self> {
        let outputs = run_deploy_script(sandbox, &aws, arguments).await?;
        let access = format!(
            "access.trusted_senders = [{:?}]\naccess.github_url = {github_url:?}",
            aws::ACCOUNT
        );
        // Every node of a lab is new, and those without EFA are meant to be so.
        let base_settings = format!("{access}\n{settings}\ntiming.plugin_allowance = '0s'");
        let stack = Self {
            aws,
            outputs,
            base_settings,
        };
        stack.shorten_retries().await?;
        Ok(stack)
    }

    /// Updates a release's stack to the checkout's template and functions, and returns the stack as
    /// it then is. Its parameters and its table stay as they are.
    pub async fn upgrade(&self, sandbox: &Sandbox) -> Result<Self> {
        let template = package::build(sandbox).await?.join("template.yaml");
        let arguments = [
            self.outputs.installation.clone(),
            template.display().to_string(),
        ];
        let stack = Self {
            outputs: run_deploy_script(sandbox, &self.aws, &arguments).await?,
            ..self.clone()
        };
        stack.shorten_retries().await?;
        Ok(stack)
    }

    /// The template's six minutes are longer than any test waits.
    async fn shorten_retries(&self) -> Result<()> {
        self.set_retries(30, 5).await
    }

    /// These settings, and where they are silent the lab's own: its sender, its GitHub, its images.
    pub fn settings(&self, settings: &str) -> Result<String> {
        let mut settings = settings.parse()?;
        fill_in(&mut settings, self.base_settings.parse()?);
        Ok(settings.to_string())
    }

    /// Stores a setting that [`Self::configure`] will keep.
    pub(crate) async fn keep_setting(&mut self, line: &str) -> Result<()> {
        self.base_settings += &format!("\n{line}");
        self.configure("").await
    }

    /// Stores these settings, completed by [`Self::settings`].
    pub async fn configure(&self, settings: &str) -> Result<()> {
        let document = self.settings(settings)?;
        Ok(self
            .store()
            .put_settings(&document, &Settings::parse(&document)?)
            .await?)
    }

    /// The same through a version's own `berth config apply`, so that the item is in that version's
    /// format.
    pub async fn configure_by_command(
        &self,
        sandbox: &Sandbox,
        version: &Version,
        settings: &str,
    ) -> Result<()> {
        let file = sandbox.write("berth.toml", self.settings(settings)?)?;
        let mut berth = sandbox.command(version.binary("berth").await?);
        berth
            .envs(self.aws.environment())
            .args(["--stack", &self.outputs.installation, "config", "apply"])
            .arg(file);
        command::output(&mut berth.into()).await.map(drop)
    }

    /// Sets how soon a request that failed is delivered again, and how often in all.
    pub async fn set_retries(&self, after_seconds: u32, deliveries: u32) -> Result<()> {
        let sqs = self.sqs();
        let queue = &self.outputs.request_queue_url;
        let redrive = QueueAttributeName::RedrivePolicy;
        let current = sqs
            .get_queue_attributes()
            .queue_url(queue)
            .attribute_names(redrive.clone())
            .send()
            .await?;
        let policy = current
            .attributes()
            .and_then(|all| all.get(&redrive))
            .context("no dead-letter queue is set")?;
        let mut policy: serde_json::Map<String, Value> = serde_json::from_str(policy)?;
        policy.insert("maxReceiveCount".into(), deliveries.into());
        sqs.set_queue_attributes()
            .queue_url(queue)
            .attributes(redrive, serde_json::to_string(&policy)?)
            .attributes(
                QueueAttributeName::VisibilityTimeout,
                after_seconds.to_string(),
            )
            .send()
            .await?;
        Ok(())
    }

    /// Puts a message on the request queue, and gives its message id.
    pub async fn send(&self, body: impl ToString) -> Result<String> {
        let send = self
            .sqs()
            .send_message()
            .queue_url(&self.outputs.request_queue_url)
            .message_body(body.to_string());
        send.send()
            .await?
            .message_id
            .context("SQS gave no message id")
    }

    /// Puts up to ten messages on the request queue at once.
    pub async fn send_batch(&self, bodies: &[String]) -> Result<()> {
        let mut batch = self
            .sqs()
            .send_message_batch()
            .queue_url(&self.outputs.request_queue_url);
        for (id, body) in bodies.iter().enumerate() {
            batch = batch.entries(
                SendMessageBatchRequestEntry::builder()
                    .id(id.to_string())
                    .message_body(body)
                    .build()?,
            );
        }
        let refused = batch.send().await?.failed;
        ensure!(refused.is_empty(), "SQS refused {refused:?}");
        Ok(())
    }

    /// Hands the processor one batch, as Lambda would, and gives the ids of the messages that it
    /// failed.
    pub async fn deliver(&self, batch: &[Delivery]) -> Result<Vec<String>> {
        failed_message_ids(
            &self
                .aws
                .invoke(&self.outputs.processor_function, &sqs_event(batch))
                .await?,
        )
    }

    /// The bodies of the first ten dead letters, which stay where they are.
    pub async fn dead_letters(&self) -> Result<Vec<String>> {
        let receive = self
            .sqs()
            .receive_message()
            .queue_url(&self.outputs.dead_letter_queue_url);
        let messages = receive
            .max_number_of_messages(10)
            .visibility_timeout(0)
            .send()
            .await?
            .messages;
        Ok(messages
            .into_iter()
            .flatten()
            .filter_map(|message| message.body)
            .collect())
    }

    /// How many requests are waiting on the queue or being processed.
    pub async fn backlog(&self) -> Result<u32> {
        let counts = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        let get = self
            .sqs()
            .get_queue_attributes()
            .queue_url(&self.outputs.request_queue_url);
        let counts = get
            .set_attribute_names(Some(counts.into()))
            .send()
            .await?
            .attributes
            .unwrap_or_default();
        Ok(counts
            .values()
            .map(|count| count.parse::<u32>())
            .sum::<Result<_, _>>()?)
    }

    /// A reservation's record.
    pub async fn record(&self, id: &str) -> Result<Option<Record>> {
        Ok(self
            .store()
            .record(&id.into())
            .await?
            .map(|stored| stored.value))
    }

    /// Runs the reconciler as its schedule would, and waits for it to return.
    pub async fn tick(&self) -> Result<()> {
        self.aws
            .invoke(&self.outputs.reconciler_function, &json!({}))
            .await
            .map(drop)
    }

    /// Kills one of this lab's function processes, as a crash would. False if none is running.
    pub async fn kill_a_function(
        &self,
        sandbox: &Sandbox,
        dice: &mut fastrand::Rng,
    ) -> Result<bool> {
        match dice.choice(processes(sandbox, "")?) {
            Some(id) => kill(&id).await,
            None => Ok(false),
        }
    }

    /// Kills every process of one function, such as `reconciler`, and says how many there were.
    pub async fn kill_every(&self, function: &str, sandbox: &Sandbox) -> Result<usize> {
        let mut killed = 0;
        for id in processes(sandbox, function)? {
            killed += usize::from(kill(&id).await?);
        }
        Ok(killed)
    }

    /// The executable of each running process of one function, such as `reconciler`, as the kernel
    /// reports it.
    pub fn executables(&self, function: &str, sandbox: &Sandbox) -> Result<Vec<PathBuf>> {
        let ids = processes(sandbox, function)?;
        Ok(ids
            .iter()
            .filter_map(|id| fs::read_link(format!("/proc/{id}/exe")).ok())
            .collect())
    }

    /// berth's own view of the table.
    pub fn store(&self) -> Store {
        Store::new(Arc::new(DynamoTable::new(
            self.dynamodb(),
            &self.outputs.table_name,
        )))
    }

    /// An SQS client with every right.
    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        aws_sdk_sqs::Client::new(&self.aws.config())
    }

    /// A DynamoDB client with every right.
    pub fn dynamodb(&self) -> aws_sdk_dynamodb::Client {
        aws_sdk_dynamodb::Client::new(&self.aws.config())
    }
}

async fn run_deploy_script(sandbox: &Sandbox, aws: &Aws, arguments: &[String]) -> Result<Outputs> {
    let mut deploy = sandbox.command(tools::PYTHON.program("python").await?);
    deploy
        .envs(aws.environment())
        .arg(checkout::script("deploy.py"))
        .args(arguments);
    let outputs = command::output(&mut deploy.into())
        .await
        .context("cannot deploy template.yaml")?;
    Ok(serde_json::from_str(&outputs)?)
}

/// The ids of this lab's processes of one function, or with "" of all.
fn processes(sandbox: &Sandbox, function: &str) -> Result<Vec<String>> {
    let folder = aws::binaries(sandbox)?.canonicalize()?;
    let names = fs::read_dir(&folder)?
        .flatten()
        .filter_map(|file| file.file_name().into_string().ok());
    // An id may have gone to another process since it was noted.
    let is_ours = |id: &String| {
        fs::read_link(format!("/proc/{id}/exe"))
            .is_ok_and(|exe| exe.starts_with(folder.join(function)))
    };
    Ok(names
        .filter_map(|name| Some(name.strip_suffix(".pid")?.to_owned()))
        .filter(is_ours)
        .collect())
}

async fn kill(id: &str) -> Result<bool> {
    Ok(tokio::process::Command::new("sh")
        .args(["-c", "kill -KILL \"$0\"", id])
        .status()
        .await?
        .success())
}

fn fill_in(table: &mut toml::Table, defaults: toml::Table) {
    for (key, default) in defaults {
        match (table.get_mut(&key), default) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(defaults)) => {
                fill_in(inner, defaults)
            }
            (Some(_), _) => {}
            (None, default) => drop(table.insert(key, default)),
        }
    }
}
