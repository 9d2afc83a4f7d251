//! The TypeScript client, in one Deno process for all stories, since a start of Deno costs more than many steps.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{CommandOutput, PATIENCE, Stack, process::root, text};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::oneshot,
};

pub struct Client {
    deno: tokio::sync::Mutex<Child>,
    next_id: AtomicU64,
    callers: Arc<Mutex<HashMap<u64, oneshot::Sender<Value>>>>,
}

impl Client {
    pub fn start(stack: &Stack) -> Self {
        let mut command = Command::from(stack.deno(root(), "tests/deno/stories.ts"));
        let mut deno = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(deno.stdout.take().unwrap()).lines();
        let client = Self { deno: deno.into(), next_id: AtomicU64::default(), callers: Arc::default() };
        let callers = client.callers.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let answer: Value = serde_json::from_str(&line).unwrap();
                let caller = callers.lock().remove(&answer["id"].as_u64().unwrap());
                let _ = caller.unwrap().send(answer);
            }
            callers.lock().clear();
        });
        client
    }

    /// Calls a method of the client, and gives its answer in the form that the command would have.
    pub async fn call(&self, method: &str, target: &str, options: Value, wait_ms: Option<u128>) -> CommandOutput {
        let (id, (caller, answer)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.callers.lock().insert(id, caller);
        let line = json!({ "id": id, "method": method, "target": target, "options": options, "waitMs": wait_ms });
        self.deno.lock().await.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
        let answer = tokio::time::timeout(PATIENCE * 3, answer).await.expect("the client hangs").expect("Deno ended");
        let code = answer["exit"].as_i64().unwrap() as i32;
        CommandOutput { code, out: answer["value"].to_string(), err: text(&answer["error"]).into() }
    }
}
