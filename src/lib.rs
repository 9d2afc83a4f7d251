//! decocast takes content publishes from NATS JetStream to every pod of a deco site, and reports what happened.
//!
//! Its interface is the command line and the messages in `proto/`. The library offers [`main`] alone.
//!
//! `docs/guarantees.md` says what it guarantees, and within which limits.
//!
//! Imports run one way, from the top of this list to the bottom. The three adapters do not import each other.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli`, `console` | arguments in, text or JSON out; pages and JSON over HTTP |
//! | `worker`, `webhook`, `ops` | the two servers, and the use cases of the other commands |
//! | `nats`, `k8s`, `reload` | adapters for JetStream, Kubernetes and pods |
//! | `server`, `telemetry` | listeners, health and signals; logs, traces and metrics |
//! | `wire`, `content` | messages and stored records; decofiles |
//! | `domain` | pure decisions, and the state machine that makes them for a target |

mod cli;
mod console;
mod content;
mod domain;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod k8s;
mod nats;
mod ops;
mod reload;
mod server;
mod telemetry;
mod webhook;
mod wire;
mod worker;

/// Runs the `decocast` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
