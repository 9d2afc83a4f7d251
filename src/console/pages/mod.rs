//! The pages. They are rendered here, and one small script keeps them current.

mod assets;
mod change;
mod changes;
mod chart;
mod confirm;
mod confirmed;
mod diff;
mod fleet;
mod history;
mod layout;
mod letter;
mod letters;
mod parts;
mod publish;
mod search;
mod sign_in;
mod site;
mod standing;
mod version;

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, Uri},
    routing::{get, post},
};
use maud::{Markup, html};

use self::{
    layout::{Section, Visit},
    parts::sentence,
};
use super::{Console, access::User, refusal::Refusal};

pub fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/", get(fleet::page))
        .route("/sites/{namespace}/{name}", get(site::page))
        .route("/sites/{namespace}/{name}/publishes/{sequence}", get(publish::page))
        .route("/sites/{namespace}/{name}/versions/{cluster}/{number}", get(version::page))
        .route("/sites/{namespace}/{name}/rollback", get(confirm::rollback))
        .route("/sites/{namespace}/{name}/hold", get(confirm::hold))
        .route("/sites/{namespace}/{name}/release", get(confirm::release))
        .route("/letters", get(letters::page))
        .route("/letters/replay", get(confirm::replay))
        .route("/letters/discard", get(confirm::discard))
        .route("/letters/{number}", get(letter::page))
        .route("/changes", get(changes::page).post(confirmed::make))
        .route("/changes/{id}", get(change::page))
        .route("/sign-in", get(sign_in::page).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{name}", get(assets::serve))
}

/// Whether it is served without a sign-in.
pub fn is_public(path: &str) -> bool {
    matches!(path, "/sign-in" | "/sign-out") || path.starts_with("/assets/")
}

/// `asked` is the address, if the request can simply be made again.
pub fn refusal(console: &Arc<Console>, user: Option<User>, refusal: &Refusal, asked: Option<&Uri>) -> Markup {
    let visit = Visit::new(console.clone(), user);
    let title = match refusal.status {
        StatusCode::UNAUTHORIZED => return sign_in::form(&visit, &asked.map_or("/".into(), Uri::to_string), None),
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        status if status.is_server_error() => "Not available right now",
        _ => "That cannot be done",
    };
    let body = html! {
        .empty {
            h1 { (title) }
            p { (sentence(&refusal.message)) }
            p { a.button href="/" { "Go to the fleet" } }
        }
    };
    if refusal.status.is_server_error() && asked.is_some() {
        visit.live_page(title, Section::None, body)
    } else {
        visit.page(title, Section::None, body)
    }
}
