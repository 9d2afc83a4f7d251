//! The benchmark's pods, in a process of their own. It takes one order per line, and answers each with a line.

use std::{net::SocketAddr, ops::Range, process::Stdio};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::Mutex,
};

use testbed::{Mood, Server, address, ms, pod::Swap};

pub const TOKEN: &str = "s3cret-bench";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Manner {
    Prompt,
    Slow,
    Tokenless,
    Hung,
    RateLimited,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Start(usize),
    Set(Range<usize>, Manner),
    Inspect(Range<usize>),
}

/// What a pod has had since it was last inspected.
#[derive(Serialize, Deserialize)]
pub struct Had {
    pub swap: Option<Swap>,
    pub at: Option<jiff::Timestamp>,
    pub body_bytes: usize,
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

    async fn ask<T: DeserializeOwned>(&self, order: Order) -> T {
        let (child, lines) = &mut *self.0.lock().await;
        child.stdin.as_mut().unwrap().write_all(format!("{}\n", json!(order)).as_bytes()).await.unwrap();
        serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap()
    }

    /// Their numbers and addresses.
    pub async fn start(&self, count: usize) -> (Range<usize>, Vec<SocketAddr>) {
        self.ask(Order::Start(count)).await
    }

    pub async fn set(&self, pods: Range<usize>, manner: Manner) {
        self.ask(Order::Set(pods, manner)).await
    }

    pub async fn inspect(&self, pods: Range<usize>) -> Vec<Had> {
        self.ask(Order::Inspect(pods)).await
    }
}

pub async fn serve() {
    let (mut servers, mut orders) = (Vec::<Server>::new(), BufReader::new(tokio::io::stdin()).lines());
    while let Some(line) = orders.next_line().await.unwrap() {
        let answer = match serde_json::from_str(&line).unwrap() {
            Order::Start(count) => {
                let first = servers.len();
                for _ in 0..count {
                    servers.push(Server::start((address(), 18_000).into(), Some(TOKEN.into()), Mood::Healthy).await);
                }
                json!((first..servers.len(), servers[first..].iter().map(|server| server.address).collect::<Vec<_>>()))
            }
            Order::Set(pods, manner) => {
                let mood = match manner {
                    Manner::Prompt | Manner::Tokenless => Mood::Healthy,
                    Manner::Slow => Mood::Slow(ms(200)),
                    Manner::Hung => Mood::Hang,
                    Manner::RateLimited => Mood::status(429),
                };
                json!(servers[pods].iter().for_each(|server| server.set(mood.clone())))
            }
            Order::Inspect(pods) => json!(servers[pods].iter().map(|server| server.log(had)).collect::<Vec<_>>()),
        };
        println!("{answer}");
    }
}

fn had(log: &mut testbed::pod::Log) -> Had {
    let body_bytes = log.requests.iter().map(|request| request.length).sum();
    log.keep_last();
    Had {
        swap: log.swaps.last().cloned(),
        at: log.swapped_at.map(|at| jiff::Timestamp::now() - at.elapsed()),
        body_bytes,
    }
}
