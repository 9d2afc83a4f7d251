//! The TypeScript client and the publishing guide's program, with several clusters.

use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::{Map, Value};
use testbed::{clusters::*, process::root, stack::DEAD, storefront::*, *};

const NAMES: [&str; 3] = ["eks", "gke", "mgc"];

/// The site `acme` on `storefront("one")`, with a pod in each cluster.
async fn fleet_of<const N: usize>(flags: &str) -> (Clusters, [Shop; N]) {
    let (fleet, mut shops) = (Clusters::start(&NAMES[..N], flags).await, Vec::new());
    for cluster in &NAMES[..N] {
        shops.push(fleet.shop(cluster, "acme", &storefront("one"), 1).await);
    }
    (fleet, shops.try_into().ok().unwrap())
}

fn as_admin(fleet: &Clusters, words: &str) -> Command {
    let mut command = fleet.deno(root(), words);
    command.env("NATS_URL", fleet.nats_url().replace("://", "://admin:admin@"));
    command.env("DECOCAST_NATS_INBOX_PREFIX", "_ADMIN");
    command
}

/// The guide's `publish.ts`, with a proxy to each cluster's API server.
struct Guide {
    apis: Value,
    _proxies: Vec<Process>,
}

impl Guide {
    async fn open(shops: &[Shop]) -> Self {
        let (mut apis, mut proxies) = (Map::new(), Vec::new());
        for (cluster, shop) in NAMES.iter().zip(shops) {
            let (proxy, url) = shop.site.api.open_proxy().await;
            apis.insert((*cluster).into(), url.into());
            proxies.push(proxy);
        }
        Self { apis: apis.into(), _proxies: proxies }
    }

    fn command(&self, fleet: &Clusters, site: &Site, commit: &str, blocks: &Value) -> Command {
        let guide = fs::read_to_string(root().join("docs/publishing.md")).unwrap();
        let program = fleet.file("publish.ts", guide.split("```ts\n").nth(1).unwrap().split_once("```").unwrap().0);
        let (config, file) = (root().join("deno.json"), fleet.file("decofile.json", blocks.to_string()));
        let words = format!(
            "--config {} {} {} {commit} {}",
            config.display(),
            program.display(),
            site.target(),
            file.display()
        );
        let mut command = as_admin(fleet, &words);
        command.env("KUBERNETES_APIS", self.apis.to_string());
        command
    }

    /// Publishes `storefront(commit)`.
    async fn publish(&self, fleet: &Clusters, site: &Site, commit: &str) -> CommandOutput {
        CommandOutput::of(&mut self.command(fleet, site, commit, &storefront(commit)), b"").await.exits(0)
    }
}

async fn commits(shops: &[Shop]) -> Vec<Value> {
    let commit = async |shop: &Shop| shop.site.resource().await["spec"]["github"]["commit"].take();
    futures::future::join_all(shops.iter().map(commit)).await
}

#[tokio::test]
async fn the_guide_is_right_for_three_clusters_a_site_in_one_a_cluster_that_is_down_and_a_hold() {
    let (mut fleet, shops) = fleet_of::<3>("").await;
    let (guide, site) = (Guide::open(&shops).await, &shops[0].site);

    guide.publish(&fleet, site, "c2").await.says("Your change is live.");
    assert_eq!(commits(&shops).await, ["c2"; 3]);
    assert!(shops.iter().all(|shop| shop.has(&storefront("c2"))));

    // The other clusters have the namespace, so they would wait for this Decofile and then give up.
    let lone = [fleet.shop("gke", "lone", &storefront("one"), 1).await];
    guide.publish(&fleet, &lone[0].site, "c2").await.says("Your change is live.");
    assert_eq!(commits(&lone).await, ["c2"]);
    guide.publish(&fleet, &fleet.site_in("eks", "typo"), "c2").await.says("No cluster has this site.");

    fleet.kill_worker("mgc");
    guide.publish(&fleet, site, "c3").await.says("Your change still waits in mgc.");
    assert_eq!(commits(&shops).await, ["c3", "c3", "c2"]);
    fleet.start_worker("mgc").await;
    shops[2].until_has(&storefront("c3")).await;

    fleet.ops(&format!("hold {} --note sale", fleet.namespace)).await.exits(0);
    guide.publish(&fleet, site, "c4").await.says("still waits in eks, gke, mgc. The site is held: sale");
    assert_eq!(commits(&shops).await, ["c3", "c3", "c2"]);
    fleet.ops(&format!("release {}", fleet.namespace)).await.exits(0);
    for shop in &shops {
        shop.until_has(&storefront("c4")).await;
    }
    for cluster in NAMES {
        eventually("every event has ended", async || fleet.backlog(cluster).await == Some(0)).await;
    }
    assert_eq!(fleet.count(DEAD).await, 0);
}

#[tokio::test]
async fn the_guide_gives_a_decofile_no_commit_that_a_bake_can_withdraw() {
    let (fleet, shops) = fleet_of::<2>("").await;
    let guide = Guide::open(&shops).await;
    let publish = async |commit: &str, blocks: Value, bake: &str| {
        let mut command = guide.command(&fleet, &shops[0].site, commit, &blocks);
        CommandOutput::of(command.env("DECOCAST_WAVES", "eks").env("DECOCAST_BAKE", bake), b"").await.exits(0)
    };

    publish("c2", storefront("two"), "500ms").await.says("Your change is live.");
    assert_eq!(commits(&shops).await, ["c2"; 2]);

    let break_the_bake = async {
        fleet.delivered_in("eks", 2).await;
        shops[0].pods[0].set_upstream(Upstream::RefusesOneIn(1, 500));
    };
    let (printed, ()) = tokio::join!(publish("c3", with_shelf("three"), "1h"), break_the_bake);

    printed.says("in eks, the bake failed").says("Your change is not live everywhere.");
    assert_eq!(commits(&shops).await, ["c2"; 2]);
}

async fn step(fleet: &Clusters, name: &str) {
    let mut script = as_admin(fleet, &format!("tests/deno/fleet.ts {name} {}", fleet.namespace));
    CommandOutput::of(&mut script, b"").await.exits(0);
}

#[tokio::test]
async fn the_client_reports_each_wave_builds_on_the_leading_one_and_knows_of_a_withdrawal() {
    let (fleet, [eks, gke]) = fleet_of::<2>("--encoding protobuf").await;
    step(&fleet, "waves").await;

    // Every cluster delivers this, and the bake that ops have cut short fails afterwards.
    fleet.publish_with(&eks, &with_shelf("risky"), "--wave eks --bake 1h --id risky").await;
    step(&fleet, "untilRiskyIsInEks").await;
    fleet.ops(&format!("promote {} --yes", eks.site.target())).await.exits(0);
    step(&fleet, "untilRiskyIsLive").await;
    eks.pods[0].set_upstream(Upstream::RefusesOneIn(1, 500));
    gke.until_has(&storefront("one")).await;

    step(&fleet, "withdrawn").await;
}

#[tokio::test]
async fn the_client_does_without_a_cluster_that_lacks_the_site_or_is_away() {
    let mut fleet = Clusters::start(&NAMES, "--encoding protobuf").await;
    let shop = fleet.shop("eks", "acme", &storefront("one"), 1).await;
    step(&fleet, "skipped").await;

    fleet.ops(&format!("hold {} --until 1h", fleet.namespace)).await.exits(0);
    fleet.publish_with(&shop, &storefront("held"), "").await;
    step(&fleet, "untilHeld").await;
    fleet.worker_of("gke").signal(Signal::STOP);
    step(&fleet, "away").await;
    fleet.kill_worker("gke");
    step(&fleet, "away").await;
}
