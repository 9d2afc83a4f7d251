//! decocast takes content publishes from NATS JetStream to every pod of a deco site, and reports what happened.
//!
//! Its interface is the command line and the messages in `proto/`. The library offers [`main`] alone.
//!
//! It keeps five guarantees: nothing is lost, the newest content wins, trouble stays local, the status is true,
//! and it runs with least privilege. `docs/guarantees.md` gives their limits.
//!
//! Imports run one way, from the top of this list to the bottom. The three adapters do not import each other.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli` | one file for each command |
//! | `worker`, `webhook` | the two servers |
//! | `nats`, `k8s`, `reload` | adapters for JetStream, Kubernetes and pods |
//! | `wire`, `telemetry` | messages and stored records; logs, traces and metrics |
//! | `domain` | pure decisions |

mod cli;
mod content;
mod domain;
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
