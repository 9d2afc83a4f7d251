//! `decocast holds`

use super::{
    CommandResult, Exit,
    output::{self, Output},
};
use crate::{
    domain::{
        text::{count, first_few},
        time::Millis,
    },
    nats::Connection,
    ops::hold::listing::{self, ListedHold},
};

pub async fn run(connection: &Connection, out: &Output) -> CommandResult {
    let holds = listing::holds(&listing::read(connection, &[]).await?);
    out.json(&holds);
    let time = |at: pbjson_types::Timestamp| format!("{:.0}", jiff::Timestamp::from(Millis::from(at)));
    let row = |ListedHold { hold, sites, waiting, waiting_deploys, .. }: &ListedHold| {
        let deploys =
            if *waiting_deploys > 0 { format!(" and {}", count(*waiting_deploys, "deploy")) } else { String::new() };
        [
            hold.scope_name().into(),
            hold.author.clone(),
            hold.since.map(time).unwrap_or_default(),
            hold.until.map_or("no end".into(), time),
            sites.to_string(),
            format!("{waiting}{deploys}"),
            hold.note.clone(),
        ]
    };
    out.table(["SCOPE", "BY", "SINCE", "UNTIL", "SITES", "WAITING", "NOTE"], holds.iter().map(row));
    for ListedHold { hold, redeployed, .. } in holds.iter().filter(|it| !it.redeployed.is_empty()) {
        let (scope, sites) = (hold.scope_name(), first_few(redeployed.iter().cloned()));
        out.line(&format!("{scope}: redeployed during the hold, and frozen on what it came with: {sites}"));
    }
    if holds.is_empty() {
        output::note("Nothing is held.");
    }
    Ok(Exit::Fine)
}
