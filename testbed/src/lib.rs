//! Real servers on loopback, for the tests, the demo, the soak and the benchmark. They go away on drop.

pub mod api;
pub mod browser;
pub mod certs;
pub mod clusters;
pub mod fleet;
pub mod hard;
pub mod jaeger;
pub mod link;
pub mod nats;
pub mod pod;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod roles;
pub mod shops;
pub mod site;
pub mod stack;
pub mod storefront;
pub mod worker;

use std::time::{Duration, Instant};

pub use self::{
    api::Api,
    link::Link,
    nats::Nats,
    pod::{Behavior, Server, Upstream},
    process::{Process, address, tool},
    proxy::{KubeFault, KubeProxy, NatsProxy},
    shops::Shops,
    site::{Pod, PodSpec, Site},
    stack::Stack,
    worker::{CommandOutput, Worker},
};

/// Every reload token starts with this, and it must appear in no output.
pub const SECRET: &str = "s3cret";
pub const PATIENCE: Duration = Duration::from_secs(120);

pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep((start.elapsed() / 10).clamp(ms(5), ms(100))).await;
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until(what, async || holds().await.then_some(())).await;
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Content numbered `n`, by which pods tell what they were sent.
pub fn content(n: u64) -> String {
    format!(r#"{{"n":{n},"site":{{"title":"Shop"}}}}"#)
}

/// Numbered content of `size` bytes, with blocks like a storefront's. No top-level value is one that the guard refuses.
pub fn sized(n: u64, size: usize) -> String {
    let mut text = format!(r#"{{"n":[{n}]"#);
    // Past about 42 MB the rest is padding, since the workers limit the number of blocks.
    for block in 0..190_000 {
        let next = format!(
            r#","pages-{block}":{{"__resolveType":"site/sections/Shelf.tsx","title":"Offers \"{block}\"","props":{{"count":12,"sort":"price:asc","images":[{{"src":"/assets/{:016x}/banner-desktop.webp","width":1440,"preload":false}}]}}}}"#,
            (block as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        );
        if text.len() + next.len() + 12 > size {
            break;
        }
        text += &next;
    }
    let padding = "x".repeat(size.saturating_sub(text.len() + 12));
    text + &format!(r#","pad":["{padding}"]}}"#)
}

pub fn revision(content: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content))
}

pub fn http_client() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// The status and body, or `None` if nothing answers.
pub async fn get(url: &str) -> Option<(u16, String)> {
    let response = http_client().timeout(PATIENCE).build().unwrap().get(url).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or("")
}

pub fn time(value: &serde_json::Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}
