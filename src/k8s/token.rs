//! The port and the reload token in a pod's spec.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::domain::pod::Token;

const VARIABLE: &str = "DECO_RELEASE_RELOAD_TOKEN";
const DEFAULT_PORT: u16 = 8000;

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

impl PodSpec {
    fn app(&self) -> Option<&Container> {
        let named = self.containers.iter().find(|container| container.name == "app");
        named.or_else(|| self.containers.iter().find(|container| container.name != "queue-proxy"))
    }

    pub fn app_name(&self) -> &str {
        self.app().map_or("", |app| &app.name)
    }

    pub fn port(&self) -> u16 {
        self.app().and_then(|app| app.ports.first()).map_or(DEFAULT_PORT, |port| port.container_port)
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
