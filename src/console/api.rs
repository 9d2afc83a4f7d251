//! `/api/v1`: the same JSON as the commands print with `-o json`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::{get, post},
};
use futures::{StreamExt, stream};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{
    Console,
    access::{User, text},
    changes::PATIENCE,
    feed::Heard,
    refusal::Refusal,
};
use crate::{
    domain::target::{self, Target},
    ops::{
        activity::{Actor, Outcome, Source},
        letters::{
            self, Choice, Detail, Letter, LetterFilter, Selection,
            replay::{Replays, results_so_far},
        },
        results::Answers,
        status::{HistoryFilter, Row, Scope, status},
    },
    wire::names::token,
};

const KEEP_ALIVE: Duration = Duration::from_secs(5);

type Shared = State<Arc<Console>>;

pub fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/sites", get(sites))
        .route("/sites/{namespace}/{name}", get(site))
        .route("/letters", get(list_letters))
        .route("/letters/{number}", get(show_letter))
        .route("/letters/{number}/replay", post(replay))
        .route("/letters/{number}/discard", post(discard))
        .route("/events", get(events))
}

/// A parameter without a value is on, like a flag.
fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(serde::de::Error::custom("write true or false")),
    }
}

fn parsed<T, E: std::fmt::Display>(
    name: &str,
    given: Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Refusal> {
    given.map(|text| parse(&text).map_err(|error| Refusal::bad_request(format!("{name}: {error}")))).transpose()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SitesQuery {
    cluster: Option<String>,
    namespace: Option<String>,
    #[serde(deserialize_with = "flag")]
    failing: bool,
}

async fn sites(State(console): Shared, Query(query): Query<SitesQuery>) -> Result<Response, Refusal> {
    let (cluster, namespace) =
        (parsed("cluster", query.cluster, token)?, parsed("namespace", query.namespace, target::namespace)?);
    console.connection()?;
    let (scope, snapshot) = (Scope { cluster, namespace, ..Scope::default() }, console.fleet.fresh().await?);
    let is_wanted = |row: &&Row| {
        scope.includes(&(row.target(), row.result.cluster.clone())) && (!query.failing || row.is_failing())
    };
    Ok(Json(snapshot.rows.iter().filter(is_wanted).collect::<Vec<_>>()).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    since: Option<String>,
    author: Option<String>,
}

async fn site(
    State(console): Shared,
    Path((namespace, name)): Path<(String, String)>,
    Query(HistoryQuery { since, author }): Query<HistoryQuery>,
) -> Result<Json<Vec<Row>>, Refusal> {
    let filter = HistoryFilter { since: parsed("since", since, letters::since)?, author };
    let scope = Scope::history_of(&Target::new(&namespace, &name)?, filter);
    let _turn = console.unshared_reads.acquire().await;
    Ok(Json(status(console.connection()?, scope).await?.rows))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LettersQuery {
    reason: Option<String>,
    target: Option<String>,
    cluster: Option<String>,
    since: Option<String>,
}

async fn list_letters(State(console): Shared, Query(query): Query<LettersQuery>) -> Result<Json<Vec<Letter>>, Refusal> {
    let (target, cluster) =
        (parsed("target", query.target, str::parse::<Target>)?, parsed("cluster", query.cluster, token)?);
    let filter = LetterFilter {
        cluster: cluster.as_deref(),
        reason: parsed("reason", query.reason, letters::reason)?,
        target: target.as_ref(),
    };
    let choice = Choice::Matching { filter, since: parsed("since", query.since, letters::since)? };
    let _turn = console.unshared_reads.acquire().await;
    Ok(Json(letters::select(console.connection()?, choice, Detail::Brief).await?.letters))
}

async fn show_letter(State(console): Shared, Path(number): Path<u64>) -> Result<Json<Letter>, Refusal> {
    let _turn = console.unshared_reads.acquire().await;
    Ok(Json(console.open_letter(number, Detail::Whole).await?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReplayQuery {
    #[serde(deserialize_with = "flag")]
    force: bool,
    #[serde(deserialize_with = "flag")]
    wait: bool,
}

async fn replay(
    State(console): Shared,
    Extension(User(author)): Extension<User>,
    Path(number): Path<u64>,
    Query(ReplayQuery { force, wait }): Query<ReplayQuery>,
) -> Result<Json<Value>, Refusal> {
    let connection = console.connection()?;
    let (results_before, letters) = (results_so_far(connection).await?, only(&console, number).await?);
    let plan = Replays::plan(connection, &letters, force, results_before).await?;
    if let Some((_, cause)) = plan.left_out.first() {
        return Err(Refusal::new(StatusCode::CONFLICT, format!("letter {number} is left out: {cause}")));
    }
    plan.ask(PATIENCE, &Actor::new(Source::Console, author, String::new()), |_| ()).await?;
    let answers = if wait { plan.wait(PATIENCE, |_| ()).await? } else { Answers::default() };
    Ok(Json(plan.summary(&answers)))
}

async fn discard(
    State(console): Shared,
    Extension(User(author)): Extension<User>,
    Path(number): Path<u64>,
) -> Result<Json<Value>, Refusal> {
    let (letters, actor) = (only(&console, number).await?, Actor::new(Source::Console, author, String::new()));
    let items = letters::discard(console.connection()?, &letters, &actor, |_| ()).await?;
    if let Some(item) = items.iter().find(|item| item.outcome() != Outcome::Done) {
        return Err(Refusal::new(StatusCode::CONFLICT, format!("letter {number}: {}", item.message)));
    }
    Ok(Json(json!({ "discarded": [number] })))
}

async fn only(console: &Console, number: u64) -> Result<Selection, Refusal> {
    Ok(Selection { letters: vec![console.open_letter(number, Detail::Brief).await?], not_open: Vec::new() })
}

async fn events(State(console): Shared, headers: HeaderMap) -> Result<Response, Refusal> {
    let heard = console.listen(text(&headers, "last-event-id")).await?;
    let results =
        stream::unfold(heard, async |mut heard| Some((heard.recv().await?, heard))).map(|heard| match heard {
            Heard::Result { id, json } => Event::default().id(id).data(json),
            Heard::Gap => {
                Event::default().event("gap").data(json!({ "error": "some results have expired" }).to_string())
            }
        });
    // An opening comment line makes proxies and clients pass the headers on before the first result comes.
    let all = stream::iter([Event::default().comment("results follow")]).chain(results).map(Ok::<_, Infallible>);
    Ok(([("x-accel-buffering", "no")], Sse::new(all).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response())
}
