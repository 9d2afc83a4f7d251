//! A NATS server that has the three documented roles.

use std::path::Path;

use async_nats::{Client, ConnectOptions};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{Api, Nats, Stack, address, process::root};

/// A stack whose users are those of `deploy/nats-permissions.conf`. Their passwords are their names.
pub async fn with_roles() -> Stack {
    with_roles_of(root()).await
}

/// What a server's configuration needs for the roles of the source tree at `tree`, and for the user root.
pub fn configuration(tree: &Path) -> String {
    let users = ["admin", "worker", "ops"]
        .map(|role| format!("{{ user: {role}, password: {role}, permissions: $DECOCAST_{} }}", role.to_uppercase()));
    let roles = std::fs::read_to_string(tree.join("deploy/nats-permissions.conf")).unwrap();
    format!("{roles}\nauthorization {{ users: [{}, {{ user: root, password: root }}] }}", users.join(", "))
}

/// Like [`with_roles`], with the permissions file of the source tree at `tree`.
pub async fn with_roles_of(tree: &Path) -> Stack {
    let nats = vec![Nats::configured("nats-server", address(), &configuration(tree)).await];
    Stack::connected(Api::shared().await, nats, ConnectOptions::with_user_and_password("root".into(), "root".into()))
        .await
}

/// The flags with which a command connects in this role.
pub fn role(name: &str) -> String {
    format!("--nats-user {name} --nats-password {name} --nats-inbox-prefix _{}", name.to_uppercase())
}

/// A plain NATS client in the admin's role, and the text of its events, among which are the server's refusals.
pub async fn connect_as_admin(stack: &Stack) -> (Client, UnboundedReceiver<String>) {
    let (refusals, refused) = unbounded_channel();
    let options = ConnectOptions::with_user_and_password("admin".into(), "admin".into()).custom_inbox_prefix("_ADMIN");
    let options = options.event_callback(move |event| {
        let _ = refusals.send(event.to_string());
        std::future::ready(())
    });
    (options.connect(stack.nats_url()).await.unwrap(), refused)
}
