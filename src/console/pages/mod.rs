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
mod holds;
mod layout;
mod letter;
mod letters;
mod parts;
mod publish;
mod rollout;
mod search;
mod selection;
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
    parts::said,
};
use super::{Console, access::User, refusal::Refusal};

pub fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/", get(fleet::page))
        .route("/sites/{namespace}/{name}", get(site::page))
        .route("/sites/{namespace}/{name}/publishes/{sequence}", get(publish::page))
        .route("/sites/{namespace}/{name}/versions/{cluster}/{number}", get(version::page))
        .route("/sites/{namespace}/{name}/rollback", get(confirm::rollback::page))
        .route("/sites/{namespace}/{name}/hold", get(confirm::hold::of_site))
        .route("/sites/{namespace}/{name}/release", get(confirm::release::of_site))
        .route("/sites/{namespace}/{name}/promote", get(confirm::promote::page))
        .route("/holds", get(holds::page))
        .route("/holds/hold", get(confirm::hold::of_scopes))
        .route("/holds/release", get(confirm::release::of_scopes))
        .route("/letters", get(letters::page))
        .route("/letters/replay", get(confirm::letters::replay))
        .route("/letters/force", get(confirm::letters::force))
        .route("/letters/discard", get(confirm::letters::discard))
        .route("/letters/{number}", get(letter::page))
        .route("/changes", get(changes::page).post(confirmed::make))
        .route("/changes/{id}", get(change::page))
        .route("/sign-in", get(sign_in::page).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{name}", get(assets::serve))
}

/// Whether `path` is served without a sign-in.
pub fn is_public(path: &str) -> bool {
    matches!(path, "/sign-in" | "/sign-out") || path.starts_with("/assets/")
}

/// The page that explains a refusal. `is_read` says that the request changes nothing, and so can simply be made again.
pub fn refusal(console: &Arc<Console>, user: Option<User>, refusal: &Refusal, uri: &Uri, is_read: bool) -> Markup {
    let visit = Visit::new(console.clone(), user, uri.clone());
    let confirmation = confirm::confirmation_of(&visit);
    let title = match refusal.status {
        StatusCode::UNAUTHORIZED => {
            let next = if is_read || confirmation.is_some() { uri.to_string() } else { "/".into() };
            let problem = (!is_read)
                .then_some("Nothing was done, because your session had ended. Sign in, and confirm it again.");
            return sign_in::form(&visit, &next, problem);
        }
        _ if !is_read => "Nothing was done",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        status if status.is_server_error() => "Not available right now",
        _ => "That cannot be done",
    };
    let body = html! {
        .empty {
            h1 { (title) }
            p { (said(&refusal.message)) }
            p { @match confirmation {
                Some(address) => a.button href=(address) { "Back to the confirmation" },
                None => a.button href="/" { "Go to the fleet" },
            } }
        }
    };
    if refusal.status.is_server_error() && is_read {
        visit.live_page(title, Section::None, body)
    } else {
        visit.page(title, Section::None, body)
    }
}
