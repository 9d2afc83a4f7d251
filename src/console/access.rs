//! What every request goes through: who may ask, who may change something, and the headers on every answer.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::{Console, pages, refusal::Refusal, token::Token};
use crate::{
    domain::text::printable,
    wire::details::{LONGEST_AUTHOR, cut},
};

/// How a program that has the token says who it acts for.
const AUTHOR_HEADER: &str = "decocast-author";
/// The deadline of every request. It is longer than the longest wait for a replay.
const DEADLINE: Duration = Duration::from_secs(150);
const LONGEST_REJECTION: usize = 4096;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The name that changes are recorded under.
#[derive(Clone)]
pub struct User(pub String);

pub async fn check(State(console): State<Arc<Console>>, mut request: Request, next: Next) -> Response {
    let (uri, is_read) = (request.uri().clone(), matches!(*request.method(), Method::GET | Method::HEAD));
    let admitted = admit(&console, request.headers(), &uri, is_read).await;
    let user = admitted.as_ref().ok().cloned().flatten();
    let response = match admitted {
        Ok(user) => {
            if let Some(user) = user {
                request.extensions_mut().insert(user);
            }
            let late = || Refusal::unavailable("the answer took too long: try again").into_response();
            tokio::time::timeout(DEADLINE, next.run(request)).await.unwrap_or_else(|_| late())
        }
        Err(refusal) => refusal.into_response(),
    };
    let mut response = explained(response, &console, user, &uri, is_read).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With no-referrer, a browser would send its own forms with the Origin "null".
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Identifies the user, or refuses the request. Gives `None` for a path that is served without a sign-in.
async fn admit(console: &Console, headers: &HeaderMap, uri: &Uri, is_read: bool) -> Result<Option<User>, Refusal> {
    let settings = &console.settings;
    let forbidden = |message: &str| Err(Refusal::new(StatusCode::FORBIDDEN, message));
    if settings.listen.ip().is_loopback() && !is_own_host(text(headers, "host"), &settings.allow_host) {
        return forbidden("this console answers on localhost alone. Behind a proxy, name its host with --allow-host");
    }
    if !is_read && !is_own_origin(headers, is_api(uri)) {
        return forbidden("this request did not come from the console's own pages, so nothing was changed");
    }
    if pages::is_public(uri.path()) {
        return Ok(None);
    }
    let user = identify(console, headers).await?;
    if !is_read && !settings.allow_changes {
        return Err(read_only());
    }
    Ok(Some(User(cut(&printable(user.trim(), LONGEST_AUTHOR), LONGEST_AUTHOR))))
}

pub fn read_only() -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "this console is read-only: start it with --allow-changes")
}

async fn identify(Console { settings, sessions, .. }: &Console, headers: &HeaderMap) -> Result<String, Refusal> {
    let stated = Some(text(headers, AUTHOR_HEADER)).filter(|name| !name.is_empty()).map(str::to_owned);
    let user = match &settings.token_file {
        Some(path) => {
            let token = Token::read(path).await?;
            let (scheme, given) = text(headers, "authorization").split_once(' ').unwrap_or_default();
            match sessions.of_request(&token, headers) {
                Some(session) => session.user,
                None if scheme.eq_ignore_ascii_case("bearer") && token.is(given) => {
                    stated.unwrap_or_else(|| "api".into())
                }
                None => {
                    return Err(Refusal::new(
                        StatusCode::UNAUTHORIZED,
                        "sign in, or send the token as Authorization: Bearer",
                    ));
                }
            }
        }
        None => stated.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "console".into()),
    };
    match settings.user_header.as_ref().map(|name| (name, text(headers, name.as_str()))) {
        Some((name, "")) => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("the header {name} names no user: come through the proxy that signs you in"),
        )),
        Some((_, named)) => Ok(named.into()),
        None => Ok(user),
    }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or("")
}

fn is_api(uri: &Uri) -> bool {
    uri.path().starts_with("/api/")
}

/// Guards against DNS rebinding: a foreign page can point its own name at loopback, and would then be allowed to read
/// the answers.
fn is_own_host(host: &str, allowed: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        || allowed.iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn is_own_origin(headers: &HeaderMap, is_api: bool) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        // No page can forge `Sec-Fetch-Site`, and the header holds also where a proxy has changed the host.
        ("same-origin", _) => true,
        // No page can make a browser send JSON without an Origin.
        ("", "") => is_api && matches!(text(headers, "content-type").split(';').next(), Some("" | "application/json")),
        ("", origin) => {
            origin.split_once("://").is_some_and(|(_, host)| host.eq_ignore_ascii_case(text(headers, "host")))
        }
        _ => false,
    }
}

/// Gives a refusal its page or its JSON. That includes the router's own refusals, which are plain text or empty.
async fn explained(
    response: Response,
    console: &Arc<Console>,
    user: Option<User>,
    uri: &Uri,
    is_read: bool,
) -> Response {
    let status = response.status();
    if !(status.is_client_error() || status.is_server_error())
        || text(response.headers(), "content-type").contains("html")
    {
        return response;
    }
    let refusal = match response.extensions().get::<Refusal>().cloned() {
        Some(refusal) => refusal,
        None => {
            let body = axum::body::to_bytes(response.into_body(), LONGEST_REJECTION).await.unwrap_or_default();
            let standard = match status {
                StatusCode::NOT_FOUND => "there is nothing at this address",
                StatusCode::BAD_REQUEST => "a part of this address is not understood: check it for a typing error",
                _ => "this address does not take such a request",
            };
            // A parser's own message helps a program's author and not a page's reader, so only the API passes it on.
            Refusal::new(
                status,
                if body.is_empty() || !is_api(uri) { standard.into() } else { String::from_utf8_lossy(&body) },
            )
        }
    };
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    match is_api(uri) {
        true => (status, challenge, Json(json!({ "error": refusal.message }))).into_response(),
        false => (status, challenge, pages::refusal(console, user, &refusal, uri, is_read)).into_response(),
    }
}
