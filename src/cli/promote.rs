//! `decocast promote`

use serde_json::json;

use super::{
    CommandResult, Exit,
    activity::warn_if_unrecorded,
    arguments::Byline,
    output::{self, Output},
};
use crate::{
    domain::{scope::Scope, target::Target},
    nats::Connection,
    ops::{self, hold::listing, rollout::Promotion},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The site's Decofile
    #[arg(value_name = "NS/NAME")]
    target: Target,
    /// End the wait for every wave, and not only for the one that is under way
    #[arg(long)]
    full: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    byline: Byline,
}

pub async fn run(Args { target, full, yes, byline }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let (promotion, rollout) = Promotion::plan(connection, &target, full).await?;
    let freed = rollout.waves.iter().take(promotion.waves + 1).skip(rollout.wave).flat_map(|wave| &wave.clusters);
    let clusters: Vec<&str> = freed.map(|cluster| cluster.name.as_str()).collect();
    output::note(&format!("{target}: {}", rollout.words(ops::now())));
    output::confirm(&format!("Let sequence {} go on to {} now?", rollout.sequence, clusters.join(", ")), yes)?;
    let actor = byline.into();
    let is_confirmed = promotion.ask(connection, &target, &actor).await?;
    warn_if_unrecorded(&actor);
    out.json(&json!({
        "namespace": target.namespace(),
        "decofile": target.name(),
        "sequence": rollout.sequence,
        "wave": promotion.waves + 1,
        "clusters": clusters,
        "confirmed": is_confirmed,
    }));
    out.line(&format!("sequence {} goes on to {}", rollout.sequence, clusters.join(", ")));
    if !is_confirmed {
        output::note("No worker has confirmed it. It is stored, and they go by it when they are back.");
    } else if rollout.stopped {
        output::note(&format!(
            "Where it is a dead letter already, replay that: `decocast dlq list --target {target}`."
        ));
    }
    // The promotion is stored by now, so a failure to read the holds does not fail the command.
    let rows = listing::read(connection, &[Scope::Site(target)]).await.map(|status| status.rows).unwrap_or_default();
    if let Some(hold) = rows.iter().find_map(|row| row.now.hold.as_ref()) {
        output::note(&format!("It still waits for a release, because {}.", hold.message()));
    }
    Ok(Exit::Fine)
}
