//! The console's JSON, who may use it, and what it costs NATS.

use futures::{StreamExt, future::join_all};
use reqwest::Method;
use serde_json::{Value, json};
use testbed::{
    Behavior, PodSpec, Stack, Worker, content, eventually, get, http_client,
    roles::{role, with_roles},
    stack::DEAD,
    text,
};

const TOKEN: &str = "s3cret-of-the-console";

async fn call(console: &Worker, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let client = http_client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let request =
        client.request(method.parse::<Method>().unwrap(), format!("{}{path}", console.url)).body(body.to_owned());
    let response =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap();
    let location = response.headers().get("location").map(|to| to.to_str().unwrap().to_owned());
    (response.status().as_u16(), location.unwrap_or(response.text().await.unwrap()))
}

async fn api(console: &Worker, line: &str, status: u16) -> Value {
    let (got, body) = call(console, &line.replacen(' ', " /api/v1", 1), &[], "").await;
    assert_eq!(got, status, "{line}: {body}");
    serde_json::from_str(&body).unwrap()
}

async fn dead_letter(stack: &Stack, name: &str) -> testbed::Pod {
    let site = stack.site(name).await;
    let pod = site.pod_with(PodSpec::behavior(Behavior::status(404))).await;
    stack.dead(stack.publish(&site, 1).await, "NotificationFailed").await;
    pod
}

#[tokio::test]
async fn the_api_answers_as_the_commands_do() {
    let (stack, _worker) = Stack::running("").await;
    let console = stack.console("--allow-changes").await;
    let (pod, _other) = (dead_letter(&stack, "acme").await, dead_letter(&stack, "other").await);
    stack.delivered(stack.publish(&stack.site("fine").await, 1).await).await;
    let (_bare, found) = (stack.site("bare").await, stack.site("found").await);
    found.reconcile(content(1)).await;
    eventually("the copy is found", async || !stack.record(&found).await["head"].is_null()).await;
    crate::version_store::until_saved(&stack).await;
    let target = format!("{}/acme", stack.namespace);
    let agree = async || {
        stack.at_rest().await;
        for (path, words) in [
            ("/sites".into(), "status".into()),
            ("/sites?failing&cluster=eks".into(), "status --failing --cluster eks".into()),
            ("/sites?namespace=none".into(), "status -n none".into()),
            (format!("/sites/{target}"), format!("status {target} --history")),
            (format!("/sites/{target}?since=1h&author=ana"), format!("status {target} --history --author ana")),
            (format!("/sites/{}", found.target()), format!("status {} --history", found.target())),
            ("/letters".into(), "dlq list".into()),
            (
                format!("/letters?target={target}&since=1h&reason=NotificationFailed"),
                format!("dlq list --target {target}"),
            ),
        ] {
            let (path, words): (String, String) = (path, words);
            assert_eq!(
                api(&console, &format!("GET {path}"), 200).await,
                stack.cli(&format!("{words} -o json")).await.json()
            );
        }
    };
    agree().await;
    assert_eq!(api(&console, "GET /letters/1", 200).await, stack.cli("dlq show 1 -o json").await.json());

    pod.set(Behavior::Healthy);
    let replayed = api(&console, "POST /letters/1/replay?wait=true", 200).await;
    assert_eq!((&replayed["replayed"], text(&replayed["results"][0]["outcome"])), (&json!([1]), "OUTCOME_DELIVERED"));
    assert_eq!(api(&console, "POST /letters/2/discard", 200).await, json!({ "discarded": [2] }));
    assert!(pod.serves(content(1)) && stack.count(DEAD).await == 0);
    stack.cli(&format!("hold {target}")).await.exits(0);
    agree().await;
    found.delete().await;
    eventually("the deleted site is gone", async || api(&console, "GET /sites", 200).await[4].is_null()).await;

    for (line, status, words) in [
        ("POST /letters/2/discard", 404, "letter 2 is not open"),
        ("GET /letters/x", 400, "x"),
        ("GET /letters?reason=Nope", 400, "choose from"),
        ("GET /letters?resaon=InvalidEvent", 400, "resaon"),
        ("GET /sites/A/b", 400, "does not name a Decofile"),
        ("GET /sites/a/b?since=soon", 400, "since"),
        ("GET /letters/1/replay", 405, "does not take"),
        ("POST /sites", 405, "does not take"),
        ("GET /nothing", 404, "nothing at this address"),
    ] {
        let answer = api(&console, line, status).await;
        assert!(text(&answer["error"]).contains(words), "{line}: {answer}");
    }
}

#[tokio::test]
async fn results_come_as_events_and_a_listener_that_returns_misses_none() {
    let (mut stack, _worker) = Stack::running("").await;
    let site = stack.site("acme").await;
    stack.delivered(stack.publish(&site, 1).await).await;
    let console = stack.console("").await;
    eventually("the old result is read", async || {
        call(&console, "GET /", &[], "").await.1.contains("<strong>1</strong> delivered")
    })
    .await;
    let listen = async |console: &Worker, last: &str| {
        let request = http_client().build().unwrap().get(format!("{}/api/v1/events", console.url));
        request.header("last-event-id", last).send().await.unwrap()
    };
    let mut first = Events::from(listen(&console, "").await);
    let second = stack.delivered(stack.publish(&site, 2).await).await;
    let (id, result) = first.next().await;
    assert_eq!(result, second);

    console.stop().await;
    let third = stack.delivered(stack.publish(&site, 3).await).await;
    let console = stack.console("").await;
    let mut returned = Events::from(listen(&console, &id).await);
    let fourth = stack.delivered(stack.publish(&site, 4).await).await;
    assert_eq!([returned.next().await.1, returned.next().await.1], [third.clone(), fourth.clone()]);
    let of_release_0_2 = id.split('-').next().unwrap();
    assert_eq!(Events::from(listen(&console, of_release_0_2).await).next().await.1, third);

    stack.js("STREAM.PURGE.DECOCAST_RESULT", json!({ "keep": 1 })).await;
    let mut late = Events::from(listen(&console, &id).await);
    assert_eq!([late.next().await.1, late.next().await.1], [json!({ "error": "some results have expired" }), fourth]);
    assert_eq!(listen(&console, "x").await.status(), 400);

    stack.nats[0].wipe();
    stack.nats[0].resume().await;
    stack.forget_results().await;
    let anew = stack.delivered(stack.publish(&stack.site("other").await, 1).await).await;
    assert_eq!(returned.next().await.1, anew, "a new stream starts its sequences again");
}

/// A stream of server-sent events, and what has been read of it.
struct Events(reqwest::Response, String);

impl From<reqwest::Response> for Events {
    fn from(response: reqwest::Response) -> Self {
        Self(response, String::new())
    }
}

impl Events {
    /// The next event's id and data.
    async fn next(&mut self) -> (String, Value) {
        let begun = std::time::Instant::now();
        loop {
            assert!(begun.elapsed() < testbed::PATIENCE, "no event has come");
            let Some((event, rest)) =
                self.1.split_once("\n\n").map(|(event, rest)| (event.to_owned(), rest.to_owned()))
            else {
                let chunk = tokio::time::timeout(testbed::PATIENCE, self.0.chunk()).await.unwrap().unwrap().unwrap();
                self.1 += str::from_utf8(&chunk).unwrap();
                continue;
            };
            self.1 = rest;
            let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name));
            if let Some(data) = field("data: ") {
                return (field("id: ").unwrap_or("").into(), serde_json::from_str(data).unwrap());
            }
        }
    }
}

#[test]
fn the_console_reads_through_the_use_cases_alone() {
    let mut folders = vec![testbed::process::root().join("src/console")];
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match std::fs::read_to_string(&path) {
                Ok(source) => assert!(!source.contains("nats::"), "{}", path.display()),
                Err(_) => folders.push(path),
            }
        }
    }
}

#[tokio::test]
async fn nothing_is_changed_by_a_foreign_page_or_a_read_only_console_nor_read_under_a_foreign_host() {
    let (stack, _worker) = Stack::running("").await;
    let _pod = dead_letter(&stack, "acme").await;
    let (read_only, console) =
        (stack.console("").await, stack.console("--allow-changes --allow-host ops.example").await);
    let (discard, form) = ("POST /api/v1/letters/1/discard", format!("id={}&action=discard&letters=1", "a".repeat(32)));
    let (own, urlencoded) = (("origin", console.url.as_str()), ("content-type", "application/x-www-form-urlencoded"));
    assert!(call(&read_only, discard, &[], "").await.1.contains("--allow-changes"));
    assert_eq!(call(&read_only, "GET /letters/discard?letter=1", &[], "").await.0, 403);
    assert_eq!(call(&read_only, "POST /changes", &[("origin", &read_only.url), urlencoded], &form).await.0, 403);
    for headers in [
        &[("origin", "http://evil.example")][..],
        &[("origin", "null")],
        &[own, ("sec-fetch-site", "same-site")],
        &[("origin", "http://evil.example"), ("host", "evil.example")],
        &[urlencoded],
    ] {
        assert_eq!(call(&console, discard, headers, "").await.0, 403, "{headers:?}");
        assert_eq!(call(&console, "POST /changes", headers, &form).await.0, 403, "{headers:?}");
    }
    assert_eq!(stack.count(DEAD).await, 1);
    for (host, status) in [
        ("evil.example", 403),
        ("127.0.0.1.evil.example", 403),
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("ops.example", 200),
    ] {
        let (got, page) = call(&console, "GET /letters", &[("host", host)], "").await;
        assert_eq!((got, page.contains("acme")), (status, status == 200), "{host}");
    }

    // A second replica, or the same one after a restart, finds the confirmation on record.
    let replica = stack.console("--allow-changes").await;
    for (console, words) in [(&console, "Discarded."), (&replica, "not made a second time")] {
        let (_, path) = call(console, "POST /changes", &[("origin", &console.url), urlencoded], &form).await;
        eventually(words, async || call(console, &format!("GET {path}"), &[], "").await.1.contains(words)).await;
    }
    assert_eq!(call(&replica, "GET /changes", &[], "").await.1.matches("Discard letter 1").count(), 1);
}

#[tokio::test]
async fn beyond_loopback_it_needs_a_token_or_a_proxy_and_then_everything_does() {
    let (stack, _worker) = Stack::running("").await;
    stack.cli("console --listen 0.0.0.0:0").await.exits(2).says("--token-file or --user-header");
    stack.file("short", "abc\n");
    stack.cli("console --token-file short").await.exits(2).says("at least 16");
    stack.cli("console --token-file none").await.exits(2).says("--token-file none cannot be used");
    stack.cli("console --trace-url javascript:alert(1)").await.exits(2).says("http://");
    let _pods = (dead_letter(&stack, "acme").await, dead_letter(&stack, "other").await);

    stack.file("token", format!("\u{feff}{TOKEN}\r\n"));
    let (console, bearer) = (stack.console("--allow-changes --token-file token").await, format!("Bearer {TOKEN}"));
    let site = format!("/sites/{}/acme", stack.namespace);
    for path in [
        "/",
        "/letters/1",
        &site,
        &format!("{site}/publishes/1"),
        &format!("{site}/versions/eks/1"),
        &format!("{site}/rollback"),
        "/api/v1/letters/1",
        "/api/v1/events",
    ] {
        let (status, body) = call(
            &console,
            &format!("GET {path}"),
            &[("authorization", "Bearer wrong"), ("cookie", "decocast_session=9.QQ.QQ")],
            "",
        )
        .await;
        assert!(status == 401 && !body.contains("NotificationFailed"), "{path}: {status}");
    }
    let as_program = [("authorization", bearer.as_str()), ("decocast-author", "the pipeline")];
    assert_eq!(call(&console, "POST /api/v1/letters/1/discard", &as_program, "").await.0, 200);
    console.until_logged(r#"author="the pipeline""#).await;
    let form = [("origin", console.url.as_str()), ("content-type", "application/x-www-form-urlencoded")];
    assert_eq!(
        call(&console, "POST /sign-in", &form, &format!("name=a&token={TOKEN}&next=//evil.example")).await,
        (303, "/".into())
    );
    stack.file("token", "a-token-that-has-been-renewed");
    assert_eq!(call(&console, "GET /", &as_program, "").await.0, 401);

    let proxied = stack.console("--allow-changes --user-header X-Forwarded-User").await;
    assert_eq!(call(&proxied, "GET /api/v1/sites", &[], "").await.0, 403);
    let named = [("x-forwarded-user", "ana"), ("decocast-author", "someone else")];
    assert_eq!(call(&proxied, "POST /api/v1/letters/2/discard", &named, "").await.0, 200);
    proxied.until_logged(r#"author="ana""#).await;
}

#[tokio::test]
async fn fifty_tabs_cost_nats_what_one_does() {
    let (stack, _worker) = Stack::running("").await;
    let _pod = dead_letter(&stack, "acme").await;
    crate::version_store::until_saved(&stack).await;
    stack.at_rest().await;
    let (console, site) = (stack.console("").await, format!("/sites/{}/acme", stack.namespace));
    let mut heard = stack.client.subscribe("$JS.API.>").await.unwrap();
    stack.client.flush().await.unwrap();
    let paths = ["/", "/letters", "/letters/1", &site, &format!("{site}/publishes/1")]
        .map(|path| format!("{}{path}", console.url));
    let pages = join_all((0..50).flat_map(|_| &paths).map(|url| get(url))).await;
    assert!(pages.into_iter().all(|page| page.unwrap().0 == 200));
    for (url, words) in [(&paths[3], "#1"), (&paths[4], "Added"), (&paths[4], "HTTP 404")] {
        eventually(words, async || get(url).await.unwrap().1.contains(words)).await;
    }
    stack.client.publish("$JS.API.END", "".into()).await.unwrap();
    let mut cursors = 0;
    while let Some(request) = heard.next().await.filter(|request| request.subject.as_str() != "$JS.API.END") {
        cursors += usize::from(
            request.subject.starts_with("$JS.API.CONSUMER.CREATE.DECOCAST_RESULT") && request.subject.ends_with("acme"),
        );
    }
    assert_eq!(cursors, 2, "the history and the story each read the site's results once");
}

#[tokio::test]
async fn it_starts_without_nats_and_shows_nothing_of_a_server_that_was_wiped() {
    let mut stack = Stack::new().await;
    stack.nats[0].stop().await;
    let console = stack.console("").await;
    assert!(call(&console, "GET /", &[], "").await.1.contains("NATS is away"));
    api(&console, "GET /sites", 503).await;
    stack.nats[0].resume().await;
    eventually("it says what is missing", async || call(&console, "GET /", &[], "").await.1.contains("start a worker"))
        .await;
    let worker = stack.worker("").await;
    let _pod = dead_letter(&stack, "acme").await;
    assert_eq!(api(&console, "GET /sites", 200).await[0]["state"], "failing");
    stack.nats[0].wipe();
    stack.nats[0].resume().await;
    worker.until_ready().await;
    let is_forgotten =
        async || call(&console, "GET /api/v1/sites", &[], "").await.1.contains(r#""state":"no_version""#);
    eventually("the site's past is forgotten", is_forgotten).await;
    assert!(call(&console, "GET /letters", &[], "").await.1.contains("No dead letter is open"));
}

/// A request as a browser at `host` makes it. Gives the status, and the cookie that is set.
async fn with_cookies(console: &Worker, host: &str, line: &str, cookies: &[u8]) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let client = http_client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let mut request = client.request(method.parse::<Method>().unwrap(), format!("{}{path}", console.url));
    if path == "/sign-in" {
        request =
            request.header("content-type", "application/x-www-form-urlencoded").body(format!("name=Ana&token={TOKEN}"));
    }
    let response = request
        .header("host", host)
        .header("sec-fetch-site", "same-origin")
        .header("cookie", cookies)
        .send()
        .await
        .unwrap();
    let cookie = response.headers().get("set-cookie").and_then(|it| it.to_str().unwrap().split(';').next());
    (response.status().as_u16(), cookie.unwrap_or("").into())
}

#[tokio::test]
async fn a_session_outlasts_other_cookies_and_other_consoles_and_ends_at_every_replica_when_signed_out() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    stack.file("token", TOKEN);
    let flags = format!("--token-file token {}", role("ops"));
    let (console, replica) = (stack.console(&flags).await, stack.console(&flags).await);
    let (here, beside) = ("localhost:8080", "localhost:8081");
    let own = with_cookies(&console, here, "POST /sign-in", b"").await.1;
    let other = with_cookies(&replica, beside, "POST /sign-in", b"").await.1;
    assert_ne!(own.split('=').next(), other.split('=').next(), "one would replace the other in a browser");
    let jar = [&b"caf\xe9=\xff\xfe; nameless; q=\"a; "[..], format!("{other}; {own}; é=ã").as_bytes()].concat();
    let status = async |console: &Worker, host: &str| with_cookies(console, host, "GET /", &jar).await.0;
    assert_eq!([status(&console, here).await, status(&replica, here).await], [200, 200]);

    with_cookies(&console, here, "POST /sign-out", &jar).await;

    assert_eq!(status(&console, here).await, 401);
    eventually("the replica knows", async || status(&replica, here).await == 401).await;
    assert_eq!([status(&stack.console(&flags).await, here).await, status(&replica, beside).await], [401, 200]);
    stack.cli(&format!("activity {}", role("ops"))).await.says("No activity matches");
}
