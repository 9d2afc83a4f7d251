//! nats-server with JetStream.

use std::{fs, net::Ipv4Addr, path::Path, time::Duration};

use async_nats::jetstream::{self, stream};
use tempfile::TempDir;

use super::{Process, address, eventually, process::isolated, tool, until};

/// With the value `newest`, this variable puts the newest NATS wherever the usual `nats-server` is asked for.
pub const CHOICE: &str = "TESTBED_NATS";
/// Ack subjects that name the domain and the account. NATS has them since 2.14, but 2.15 still leaves them off.
const V2_ACKS: &str = "feature_flags { js_ack_fc_v2: true }";

pub fn is_newest_chosen() -> bool {
    let choice = std::env::var(CHOICE).unwrap_or_default();
    assert!(["", "newest"].contains(&choice.as_str()), "{CHOICE} must be `newest` or unset, not {choice:?}");
    choice == "newest"
}

pub struct Nats {
    pub ip: Ipv4Addr,
    pub folder: TempDir,
    program: &'static str,
    process: Option<Process>,
}

impl Nats {
    pub async fn start() -> Self {
        Self::configured("nats-server", address(), "").await
    }

    pub async fn configured(program: &'static str, ip: Ipv4Addr, extra: &str) -> Self {
        let mut nats = Self::prepared(program, ip, extra);
        nats.resume().await;
        nats
    }

    /// Not running yet.
    pub fn prepared(program: &'static str, ip: Ipv4Addr, extra: &str) -> Self {
        let (program, features) = match program {
            "nats-server" if is_newest_chosen() => ("nats-server-newest", V2_ACKS),
            _ => (program, ""),
        };
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("store");
        let config = format!(
            "listen: \"{ip}:14222\"\nserver_name: \"n{}\"\njetstream {{ store_dir: {store:?} }}\n{features}\n{extra}\n",
            ip.to_bits()
        );
        fs::write(folder.path().join("nats.conf"), config).unwrap();
        Self { ip, folder, program, process: None }
    }

    /// A cluster that is not [whole](Self::is_whole) is replaced before any test sees it.
    pub async fn three() -> Vec<Self> {
        let formed = async || {
            let servers = Self::start_cluster().await;
            Self::is_whole(&servers, Duration::from_secs(30)).await.then_some(servers)
        };
        until("a cluster of three has formed", formed).await
    }

    /// Whether a stream of three replicas can be made and written to, through each server, within `deadline`.
    ///
    /// On a busy machine, a server of NATS 2.10 that has just started can stay out of JetStream though its routes are up.
    pub async fn is_whole(servers: &[Self], deadline: Duration) -> bool {
        let probes = futures::future::join_all(servers.iter().map(Self::until_three_replicas_work));
        tokio::time::timeout(deadline, probes).await.is_ok()
    }

    async fn until_three_replicas_work(&self) {
        let options = async_nats::ConnectOptions::new().ignore_discovered_servers();
        let mut jetstream = jetstream::new(options.connect(self.url()).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(2));
        let name = format!("PROBE_{}", self.name());
        let probe = stream::Config { name: name.clone(), num_replicas: 3, ..stream::Config::default() };
        let write = async || -> Result<(), async_nats::Error> {
            jetstream.create_stream(probe.clone()).await?;
            jetstream.publish(name.clone(), "".into()).await?.await?;
            jetstream.delete_stream(&name).await?;
            Ok(())
        };
        eventually("three replicas work", async || write().await.is_ok()).await;
    }

    async fn start_cluster() -> Vec<Self> {
        let ips = [address(), address(), address()];
        let routes = ips.map(|ip| format!("\"nats://{ip}:16222\"")).join(", ");
        let mut servers = Vec::new();
        for ip in ips {
            let cluster = format!("cluster {{ name: testbed, listen: \"{ip}:16222\", routes: [{routes}] }}");
            servers.push(Self::configured("nats-server", ip, &cluster).await);
        }
        servers
    }

    pub fn name(&self) -> String {
        format!("n{}", self.ip.to_bits())
    }

    pub fn url(&self) -> String {
        format!("nats://{}:14222", self.ip)
    }

    /// Changes a text in the configuration.
    pub fn edit(&self, from: &str, to: &str) {
        let path = self.folder.path().join("nats.conf");
        let config = fs::read_to_string(&path).unwrap();
        assert!(config.contains(from), "{config}");
        fs::write(path, config.replace(from, to)).unwrap();
    }

    /// The same, for a server that is running.
    pub fn reconfigure(&self, from: &str, to: &str) {
        self.edit(from, to);
        self.process.as_ref().unwrap().signal(rustix::process::Signal::HUP);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// The server keeps its connections, and answers nothing more.
    pub fn freeze(&self) {
        self.process.iter().for_each(|process| process.signal(rustix::process::Signal::STOP));
    }

    /// A clean stop, after which all that was acknowledged is on disk.
    pub async fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(rustix::process::Signal::INT);
            process.exit_code().await;
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.folder.path().join("store")).unwrap();
    }

    /// Copies the storage of a server that is stopped.
    pub fn back_up(&self) {
        self.copy("store", "backup");
    }

    pub fn restore(&mut self) {
        self.kill();
        self.copy("backup", "store");
    }

    pub fn restore_stream(&self, stream: &str) {
        let [from, to] = ["backup", "store"].map(|top| format!("{top}/jetstream/$G/streams/{stream}"));
        self.copy(&from, &to);
    }

    /// Its configuration and its storage.
    pub fn copy_to(&self, folder: &Path) {
        self.copy(".", folder);
    }

    fn copy(&self, from: &str, to: impl AsRef<Path>) {
        let _ = fs::remove_dir_all(self.folder.path().join(&to));
        assert!(
            isolated("cp")
                .args(["-a", from])
                .arg(to.as_ref())
                .current_dir(self.folder.path())
                .status()
                .unwrap()
                .success()
        );
    }

    pub async fn resume(&mut self) {
        let mut process =
            Process::spawn(isolated(tool(self.program)).arg("-c").arg(self.folder.path().join("nats.conf")));
        let ready = async || {
            assert!(!process.has_ended(), "nats-server ended: {}", process.log());
            process.log().contains("Server is ready")
        };
        eventually("NATS is ready", ready).await;
        self.process = Some(process);
    }
}
