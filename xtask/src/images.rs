//! Starts the two images that `tools/image` has built, each by its own entrypoint and never as root.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Signal, geteuid};
use serde::Deserialize;
use testbed::{process::isolated, storefront::storefront, *};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that the worker's image was built into
    worker: PathBuf,
    /// The folder that the redeploy example's image was built into
    redeploy: PathBuf,
}

/// An image's `image.json`. Its paths are paths on this machine.
#[derive(Deserialize)]
struct Image {
    entrypoint: Vec<String>,
    workdir: PathBuf,
    env: BTreeMap<String, String>,
    uid: u32,
    gid: u32,
}

impl Image {
    fn read(folder: &Path) -> Self {
        let image: Self = serde_json::from_slice(&fs::read(folder.join("image.json")).unwrap()).unwrap();
        assert_ne!(image.uid, 0, "the image in {} runs as root", folder.display());
        image
    }

    /// Only root can become the image's user. Anybody else is not root already, and finds the image read-only too.
    fn command(&self, stack: &Stack, words: &str) -> Command {
        let mut command = isolated(&self.entrypoint[0]);
        command.args(&self.entrypoint[1..]).args(words.split_whitespace()).current_dir(&self.workdir);
        command.envs(&self.env).env("NATS_URL", stack.nats_url()).env("DENO_NO_UPDATE_CHECK", "1");
        if geteuid().is_root() {
            command.uid(self.uid).gid(self.gid);
        }
        command
    }
}

pub async fn run(args: Args) {
    let (decocast, redeploy) = (Image::read(&args.worker), Image::read(&args.redeploy));
    let stack = Stack::new().await;
    // The image's user must be able to read the kubeconfig, so the certificate that it names goes inside it.
    let flatten = ["config", "view", "--flatten", "--kubeconfig", stack.kubeconfig.to_str().unwrap()];
    fs::write(&stack.kubeconfig, stack.api.kubectl(&flatten).await.0).unwrap();
    for (path, mode) in [(stack.folder.path(), 0o711), (&stack.kubeconfig, 0o644)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    let worker =
        Worker::start(decocast.command(&stack, "run --cluster eks").env("KUBECONFIG", &stack.kubeconfig)).await;
    let (shop, outlet) = (stack.site("shop").await, stack.site("outlet").await);
    let (pod, _tokenless) = (shop.pod().await, outlet.pod_with(PodSpec::tokenless()).await);
    let blocks = storefront("one").to_string();
    let publish = async |site: &Site| {
        let mut command = decocast.command(&stack, &format!("publish {} - --wait", site.target()));
        CommandOutput::of(&mut command, blocks.as_bytes()).await
    };

    publish(&shop).await.exits(0);
    assert!(pod.serves(&blocks));
    println!("the worker's image delivered a publish");

    publish(&outlet).await.exits(1).says("MissingReloadToken");
    let mut example = Process::spawn(&mut redeploy.command(&stack, &format!("--hook http://{}:18000/", address())));
    let has_read = async || {
        assert!(!example.has_ended(), "the redeploy example ended");
        example.log().contains("outlet-site-00001")
    };
    eventually("the redeploy example names the revision", has_read).await;
    println!("the redeploy example's image read a dead letter");

    example.signal(Signal::TERM);
    assert_eq!(example.exit_code().await, Some(0));
    worker.stop().await;
    println!("both stopped on SIGTERM");
}
