//! An installation of the release, and the steps that upgrade it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use async_nats::ConnectOptions;
use serde_json::{Value, json};
use testbed::{
    process::root,
    roles::{role, with_roles_of},
    storefront::storefront,
    *,
};

use super::Args;

const PERMISSIONS: &str = "deploy/nats-permissions.conf";
const FLAGS: &str = "--ack-wait 2s --request-timeout 2s --sweep 1s";
/// The commit that a shop's Decofile names. The docs' examples name it too.
pub const COMMIT: &str = "9f2c1ab";

pub struct Installation {
    pub stack: Stack,
    tree: PathBuf,
    released: PathBuf,
}

/// A deployed site with one pod.
pub struct Shop {
    pub site: Site,
    pub pod: Pod,
}

/// A storefront that is told from others by its `title`.
pub fn blocks(title: &str) -> Value {
    let mut blocks = storefront(title);
    blocks["Banner"] = json!({ "__resolveType": "site/sections/Banner.tsx" });
    blocks
}

impl Installation {
    /// NATS has the release's permissions file, and no worker has run yet.
    pub async fn new(release: &Args) -> Self {
        let stack = with_roles_of(&release.tree).await;
        Self { stack, tree: release.tree.clone(), released: release.binary.clone() }
    }

    /// The release has created the streams, and a worker of this version with `flags` has replaced it.
    pub async fn upgraded(release: &Args, flags: &str) -> (Self, Worker) {
        let installation = Self::new(release).await;
        let old = installation.old_worker("").await;
        installation.load_new_permissions().await;
        old.stop().await;
        let worker = installation.new_worker(flags).await;
        (installation, worker)
    }

    /// The first step of an upgrade. The server reloads its configuration while its clients stay connected.
    pub async fn load_new_permissions(&self) {
        let [old, new] = [&self.tree, root()].map(|tree| fs::read_to_string(tree.join(PERMISSIONS)).unwrap());
        let nats = &self.stack.nats[0];
        nats.edit(&old, &new);
        // A user that only the new configuration has shows when the server has loaded it.
        nats.reconfigure(
            "users: [{ user: admin, password: admin",
            "users: [{ user: new, password: new }, { user: admin, password: admin",
        );
        let connect = || ConnectOptions::with_user_and_password("new".into(), "new".into()).connect(nats.url());
        eventually("NATS has loaded the new permissions", async || connect().await.is_ok()).await;
    }

    /// The last step of an upgrade, which `doctor` asks for once the workers have saved what those buckets had.
    pub async fn delete_old_buckets(&self) {
        let asks_for_it = async || self.new_cli("doctor").await.out.contains("every record is migrated and saved");
        eventually("doctor says that the old buckets can go", asks_for_it).await;
        for bucket in ["wanted", "copies"] {
            self.stack.js(&format!("STREAM.DELETE.OBJ_decocast-{bucket}"), Value::Null).await;
        }
    }

    /// The cause of each of the site's versions, with the sequence where it has one, oldest first.
    pub async fn versions(&self, site: &Site) -> Vec<(String, Option<u64>)> {
        let history = self.new_cli(&format!("status {} --history -o json", site.target())).await.json();
        let versions = history.as_array().unwrap().iter().rev().map(|row| &row["version"]).filter(|it| !it.is_null());
        let cause = |version: &Value| text(&version["cause"]).trim_start_matches("VERSION_CAUSE_").to_lowercase();
        versions.map(|version| (cause(version), text(&version["sequence"]).parse().ok())).collect()
    }

    /// Removes the shop's publishes from NATS, as a quiet week would.
    pub async fn expire_publishes(&self, shop: &Shop) {
        let filter = json!({ "filter": format!("decocast.publish.{}", shop.site.tokens()) });
        let answer = self.stack.js(&format!("STREAM.PURGE.{}", stack::PUBLISH), filter).await;
        assert!(answer["purged"].as_u64() > Some(0), "{answer}");
    }

    pub async fn old_worker(&self, flags: &str) -> Worker {
        self.worker(&self.released, flags).await
    }

    pub async fn new_worker(&self, flags: &str) -> Worker {
        self.worker(&worker::binary(), flags).await
    }

    /// Each build has its own default guard.
    async fn worker(&self, program: &Path, flags: &str) -> Worker {
        let mut command = self.stack.run_of(program, &format!("{FLAGS} {flags} {}", role("worker")));
        Worker::start(command.env_remove("DECOCAST_GUARD")).await
    }

    /// Runs the release's command as ops.
    pub async fn old_cli(&self, words: &str) -> CommandOutput {
        CommandOutput::of(&mut self.stack.command_of(&self.released, &format!("{words} {}", role("ops"))), b"").await
    }

    /// Runs this version's command as ops.
    pub async fn new_cli(&self, words: &str) -> CommandOutput {
        self.stack.cli(&format!("{words} {}", role("ops"))).await
    }

    /// The shop's stored copy, from which its pod has booted, has the title "stored".
    pub async fn shop(&self, name: &str) -> Shop {
        let (site, stored) = (self.stack.site_at(name, COMMIT).await, blocks("stored").to_string());
        site.reconcile(&stored).await;
        site.deploy(&PodSpec::default(), true).await;
        Shop { pod: site.pod_with(PodSpec::booting(&stored)).await, site }
    }

    /// Gives the sequence, and does not wait for a result.
    pub async fn publish(&self, shop: &Shop, title: &str) -> u64 {
        self.stack.send(&shop.site, json!({ "content": blocks(title).to_string(), "author": "ana" })).await
    }

    pub async fn deliver(&self, shop: &Shop, title: &str) -> u64 {
        let sequence = self.publish(shop, title).await;
        self.stack.delivered(sequence).await;
        sequence
    }

    /// Waits until the publish is dead-lettered, and gives its letter's number.
    pub async fn letter_of(&self, sequence: u64, reason: &str) -> String {
        text(&self.stack.dead(sequence, reason).await["deadLetter"]).into()
    }

    /// Every check shares one Kubernetes API, where the next check's workers must not find these sites.
    pub async fn remove(self) {
        let Stack { api, namespace, .. } = &self.stack;
        for (group, plural) in [
            ("api/v1", "pods"),
            ("apis/deco.sites/v1alpha1", "decofiles"),
            ("apis/serving.knative.dev/v1", "services"),
            ("apis/serving.knative.dev/v1", "revisions"),
        ] {
            api.delete(&format!("/{group}/namespaces/{namespace}/{plural}")).await;
        }
    }
}

impl Shop {
    pub async fn until_titled(&self, title: &str) {
        self.pod.until_has(&blocks(title).to_string()).await;
    }

    #[track_caller]
    pub fn assert_titled(&self, title: &str) {
        assert!(self.pod.has(&blocks(title).to_string()), "{} does not serve {title:?}", self.pod.name);
    }

    /// Starts a pod from other content, and waits until the workers have given it the content with this `title`.
    pub async fn until_a_cold_start_gets(&self, title: &str) {
        let pod = self.site.pod_with(PodSpec::booting(&blocks("cold start").to_string())).await;
        pod.until_has(&blocks(title).to_string()).await;
        pod.delete().await;
    }
}

/// A worker logs each record that it takes for damaged, and each permission that it lacks.
#[track_caller]
pub fn assert_no_complaint(worker: &Worker) {
    let log = worker.log();
    let complaints: Vec<&str> =
        log.lines().filter(|line| ["is damaged", "Violation"].iter().any(|sign| line.contains(sign))).collect();
    assert!(complaints.is_empty(), "{complaints:#?}");
}
