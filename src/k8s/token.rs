//! The port and the reload token in a pod's spec.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::domain::site::pod::Token;

const VARIABLE: &str = "DECO_RELEASE_RELOAD_TOKEN";
const DEFAULT_PORT: u16 = 8000;
/// Knative's name for the serving port in a pod, and the two names that a Service may give it.
const SERVING_PORTS: [&str; 3] = ["user-port", "http1", "h2c"];
const PROXIES: [&str; 3] = ["queue-proxy", "istio-proxy", "linkerd-proxy"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    ports: Vec<Port>,
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Variable {
    name: String,
    value: Option<SecretString>,
    value_from: Option<Reference>,
}

#[derive(Clone, Debug, Deserialize)]
struct Reference {}

impl Container {
    fn serving_port(&self) -> Option<&Port> {
        self.ports.iter().find(|port| SERVING_PORTS.contains(&port.name.as_str()))
    }
}

impl PodSpec {
    /// The site's container. A service mesh may have put a proxy's container first.
    fn app(&self) -> Option<&Container> {
        let own = || self.containers.iter().filter(|container| !PROXIES.contains(&container.name.as_str()));
        let named = own().find(|container| container.name == "app");
        named.or_else(|| own().find(|container| container.serving_port().is_some())).or_else(|| own().next())
    }

    pub fn app_name(&self) -> &str {
        self.app().map_or("", |app| &app.name)
    }

    pub fn port(&self) -> u16 {
        let port = self.app().and_then(|app| app.serving_port().or(app.ports.first()));
        port.map_or(DEFAULT_PORT, |port| port.container_port)
    }

    /// An `envFrom` does not count. The operator adds one to every site, and only ever gives the token in `env`.
    pub fn token(&self) -> Token {
        let Some(app) = self.app() else { return Token::Missing };
        // Of two variables with one name, the container gets the last.
        let Some(variable) = app.env.iter().rfind(|variable| variable.name == VARIABLE) else {
            return Token::Missing;
        };
        match variable.value.as_ref().filter(|value| !value.expose_secret().is_empty()) {
            Some(value) if is_literal(value.expose_secret()) => Token::Readable(Arc::new(value.clone())),
            None if variable.value_from.is_none() => Token::Missing,
            _ => Token::Unreadable,
        }
    }
}

/// Whether the container gets this very text, and a header can carry it.
fn is_literal(value: &str) -> bool {
    !value.contains("$(") && value.bytes().all(|byte| byte.is_ascii_graphic())
}
