//! Signing in with the token of `--token-file`, and out again.

use std::time::Duration;

use axum::{
    Form,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::is_own_address,
};
use crate::{
    console::{access::text, refusal::Refusal, sessions::cookie_name, token::Token},
    ops,
    wire::details::{LONGEST_AUTHOR, cut},
};

const AFTER_A_WRONG_TOKEN: Duration = Duration::from_millis(500);
const RECORDED_WITHIN: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    name: String,
    token: String,
    next: String,
}

pub async fn page(visit: Visit) -> Response {
    match visit.console.settings.token_file {
        Some(_) => form(&visit, "/", None).into_response(),
        None => Redirect::to("/").into_response(),
    }
}

/// The sign-in page. `next` is where to go afterwards.
pub fn form(visit: &Visit, next: &str, problem: Option<&str>) -> Markup {
    let body = html! {
        form.card.confirm.narrow method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p.notice.bad role="alert" { (problem) } }
            input type="hidden" name="next" value=(next);
            label {
                "Your name " span.quiet { "(your changes are recorded under it)" }
                input #name type="text" name="name" required autofocus maxlength=(LONGEST_AUTHOR)
                    autocomplete="username";
            }
            label {
                "Token " span.quiet { "(from the console's " code { "--token-file" } ")" }
                input #token type="password" name="token" required autocomplete="current-password";
            }
            .actions { button #confirm .primary { "Sign in" } }
        }
    };
    visit.page("Sign in", Section::None, body)
}

pub async fn sign_in(visit: Visit, headers: HeaderMap, Form(given): Form<Credentials>) -> Result<Response, Refusal> {
    let Some(path) = &visit.console.settings.token_file else { return Ok(Redirect::to("/").into_response()) };
    let token = Token::read(path).await?;
    let next = if is_own_address(&given.next) { &given.next } else { "/" };
    let name = cut(given.name.trim(), LONGEST_AUTHOR);
    if !token.is(&given.token) || name.is_empty() {
        tokio::time::sleep(AFTER_A_WRONG_TOKEN).await;
        let problem =
            if name.is_empty() { "Give your name." } else { "That is not the token. Ask whoever runs this console." };
        return Ok((StatusCode::UNAUTHORIZED, form(&visit, next, Some(problem))).into_response());
    }
    let cookie =
        Cookie::build((cookie_name(&token, &headers), token.session(&name, ops::now()))).path("/").http_only(true);
    // With `SameSite=Lax`, a link in an alert opens its page without another sign-in.
    let cookie = cookie.same_site(SameSite::Lax).secure(text(&headers, "origin").starts_with("https://"));
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response())
}

pub async fn sign_out(Visit { console, .. }: Visit, headers: HeaderMap) -> Result<Response, Refusal> {
    let Some(path) = &console.settings.token_file else { return Ok(Redirect::to("/").into_response()) };
    let token = Token::read(path).await?;
    if let Some(session) = console.sessions.of_request(&token, &headers) {
        console.sessions.end(session);
        // After a failure, the exchange in the background goes on trying.
        if let Ok(connection) = console.connected() {
            let _ = tokio::time::timeout(RECORDED_WITHIN, console.sessions.exchange(connection)).await;
        }
    }
    let removal = Cookie::build(cookie_name(&token, &headers)).path("/").removal();
    Ok(([(header::SET_COOKIE, removal.to_string())], Redirect::to("/sign-in")).into_response())
}
