//! Comparing a real site with the model, after a step.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::{PATIENCE, ms, text};
use tokio::time::{Instant, sleep};

use super::{
    blocks::{self, sha},
    model::{Content, Outcome},
    player::{Disagreement, Player, expect_exit},
    step::{CLUSTERS, Model},
};

impl Player<'_> {
    /// Waits until the site is as `after` says. The cheap comparisons come first, so that `status` mostly runs once.
    pub async fn check(&mut self, before: &Model, after: &Model) -> Result<(), Disagreement> {
        let (start, mut pause) = (Instant::now(), ms(50));
        let has_new_deploy = before.clusters.iter().zip(&after.clusters).any(|(old, new)| {
            old.copy.1 != new.copy.1 && (new.has_stopped_deploy || new.wanted().event.is_none()) && !new.is_held
        });
        // A deploy waits five seconds for an event.
        sleep(if has_new_deploy { ms(5300) } else { pause }).await;
        while let Err(disagreement) = self.compare(after).await {
            if start.elapsed() > PATIENCE {
                return Err(disagreement);
            }
            pause = (pause * 2).min(Duration::from_secs(3));
            sleep(pause).await;
        }
        self.compare_get(after).await?;
        self.compare_uploads(before, after)
    }

    /// Waits until the workers have stored all that they keep for longer than the events.
    pub async fn until_saved(&self, model: &Model) -> Result<(), Disagreement> {
        let start = Instant::now();
        for (cluster, place) in self.places.iter().enumerate() {
            let is_saved = |record: Value| {
                record["versions"]["unsaved"].is_null()
                    && record["gate"]["holding"]["hold"].is_null() != model.is_held()
            };
            while !is_saved(self.world.record(cluster, &place.site).await) {
                if start.elapsed() > PATIENCE {
                    return Err(format!("{} has not saved its versions and its hold", CLUSTERS[cluster]));
                }
                sleep(ms(500)).await;
            }
        }
        Ok(())
    }

    async fn compare(&mut self, model: &Model) -> Result<(), Disagreement> {
        self.compare_pods(model, false)?;
        self.compare_results(model)?;
        self.expect_rest(model).await?;
        self.compare_status(model).await?;
        self.compare_pods(model, false)
    }

    /// With `only_delivered`, this leaves out a cluster where the latest event has made no version.
    pub fn compare_pods(&self, model: &Model, only_delivered: bool) -> Result<(), Disagreement> {
        for ((name, place), cluster) in CLUSTERS.iter().zip(&self.places).zip(&model.clusters) {
            let served = place.pod.as_ref().and_then(|pod| blocks::content_of(&pod.content()));
            if served != cluster.pod && (!only_delivered || cluster.wanted().event == Some(model.now)) {
                return Err(format!("the pod in {name} should serve {:?}, and serves {served:?}", cluster.pod));
            }
        }
        Ok(())
    }

    fn compare_results(&self, model: &Model) -> Result<(), Disagreement> {
        for (index, cluster) in model.clusters.iter().enumerate() {
            // An event that waits for its commit meets a hold at its next try, and only then is a found version sent.
            let must_meet_hold = cluster.is_held && cluster.wanted().cause == "found";
            for event in &cluster.events {
                let result = self.world.result(index, &self.sequences[&event.at]);
                let outcome = match (text(&result["outcome"]), text(&result["reason"])) {
                    ("OUTCOME_DEFERRED", reason) if must_meet_hold && reason != "Held" => None,
                    ("OUTCOME_DEFERRED", _) => Some(Outcome::Waits),
                    ("OUTCOME_DELIVERED", _) => Some(Outcome::Delivered),
                    ("OUTCOME_SUPERSEDED", _) => Some(Outcome::Superseded),
                    ("OUTCOME_DEAD_LETTERED", "ContentRefused") => Some(Outcome::Refused),
                    _ => None,
                };
                if outcome != Some(event.outcome) {
                    let (at, name, expected) = (event.at, CLUSTERS[index], event.outcome);
                    return Err(format!("the event of step {at} in {name} should be {expected:?}, and is {result}"));
                }
            }
        }
        Ok(())
    }

    /// A step that should change nothing proves nothing until the workers have seen it, and only their records say so.
    async fn expect_rest(&self, model: &Model) -> Result<(), Disagreement> {
        for (index, (place, cluster)) in self.places.iter().zip(&model.clusters).enumerate() {
            let record = self.world.record(index, &place.site).await;
            let copy = &record["versions"]["stored_copy"];
            let is_read = copy["commit"] == sha(cluster.copy.0) && copy["spec"][1] == place.generation;
            let is_judged = copy["judged"] == true || cluster.deploy.is_some();
            let is_awaited = record["versions"]["awaited"][1].as_i64() >= Some(place.commit_set_at.as_second() * 1000);
            let is_seen = if cluster.lags() { is_awaited } else { is_read && is_judged };
            if !record["lease"].is_null() || !is_seen {
                return Err(format!("the worker of {} does not come to rest", CLUSTERS[index]));
            }
        }
        Ok(())
    }

    async fn compare_status(&mut self, model: &Model) -> Result<(), Disagreement> {
        let words = format!("status {} -o json", self.target());
        let output = self.world.while_answering(self.world.stack.cli(&words)).await;
        let rows: Vec<Value> = serde_json::from_str(&output.out).unwrap_or_default();
        let seen = rows.iter().map(|row| {
            json!({
                "cluster": row["cluster"],
                "content": self.content_of_version(row),
                "cause": text(&row["version"]["cause"]).trim_start_matches("VERSION_CAUSE_").to_lowercase(),
                "sequence": row["version"]["sequence"],
                "state": if row["state"] == "held" || row["state"] == "discarded" { "live" } else { text(&row["state"]) },
                "isHeld": !row["hold"].is_null(),
                "storedCopy": row["storedCopy"],
            })
        });
        let expected = CLUSTERS.iter().zip(&model.clusters).map(|(name, cluster)| {
            let wanted = cluster.wanted();
            json!({
                "cluster": name,
                "content": wanted.content,
                "cause": wanted.cause,
                "sequence": wanted.event.map(|at| &self.sequences[&at]),
                "state": cluster.state(model.expired),
                "isHeld": cluster.is_held,
                "storedCopy": if cluster.copy.1 == wanted.content { "same" } else { "differs" },
            })
        });
        let (seen, expected): (Value, Value) = (seen.collect(), expected.collect());
        if seen != expected {
            return Err(format!("status should show\n{expected}\nand shows\n{seen}\n{}\n{}", json!(rows), output.err));
        }
        for (row, cluster) in rows.iter().zip(&model.clusters) {
            let names = self.names.entry(cluster.wanted().content).or_default();
            names.push(format!("rev:{:.12}", text(&row["version"]["revision"])));
            names.extend(row["version"]["sequence"].as_str().map(String::from));
        }
        expect_exit("status", &output, model.status_exit())
    }

    fn content_of_version(&self, row: &Value) -> Option<&Content> {
        self.contents_by_revision.get(text(&row["version"]["revision"]))
    }

    /// Clusters that disagree must be chosen from.
    async fn compare_get(&mut self, model: &Model) -> Result<(), Disagreement> {
        let chosen = self.random.choice([None, Some(0), Some(1)]).flatten().filter(|_| model.agreed().is_none());
        let expected = chosen.map(|cluster| model.clusters[cluster].wanted().content).or(model.agreed());
        let (world, target, name) = (self.world, self.target(), chosen.map(|cluster| CLUSTERS[cluster]));
        let output = if self.random.u8(..8) == 0 {
            let flag = name.map(|name| format!("--clusters {name}")).unwrap_or_default();
            world.while_answering(world.stack.cli(&format!("get {target} {flag}"))).await
        } else {
            let options = json!({ "clusters": Vec::from_iter(name) });
            world.while_answering(world.client().call("get", &target, options, None)).await
        };
        expect_exit("get", &output, if expected.is_some() { 0 } else { 2 })?;
        if blocks::content_of(&serde_json::from_str(&output.out).unwrap_or_default()) != expected {
            return Err(format!("get in {name:?} should give {expected:?}, and gives {}", output.out));
        }
        Ok(())
    }

    /// Not even for a moment may a pod be sent content that was wanted neither before the step nor after it.
    fn compare_uploads(&self, before: &Model, after: &Model) -> Result<(), Disagreement> {
        for (index, place) in self.places.iter().enumerate() {
            let is_wanted = |content: &Content| {
                let [old, new] = [before, after].map(|model| &model.clusters[index].had);
                new[old.len().saturating_sub(1)..].contains(content)
            };
            for upload in place.pod.iter().flat_map(|pod| pod.log(|log| std::mem::take(&mut log.received))) {
                let content = self.contents_by_revision.get(&upload.revision);
                if !content.is_some_and(is_wanted) || after.clusters[index].is_only_watched() {
                    return Err(format!("the pod in {} was sent {content:?}, as {}", CLUSTERS[index], upload.revision));
                }
            }
        }
        Ok(())
    }
}
