//! The benchmark's pods, in a process of their own. It takes one instruction per line, and answers each with a line.

use std::{net::SocketAddr, ops::Range, process::Stdio};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use testbed::{Behavior, Server, address, ms, pod::Swap};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::Mutex,
};

pub const TOKEN: &str = "s3cret-bench";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PodKind {
    Prompt,
    Slow,
    Tokenless,
    Hung,
    /// It reads no upload.
    Stalled,
    RateLimited,
}

#[derive(Serialize, Deserialize)]
enum Instruction {
    Start(usize),
    Set(Range<usize>, PodKind),
    Boot(usize, String),
    Inspect(Range<usize>),
}

/// What a pod has had since it was last inspected.
#[derive(Serialize, Deserialize)]
pub struct Received {
    pub swap: Option<Swap>,
    pub at: Option<jiff::Timestamp>,
    pub body_bytes: usize,
    pub requests: usize,
}

pub struct Pods(Mutex<(Child, Lines<BufReader<ChildStdout>>)>);

impl Pods {
    pub fn spawn() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child =
            command.arg("pods").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(Mutex::new((child, lines)))
    }

    async fn ask<T: DeserializeOwned>(&self, instruction: Instruction) -> T {
        let (child, lines) = &mut *self.0.lock().await;
        child.stdin.as_mut().unwrap().write_all(format!("{}\n", json!(instruction)).as_bytes()).await.unwrap();
        serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap()
    }

    /// Their numbers and addresses.
    pub async fn start(&self, count: usize) -> (Range<usize>, Vec<SocketAddr>) {
        self.ask(Instruction::Start(count)).await
    }

    pub async fn set(&self, pods: Range<usize>, kind: PodKind) {
        self.ask(Instruction::Set(pods, kind)).await
    }

    pub async fn boot(&self, pod: usize, file: String) {
        self.ask(Instruction::Boot(pod, file)).await
    }

    pub async fn inspect(&self, pods: Range<usize>) -> Vec<Received> {
        self.ask(Instruction::Inspect(pods)).await
    }
}

pub async fn serve() {
    let (mut servers, mut instructions) = (Vec::<Server>::new(), BufReader::new(tokio::io::stdin()).lines());
    while let Some(line) = instructions.next_line().await.unwrap() {
        let answer = match serde_json::from_str(&line).unwrap() {
            Instruction::Start(count) => {
                let first = servers.len();
                for _ in 0..count {
                    servers
                        .push(Server::start((address(), 18_000).into(), Some(TOKEN.into()), Behavior::Healthy).await);
                }
                json!((first..servers.len(), servers[first..].iter().map(|server| server.address).collect::<Vec<_>>()))
            }
            Instruction::Set(pods, kind) => {
                let behavior = match kind {
                    PodKind::Prompt | PodKind::Tokenless => Behavior::Healthy,
                    PodKind::Slow => Behavior::Slow(ms(200)),
                    PodKind::Hung => Behavior::Hang,
                    PodKind::Stalled => Behavior::Frozen,
                    PodKind::RateLimited => Behavior::status(429),
                };
                json!(servers[pods].iter().for_each(|server| server.set(behavior.clone())))
            }
            Instruction::Boot(pod, file) => json!(servers[pod].boot(Some(&file))),
            Instruction::Inspect(pods) => {
                json!(servers[pods].iter().map(|server| server.log(received)).collect::<Vec<_>>())
            }
        };
        println!("{answer}");
    }
}

fn received(log: &mut testbed::pod::Log) -> Received {
    let body_bytes = log.requests.iter().map(|request| request.length).sum();
    let requests = log.requests.len();
    log.keep_last();
    Received {
        swap: log.swaps.last().cloned(),
        at: log.swapped_at.map(|at| jiff::Timestamp::now() - at.elapsed()),
        body_bytes,
        requests,
    }
}
