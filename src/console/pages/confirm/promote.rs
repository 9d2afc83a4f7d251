//! Confirming that a publish goes on to its next wave, or to all of them.

use maud::{Markup, html};

use super::{Confirmation, Site, changes_on_the_site, publishes, target_to_change};
use crate::{
    console::{
        pages::{
            holds,
            layout::{Section, Visit},
            parts::{shown, site_path},
            rollout,
        },
        refusal::Refusal,
    },
    ops::{
        contents,
        diff::{Sides, of_publish, preview},
        rollout::Promotion,
    },
};

pub async fn page(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let _turn = visit.console.unshared_reads.acquire().await;
    let site = visit.console.site(&target)?;
    let (Promotion { order, waves }, view) =
        Promotion::plan(site.connection, &target, visit.parameter("full").is_some()).await?;
    let freed = view.waves.iter().take(waves + 1).skip(view.wave).flat_map(|wave| &wave.clusters);
    let freed: Vec<&str> = freed.map(|cluster| cluster.name.as_str()).collect();
    // The earlier waves may have had publishes that the promoted clusters never got, so the diff is against the content
    // that those clusters have.
    let mut having = visit.rows_of(&target).filter(|row| freed.contains(&row.result.cluster.as_str()));
    let present = having.find_map(|row| row.version.as_ref());
    let freed = shown(&freed.join(", "));
    let diff = async {
        let Sides { baseline, content } = of_publish(site.briefly(), order.sequence).await?;
        let before = match present {
            Some(version) => contents::of_version(site.briefly(), version).await?,
            None => baseline.map_or_else(|| "{}".into(), |(_, content)| content),
        };
        preview(before, content).await
    };
    let changes = changes_on_the_site(diff.await).await;
    let result = visit.rows_of(&target).map(|row| &row.result).find(|result| result.rank().order == order);
    let preview = html! {
        #held { @for hold in visit.holds_on(&target) { (holds::notice(&visit, hold)) } }
        section.card {
            (publishes(&target, result.into_iter()))
            p #effect {
                "It goes on to " strong { (freed) } " without waiting for the bake before. "
                "That bake goes on, and its failure still withdraws the publish everywhere."
                @if view.stopped { " Where the publish is a dead letter already, replay that afterwards." }
            }
            @if waves + 1 < view.waves.len() {
                p { "The waves after that still wait. You can also " a #full href="?full=true" { "end the wait for every wave" } "." }
            }
        }
        (rollout::card(&visit, &target, &view, html! {}))
        section #diff .card { (changes) }
    };
    let fields = html! {
        input type="hidden" name="target" value=(target);
        input type="hidden" name="epoch" value=(order.epoch);
        input type="hidden" name="sequence" value=(order.sequence);
        input type="hidden" name="waves" value=(waves);
    };
    let (title, back) = (format!("Promote publish {} of {target} to {freed}", order.sequence), site_path(&target));
    let confirmation =
        Confirmation { title, preview, fields, action: "promote", button: "Promote", is_dangerous: false, back };
    Ok(confirmation.page(&visit, Section::Fleet))
}
