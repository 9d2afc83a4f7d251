//! What the worker relies on in hyper and in the kernel, tried over loopback sockets.

use std::sync::Weak;

use testbed::eventually;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::domain::{
    event::reason::Cause,
    gate::pages::{Device, PageAnswer, View},
};

/// More than the kernel buffers for a pod that does not read.
const LARGE: usize = 32 << 20;
/// Longer than any test waits, so that no time-out cleans up for the code under test.
const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);

async fn listening_pod() -> (TcpListener, Pod) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pod = Pod {
        name: "pod".into(),
        uid: "uid".into(),
        container_start: 0,
        address: Ok(listener.local_addr().unwrap()),
        ready: true,
        token: Token::Missing,
        owner: Default::default(),
        deployment_id: None,
    };
    (listener, pod)
}

/// The weak pointer is alive for as long as any part of the content is.
fn content(size: usize) -> (Arc<Content>, Weak<[u8]>) {
    let bytes: Arc<[u8]> = b"0123456".repeat(size.div_ceil(7))[..size].into();
    let held = Arc::downgrade(&bytes);
    (Arc::new(Content { bytes: Bytes::from_owner(bytes), revision: "r1".into(), ..Content::default() }), held)
}

async fn accept_head(listener: &TcpListener) -> (TcpStream, String) {
    let (mut socket, mut head) = (listener.accept().await.unwrap().0, String::new());
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap().into());
    }
    (socket, head)
}

async fn read_until_closed(mut socket: TcpStream) -> usize {
    let mut received = Vec::new();
    // A reset is as good as an end.
    let _ = timeout(PATIENCE, socket.read_to_end(&mut received)).await.expect("the client closes the socket");
    received.len()
}

#[tokio::test]
async fn content_of_any_size_arrives_whole_and_is_let_go_before_the_answer() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(NEVER, 2));
    for size in [2, 256 << 10, (256 << 10) + 1, 5_000_000] {
        let (content, held) = content(size);
        let expected = [br#"{"timestamp":"r1","source":"decocast","decofile":"#, &content.bytes[..], b"}"].concat();
        let serve = async {
            let (mut socket, head) = accept_head(&listener).await;
            assert!(head.contains(&format!("content-length: {}\r\n", expected.len())), "{head}");
            let mut body = vec![0; expected.len()];
            socket.read_exact(&mut body).await.unwrap();
            assert!(body == expected, "{size}");
            eventually("the content is let go", async || held.strong_count() == 0).await;
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
            assert_eq!(read_until_closed(socket).await, 0);
        };
        let client = reloader.client(&pod).await.unwrap();

        let (attempted, ()) = tokio::join!(client.upload(content, || false), serve);

        assert_eq!((attempted.answer.cause, attempted.answer.status), (None, 200));
    }
}

#[tokio::test]
async fn an_upload_that_is_dropped_while_its_pod_does_not_read_lets_go_of_the_content_and_the_socket() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(NEVER, 2));
    let (client, (content, held)) = (reloader.client(&pod).await.unwrap(), content(LARGE));
    let stall = async {
        let socket = accept_head(&listener).await.0;
        // The test passes without this pause too, but the connection's buffer might not have filled.
        tokio::time::sleep(Duration::from_millis(300)).await;
        socket
    };

    let socket = tokio::select! {
        _ = client.upload(content, || false) => panic!("the pod has not answered"),
        socket = stall => socket,
    };

    eventually("the content is let go", async || held.strong_count() == 0).await;
    assert!(read_until_closed(socket).await < LARGE);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_kernel_keeps_little_of_an_upload_whose_pod_does_not_read() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(NEVER, 2));
    socket2::SockRef::from(&listener).set_recv_buffer_size(64 << 10).unwrap();
    let client = reloader.client(&pod).await.unwrap();

    let (attempted, (socket, _)) = tokio::join!(client.upload(content(LARGE).0, || true), accept_head(&listener));

    assert_eq!(attempted.answer.cause, Some(Cause::Timeout));
    let kept = read_until_closed(socket).await;
    assert!((1..1 << 20).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_refusal_of_an_unread_upload_keeps_its_status_and_lets_go_of_the_content_and_the_socket() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(NEVER, 2));
    for rest_of_response in [
        "content-length: 2\r\n\r\nno",
        "connection: close\r\ncontent-length: 2\r\n\r\nno",
        "content-length: 9\r\n\r\nno",
    ] {
        let (client, (content, held)) = (reloader.client(&pod).await.unwrap(), content(LARGE));
        let refuse = async {
            let mut socket = accept_head(&listener).await.0;
            socket.write_all(format!("HTTP/1.1 413 X\r\n{rest_of_response}").as_bytes()).await.unwrap();
            socket
        };

        let (attempted, socket) = tokio::join!(client.upload(content, || false), refuse);

        assert_eq!((attempted.answer.cause, attempted.answer.status), (Some(Cause::Rejected), 413));
        eventually("the content is let go", async || held.strong_count() == 0).await;
        assert!(read_until_closed(socket).await < LARGE);
    }
}

#[tokio::test]
async fn a_sweep_leaves_no_socket_open_even_if_the_body_of_the_answer_never_comes() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(NEVER, 2));
    for length in [0, 9] {
        let answer = async {
            let mut socket = accept_head(&listener).await.0;
            let response = format!("HTTP/1.1 401 X\r\nX-Deco-Revision: r1\r\ncontent-length: {length}\r\n\r\n");
            socket.write_all(response.as_bytes()).await.unwrap();
            read_until_closed(socket).await
        };

        let (named, received) = tokio::join!(reloader.sweep(pod.address.unwrap()), answer);

        assert_eq!((named.as_deref(), received), (Some("r1"), PROBE.len()));
    }
}

#[tokio::test]
async fn a_pages_path_is_sent_as_a_browser_would_and_cannot_name_another_host() {
    let ((listener, pod), reloader) = (listening_pod().await, Reloader::new(PATIENCE, 2));
    let (other_listener, _) = listening_pod().await;
    let (client, other) = (reloader.client(&pod).await.unwrap(), other_listener.local_addr().unwrap());
    let view = |path: String| View { path, device: Device::Desktop };
    for (page, target) in [
        (view("/café x?a=b#c".into()), "/caf%C3%A9%20x?a=b".into()),
        (view(format!("//{other}")), format!("//{other}?__decoFBT=0")),
    ] {
        let answer = async {
            let (mut socket, head) = accept_head(&listener).await;
            socket.write_all(b"HTTP/1.1 204 X\r\n\r\n").await.unwrap();
            head
        };

        let (answered, head) = tokio::join!(client.get_page(&page, ""), answer);

        assert_eq!(answered, PageAnswer::Response(204, Default::default()));
        assert!(head.starts_with(&format!("GET {target} HTTP/1.1\r\n")), "{head}");
    }
    let with_host = view(format!("@{other}/"));
    tokio::select! {
        biased;
        _ = other_listener.accept() => panic!("another host was asked"),
        answered = client.get_page(&with_host, "") => assert_eq!(answered, PageAnswer::Silence),
    }
}
