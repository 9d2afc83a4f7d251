//! Faults between the worker and its servers, so that the product needs no hooks for tests.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, body::Body, extract::Request, response::Response};
use futures::StreamExt;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Nats, Stack, address, api, eventually};

#[derive(Clone, Debug)]
pub enum KubeFault {
    Status(u16),
    RetryAfter(u32),
    /// Tells a watch that its place is too old.
    Expired,
    /// Waits until the faults are changed, and then goes through.
    Hang,
}

/// A proxy in front of the API server. Its faults apply to requests whose "METHOD path?query" holds a given text.
pub struct KubeProxy {
    pub kubeconfig: PathBuf,
    address: SocketAddr,
    api: Api,
    faults: watch::Sender<Vec<(&'static str, KubeFault)>>,
    requests: Arc<Mutex<VecDeque<String>>>,
    task: Option<AbortOnDropHandle<()>>,
}

/// Serves `routes` until the handle is dropped, which also cuts every connection.
pub async fn serve(address: SocketAddr, routes: Router) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind(address).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let (socket, service) = (listener.accept().await.unwrap().0, TowerToHyperService::new(routes.clone()));
            socket.set_nodelay(true).unwrap();
            while connections.try_join_next().is_some() {}
            connections
                .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    }))
}

impl KubeProxy {
    pub async fn start(stack: &Stack) -> Self {
        Self::in_front_of(&stack.api, stack.folder.path()).await
    }

    pub async fn in_front_of(api: &Api, folder: &std::path::Path) -> Self {
        let address = SocketAddr::from((address(), 18_080));
        let kubeconfig = api::kubeconfig(folder, serde_json::json!({ "server": format!("http://{address}") }), "none");
        let faults = watch::Sender::new(Vec::new());
        let mut proxy = Self { kubeconfig, address, api: api.clone(), faults, requests: Arc::default(), task: None };
        proxy.up().await;
        proxy
    }

    pub fn flag(&self) -> String {
        format!("--kubeconfig {}", self.kubeconfig.display())
    }

    pub fn fail(&self, matching: &'static str, fault: KubeFault) {
        self.faults.send_replace(vec![(matching, fault)]);
    }

    pub fn fail_too(&self, matching: &'static str, fault: KubeFault) {
        // Requests that hang are not told of this change.
        self.faults.send_if_modified(|faults| {
            faults.push((matching, fault));
            false
        });
    }

    /// How many of the last thousand requests hold this text.
    pub fn count(&self, matching: &str) -> usize {
        self.requests.lock().iter().filter(|line| line.contains(matching)).count()
    }

    pub fn heal(&self) {
        self.faults.send_replace(Vec::new());
    }

    pub async fn down(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
            let _ = task.await;
        }
    }

    pub async fn up(&mut self) {
        let (api, faults, requests) = (self.api.clone(), self.faults.clone(), self.requests.clone());
        let relay = async move |request: Request| {
            let (line, mut faults) = (format!("{} {}", request.method(), request.uri()), faults.subscribe());
            {
                let mut requests = requests.lock();
                requests.push_front(line.clone());
                requests.truncate(1000);
            }
            let fault =
                faults.borrow().iter().find(|(matching, _)| line.contains(matching)).map(|(_, fault)| fault.clone());
            let refuse = |status: u16| Response::builder().status(status);
            match fault {
                Some(KubeFault::Status(status)) => return refuse(status).body(Body::empty()).unwrap(),
                Some(KubeFault::RetryAfter(seconds)) => {
                    return refuse(429).header("retry-after", seconds).body(Body::empty()).unwrap();
                }
                Some(KubeFault::Expired) => {
                    let status =
                        serde_json::json!({ "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410 });
                    return Response::new(
                        format!("{}\n", serde_json::json!({ "type": "ERROR", "object": status })).into(),
                    );
                }
                Some(KubeFault::Hang) => drop(faults.changed().await),
                None => {}
            }
            forward(&api, request).await.unwrap_or_else(|| refuse(502).body(Body::empty()).unwrap())
        };
        self.task = Some(serve(self.address, Router::new().fallback(relay)).await);
    }
}

async fn forward(api: &Api, request: Request) -> Option<Response> {
    let (mut parts, body) = request.into_parts();
    parts.headers.remove("host");
    parts.headers.remove("authorization");
    let request = api.client.request(parts.method, format!("{}{}", api.cluster.url, parts.uri)).headers(parts.headers);
    let response =
        request.bearer_auth(api::WORKER).body(axum::body::to_bytes(body, usize::MAX).await.ok()?).send().await.ok()?;
    let status = response.status();
    let chunks =
        futures::stream::unfold(response, async |mut response| Some((response.chunk().await.transpose()?, response)));
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(Body::from_stream(chunks.boxed()))
        .ok()
}

/// A proxy in front of NATS. It cuts the worker off at the first write that contains a given text.
pub struct NatsProxy {
    pub url: String,
    cut: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl NatsProxy {
    pub async fn start(nats: &Nats, at: &'static str) -> Self {
        Self::changing(nats, Some(at), |_| {}).await
    }

    /// Cuts only when it is dropped.
    pub async fn passing(nats: &Nats) -> Self {
        Self::changing(nats, None, |_| {}).await
    }

    /// Cuts nothing. Each new consumer says that it has no messages, as one does on a replica that is behind.
    pub async fn lagging(nats: &Nats) -> Self {
        const FIELD: &[u8] = b"\"num_pending\":";
        let hide_pending = |bytes: &mut [u8]| {
            for start in memchr::memmem::find_iter(bytes, FIELD).collect::<Vec<_>>() {
                let digits = bytes[start + FIELD.len()..].iter_mut().take_while(|byte| byte.is_ascii_digit());
                digits.enumerate().for_each(|(index, digit)| *digit = if index == 0 { b'0' } else { b' ' });
            }
        };
        Self::changing(nats, None, hide_pending).await
    }

    async fn changing(nats: &Nats, at: Option<&'static str>, change_answer: fn(&mut [u8])) -> Self {
        let listener = TcpListener::bind((address(), 14_222)).await.unwrap();
        let (url, upstream, cut) =
            (format!("nats://{}", listener.local_addr().unwrap()), (nats.ip, 14_222), Arc::<AtomicBool>::default());
        let flag = cut.clone();
        let task = tokio::spawn(async move {
            let (mut from_worker, mut to_worker) = listener.accept().await.unwrap().0.into_split();
            let (mut from_nats, mut to_nats) = TcpStream::connect(upstream).await.unwrap().into_split();
            let up = async {
                let mut buffer = vec![0; 1 << 20];
                while let Ok(read @ 1..) = from_worker.read(&mut buffer).await {
                    let found = at.and_then(|at| memchr::memmem::find(&buffer[..read], at.as_bytes()));
                    let _ = to_nats.write_all(&buffer[..found.unwrap_or(read)]).await;
                    if found.is_some() {
                        return flag.store(true, Ordering::Relaxed);
                    }
                }
            };
            let down = async {
                let mut buffer = vec![0; 1 << 20];
                while let Ok(read @ 1..) = from_nats.read(&mut buffer).await {
                    change_answer(&mut buffer[..read]);
                    let _ = to_worker.write_all(&buffer[..read]).await;
                }
            };
            tokio::join!(up, down);
        });
        Self { url, cut, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn until_cut(&self) {
        eventually("the worker reaches the step", async || self.cut.load(Ordering::Relaxed)).await;
    }
}
