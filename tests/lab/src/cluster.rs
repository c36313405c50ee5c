//! A real Kubernetes control plane that signs users in as EKS does.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_cluster::eks::Resend;
use k8s_openapi::api::core::v1::{Node, Pod, Secret, Service, ServiceAccount};
use kube::api::{ListParams, PostParams};
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tower::buffer::BufferLayer;
use tower::layer::layer_fn;

use crate::certificates::Certificates;
use crate::{FakeNode, Sandbox, Version, checkout, command, tools};

/// The name that tokens must be signed for.
pub const CLUSTER_NAME: &str = "lab";
/// The namespace that infra/kubernetes creates.
pub const NAMESPACE: &str = "berth";
/// The group of the functions that use that namespace.
pub const GROUP: &str = "berth:berth";

/// Where a cluster is, in the form that EKS describes one.
#[derive(Clone)]
pub struct ClusterAddress {
    /// The API server's URL.
    pub endpoint: String,
    /// The certificate authority: PEM, in base64.
    pub authority: String,
}

impl ClusterAddress {
    /// An address where nothing answers, for a stack that needs no cluster.
    pub fn unreachable(sandbox: &Sandbox) -> Result<Self> {
        Ok(Self::new(sandbox.port()?, &Certificates::generate()?))
    }

    fn new(port: u16, certificates: &Certificates) -> Self {
        Self {
            endpoint: format!("https://127.0.0.1:{port}"),
            authority: BASE64_STANDARD.encode(&certificates.authority),
        }
    }

    /// A client that presents this bearer token.
    pub async fn client(&self, token: &str) -> Result<Client> {
        let kubeconfig = Kubeconfig::from_yaml(&self.kubeconfig(token))?;
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        // The API server closes an idle connection at about the time that the client would, and a request can cross it.
        let builder = ClientBuilder::try_from(config)?.with_layer(&BufferLayer::new(64));
        Ok(builder.with_layer(&layer_fn(Resend)).build())
    }

    fn kubeconfig(&self, token: &str) -> String {
        kubeconfig(
            json!({"server": self.endpoint, "certificate-authority-data": self.authority}),
            json!({"token": token}),
        )
    }
}

/// etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with infra/kubernetes applied.
pub struct Cluster {
    /// Where the API server is.
    pub address: ClusterAddress,
    /// A client that may do anything.
    pub admin: Client,
    /// The same rights, for other programs.
    pub kubeconfig: PathBuf,
    admin_token: String,
    sandbox: Sandbox,
}

impl Cluster {
    /// Starts a cluster without nodes.
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        Self::start_with(sandbox, &Version::Checkout, &[]).await
    }

    /// The same, for any version of berth, and with more flags for the API server.
    pub(crate) async fn start_with(
        sandbox: &Sandbox,
        version: &Version,
        flags: &[String],
    ) -> Result<Self> {
        let certificates = Certificates::generate()?;
        let port = sandbox.port()?;
        let address = ClusterAddress::new(port, &certificates);
        let admin_token = uuid::Uuid::new_v4().to_string();
        let cluster = Self {
            admin: address.client(&admin_token).await?,
            kubeconfig: sandbox.write("kubeconfig", address.kubeconfig(&admin_token))?,
            address,
            admin_token,
            sandbox: sandbox.clone(),
        };
        cluster.start_api_server(port, &certificates, flags).await?;
        cluster.start_controllers().await?;
        cluster.apply_infra_of(version, NAMESPACE).await?;
        Ok(cluster)
    }

    /// Lets tokens signed with this key sign in, with the rights of berth's functions.
    pub fn admit(&self, user: &str, key_id: &str, secret: &str) -> Result<()> {
        Ok(fs::write(
            identities(&self.sandbox)?.join(key_id),
            format!("{user}\n{GROUP}\n{secret}\n"),
        )?)
    }

    /// The admin's kubeconfig, for a program that reaches the API server through a relay.
    pub(crate) fn kubeconfig_through(&self, relay: &str) -> String {
        let server = json!({
            "server": format!("https://{relay}"),
            "tls-server-name": "127.0.0.1",
            "certificate-authority-data": self.address.authority,
        });
        kubeconfig(server, json!({"token": self.admin_token}))
    }

    /// Registers a made-up node.
    pub async fn add_node(&self, node: &FakeNode) -> Result<()> {
        Api::<Node>::all(self.admin.clone())
            .create(&PostParams::default(), &node.object()?)
            .await?;
        Ok(())
    }

    /// The pods in berth's namespace.
    pub fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.admin.clone(), NAMESPACE)
    }

    /// `Kind/name` of each pod, Secret and Service in berth's namespace.
    pub async fn objects(&self) -> Result<Vec<String>> {
        Ok([
            self.names::<Pod>().await?,
            self.names::<Secret>().await?,
            self.names::<Service>().await?,
        ]
        .concat())
    }

    async fn names<K>(&self) -> Result<Vec<String>>
    where
        K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
        K: Clone + DeserializeOwned + std::fmt::Debug,
    {
        let list = Api::<K>::namespaced(self.admin.clone(), NAMESPACE)
            .list_metadata(&ListParams::default())
            .await?;
        Ok(list
            .iter()
            .map(|object| format!("{}/{}", K::kind(&()), object.name_any()))
            .collect())
    }

    async fn start_api_server(
        &self,
        port: u16,
        certificates: &Certificates,
        flags: &[String],
    ) -> Result<()> {
        let Self {
            sandbox,
            admin_token,
            ..
        } = self;
        let (etcd, authenticator) =
            tokio::try_join!(start_etcd(sandbox), start_authenticator(sandbox))?;
        sandbox.write(
            "authenticator.json",
            kubeconfig(json!({"server": authenticator}), json!({})),
        )?;
        sandbox.write(
            "tokens.csv",
            format!("{admin_token},admin,admin,system:masters\n"),
        )?;
        sandbox.write("server.crt", &certificates.server)?;
        sandbox.write("server.key", &certificates.server_key)?;
        sandbox.write("service-account.key", &certificates.service_account_key)?;
        sandbox.write(
            "service-account.pub",
            &certificates.service_account_public_key,
        )?;

        let mut server = sandbox.command(tools::KUBERNETES.program("kube-apiserver").await?);
        server
            .args([
                format!("--etcd-servers={etcd}"),
                format!("--secure-port={port}"),
            ])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // The `kubernetes` Service may not point at loopback.
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.100.0.0/16",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--kubelet-client-certificate=server.crt",
                "--kubelet-client-key=server.key",
                // Only real nodes have one, so it never dials a made-up node for a log.
                "--kubelet-preferred-address-types=ExternalDNS",
                "--token-auth-file=tokens.csv",
                "--authentication-token-webhook-config-file=authenticator.json",
                "--authentication-token-webhook-version=v1",
                "--authorization-mode=RBAC",
                "--service-account-issuer=berth-lab",
                "--service-account-key-file=service-account.pub",
                "--service-account-signing-key-file=service-account.key",
                // It marks new nodes not ready, and the controller that would lift the mark is off.
                "--disable-admission-plugins=TaintNodesByCondition",
            ]);
        sandbox.serve("kube-apiserver", server.args(flags))?;

        let ready = async || {
            Ok(self
                .admin
                .request_text(http::Request::get("/readyz").body(Vec::new())?)
                .await?)
        };
        sandbox
            .wait_until("the API server is ready", ready)
            .await
            .map(drop)
    }

    async fn start_controllers(&self) -> Result<()> {
        let shared = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
        ];
        let mut scheduler = self
            .sandbox
            .command(tools::KUBERNETES.program("kube-scheduler").await?);
        self.sandbox
            .serve("kube-scheduler", scheduler.args(shared))?;

        let mut manager = self
            .sandbox
            .command(tools::KUBERNETES.program("kube-controller-manager").await?);
        manager.args(shared).args([
            // Made-up nodes send no heartbeats, so that one would evict their pods.
            "--controllers=*,-node-lifecycle-controller",
            // The default is a system folder, which it tries to create.
            "--flex-volume-plugin-dir=volume-plugins",
        ]);
        self.sandbox.serve("kube-controller-manager", &mut manager)
    }

    /// What kubectl printed, run as the admin.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut kubectl = self
            .sandbox
            .command(tools::KUBERNETES.program("kubectl").await?);
        kubectl.arg("--kubeconfig=kubeconfig").args(arguments);
        command::output(&mut kubectl.into()).await
    }

    /// Applies infra/kubernetes with this namespace written into it, as an operator would.
    pub async fn apply_infra(&self, namespace: &str) -> Result<()> {
        self.apply_infra_of(&Version::Checkout, namespace).await
    }

    async fn apply_infra_of(&self, version: &Version, namespace: &str) -> Result<()> {
        let folder = format!("infra-{}-{namespace}", version.name());
        let copy = self.sandbox.folder(&folder)?;
        for file in fs::read_dir(version.path("infra/kubernetes"))? {
            let file = file?;
            let text = fs::read_to_string(file.path())?;
            let edited = text.replace(
                &format!("\nnamespace: {NAMESPACE}\n"),
                &format!("\nnamespace: {namespace}\n"),
            );
            fs::write(copy.join(file.file_name()), edited)?;
        }
        self.kubectl(&["apply", "--kustomize", &folder]).await?;

        let accounts = Api::<ServiceAccount>::namespaced(self.admin.clone(), namespace);
        let exists = async || Ok(accounts.get("default").await?);
        self.sandbox
            .wait_until(
                "the namespace has the service account that pods need",
                exists,
            )
            .await
            .map(drop)
    }
}

/// The folder of access keys that the authenticator knows.
pub(crate) fn identities(sandbox: &Sandbox) -> Result<PathBuf> {
    sandbox.folder("identities")
}

async fn start_etcd(sandbox: &Sandbox) -> Result<String> {
    let port = sandbox.port()?;
    let clients = format!("http://127.0.0.1:{port}");
    let peers = format!("http://127.0.0.1:{}", sandbox.port()?);
    let mut etcd = sandbox.command(tools::KUBERNETES.program("etcd").await?);
    etcd.args(["--data-dir=etcd", "--unsafe-no-fsync"]).args([
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=default={peers}"),
    ]);
    sandbox.serve("etcd", &mut etcd)?;
    sandbox.wait_for_port("etcd", port).await?;
    Ok(clients)
}

async fn start_authenticator(sandbox: &Sandbox) -> Result<String> {
    let port = sandbox.port()?;
    let mut python = sandbox.command(tools::PYTHON.program("python").await?);
    python
        .arg(checkout::script("authenticator.py"))
        .args([&port.to_string(), CLUSTER_NAME]);
    sandbox.serve("authenticator", python.arg(identities(sandbox)?))?;
    sandbox.wait_for_port("the authenticator", port).await?;
    Ok(format!("http://127.0.0.1:{port}"))
}

fn kubeconfig(cluster: serde_json::Value, user: serde_json::Value) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": NAMESPACE}}],
        "current-context": "lab",
    })
    .to_string()
}
