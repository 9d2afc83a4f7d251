//! The pod's side of a connection: one request after another, each answered as its `Behavior` says.

use std::{collections::HashMap, time::Instant};

use bytes::Bytes;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    Behavior, Request, Shared, Swap, absorb,
    render::{Answer, Visit},
};

/// Larger uploads are only checksummed, so that a thousand pods can take 4 MB each.
const LARGEST_KEPT: usize = 32 << 10;

struct InFlight<'a>(&'a Shared);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.log.lock().in_flight -= 1;
    }
}

/// One request. `None` closes the connection.
pub(super) async fn exchange(socket: &mut TcpStream, pod: &Shared) -> Option<()> {
    let mut buffer = Vec::with_capacity(1024);
    let head_length = loop {
        socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        if let Some(at) = memchr::memmem::find(&buffer, b"\r\n\r\n") {
            break at + 4;
        }
    };
    let head = String::from_utf8_lossy(&buffer[..head_length]).into_owned();
    let pairs = head.lines().filter_map(|line| line.split_once(": "));
    let headers: HashMap<String, String> = pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let given = headers.get("authorization").and_then(|value| value.strip_prefix("Token "));
    let let_in = pod.token.as_deref().is_some_and(|token| token.is_empty() || given == Some(token));
    let (behavior, mut released) = (pod.behavior.lock().clone(), pod.released.subscribe());
    let target = head.split(' ').nth(1)?;
    let is_get = head.starts_with("GET /.decofile ");
    let asks = target.split(['?', '&']).any(|part| part == "__d") && behavior != Behavior::Nameless;
    let page = (head.starts_with("GET ") && !is_get).then_some(target);
    let visit = page.map(|target| Visit::new(target, &headers, *pod.upstream.lock()));
    let revision =
        || if asks { format!("x-deco-revision: {}\r\n", pod.runtime.lock().revision) } else { String::new() };
    let flying = {
        let mut log = pod.log.lock();
        log.requests.push(Request { at: Instant::now(), is_get, page: page.map(Into::into), length, headers });
        log.in_flight += 1;
        log.most_in_flight = log.most_in_flight.max(log.in_flight);
        InFlight(pod)
    };
    let refusal = match &behavior {
        Behavior::Frozen => return released.changed().await.ok().and(None),
        Behavior::RefuseThenFreeze(status) => {
            respond(socket, *status, "", r#"{"error":"Refused"}"#).await?;
            return released.changed().await.ok().and(None);
        }
        Behavior::Reset => return socket.set_zero_linger().ok().and(None),
        Behavior::BreakUploads(_) if length > 2 => return socket.set_zero_linger().ok().and(None),
        Behavior::BreakUploads(status) => Some((*status, "")),
        Behavior::Refuse(status, lines) => Some((*status, lines.as_str())),
        Behavior::RefuseUploads(status) if length > 2 => Some((*status, "")),
        Behavior::HidesContent(status) if is_get => Some((*status, "")),
        Behavior::PageForContent if is_get => {
            drop(flying);
            return respond(socket, 200, "content-type: text/html\r\n", "<!doctype html>").await;
        }
        _ if is_get => {
            let content = pod.runtime.lock().shown();
            drop(flying);
            let (status, content) = content.map_or((404, Bytes::new()), |content| (200, content));
            return respond(socket, status, "content-type: application/json\r\n", &String::from_utf8_lossy(&content))
                .await;
        }
        _ if page.is_some() => {
            drop(flying);
            return serve_page(socket, pod, &visit?, &revision()).await;
        }
        _ if !head.starts_with("POST /.decofile/reload") => Some((404, "")),
        _ => (!let_in).then_some((401, "")),
    };
    if let Some((status, lines)) = refusal {
        drop(flying);
        // Any other refusal comes from something in front of the runtime.
        let revision = if status == 401 { revision() } else { String::new() };
        return respond(socket, status, &format!("{lines}{revision}connection: close\r\n"), r#"{"error":"Refused"}"#)
            .await
            .and(None);
    }

    let (mut start, mut crc, mut read) = (Vec::new(), flate2::Crc::new(), buffer.len() - head_length);
    absorb(&mut start, &mut crc, &buffer[head_length..]);
    let mut body = (length <= LARGEST_KEPT).then(|| buffer[head_length..].to_vec());
    buffer = Vec::with_capacity(length.min(256 << 10));
    while read < length {
        buffer.clear();
        read += socket.read_buf(&mut buffer).await.ok().filter(|read| *read > 0)?;
        absorb(&mut start, &mut crc, &buffer);
        body.iter_mut().for_each(|body| body.extend(&buffer));
    }
    if behavior == Behavior::Page {
        return respond(socket, 200, "content-type: text/html\r\n", "<!doctype html><p>Shop").await;
    }
    if length <= 2 {
        drop(flying);
        return respond(socket, 400, &revision(), r#"{"error":"No decofile"}"#).await;
    }
    if let Behavior::Explain(status, words) = &behavior {
        return respond(socket, *status, "", &words.replace("{token}", pod.token.as_deref().unwrap_or(""))).await;
    }
    let swap = Swap::from(&start, &crc);
    pod.log.lock().received.push(swap.clone());
    pod.log.lock().arrivals.push((Instant::now(), swap.revision.clone()));
    match behavior {
        Behavior::Slow(delay) => tokio::time::sleep(delay).await,
        Behavior::Hold => released.changed().await.ok()?,
        Behavior::BreakThenHold => {
            socket.shutdown().await.ok()?;
            released.changed().await.ok()?;
        }
        Behavior::Hang => return socket.read(&mut [0]).await.ok().and(None),
        _ => {}
    }
    if !matches!(behavior, Behavior::Endless(300..) | Behavior::Ignore) {
        let opening = br#""decofile":"#;
        let content = body.and_then(|body| {
            let start = memchr::memmem::find(&body, opening)? + opening.len();
            Some(Bytes::from(body).slice(start..length - 1))
        });
        if pod.runtime.lock().reload(swap.revision.clone(), content).is_err() {
            pod.crashed.send_replace(true);
            return None;
        }
        let mut log = pod.log.lock();
        log.swaps.push(swap);
        log.swapped_at = Some(Instant::now());
    }
    drop(flying);
    if let Behavior::Endless(status) = behavior {
        socket.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await.ok()?;
        loop {
            socket.write_all(&[b' '; 8192]).await.ok()?;
        }
    }
    respond(socket, 200, &format!("{}content-type: application/json\r\n", revision()), r#"{"success":true}"#).await
}

async fn serve_page(socket: &mut TcpStream, pod: &Shared, visit: &Visit, lines: &str) -> Option<()> {
    let answer = pod.runtime.lock().serve(visit);
    match answer {
        Answer::Page(html) => respond(socket, 200, &format!("{lines}content-type: text/html\r\n"), &html).await,
        Answer::Status(status) => respond(socket, status, lines, "").await,
        Answer::Redirect(status, to) => respond(socket, status, &format!("{lines}location: {to}\r\n"), "").await,
        Answer::Never => socket.read(&mut [0]).await.ok().and(None),
        Answer::Crash => {
            pod.crashed.send_replace(true);
            None
        }
    }
}

async fn respond(socket: &mut TcpStream, status: u16, lines: &str, body: &str) -> Option<()> {
    socket
        .write_all(format!("HTTP/1.1 {status} X\r\n{lines}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
        .ok()
}
