//! Credentials, TLS and permissions, on real servers.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};
use testbed::{
    certs::Authority,
    roles::{connect_as_admin, role, with_roles},
    *,
};

async fn with_authorization(config: &str) -> Stack {
    Stack::on(Api::shared().await, vec![Nats::configured("nats-server", address(), config).await]).await
}

/// A worker and a command both get in with `flags`, and a command is refused without them.
async fn admits_only(stack: &Stack, flags: &str, refusal: &str) {
    let _worker = stack.worker(flags).await;
    stack.cli(&format!("dlq list {flags}")).await.exits(0);
    stack.cli("dlq list").await.exits(2).says(refusal);
    client(stack, flags).await.exits(0);
}

/// Has the TypeScript client publish, with the variables that stand for `flags`.
pub async fn client(stack: &Stack, flags: &str) -> CommandOutput {
    let site = stack.site(&format!("client-{:x}", fastrand::u32(..))).await;
    let script = process::root().join("tests/deno/publish.ts");
    let mut command = stack.deno(stack.folder.path(), &format!("{} {}", script.display(), site.target()));
    for flag in flags.split("--").skip(1) {
        let (name, value) = flag.trim().split_once(' ').unwrap_or((flag.trim(), "true"));
        command.env(format!("DECOCAST_{}", name.to_uppercase().replace('-', "_")), value);
        // A WebSocket trusts only what the whole process does.
        if name == "nats-ca" && flags.contains("wss://") {
            command.env_remove("DECOCAST_NATS_CA").env("DENO_CERT", value);
        }
    }
    let output = CommandOutput::of(&mut command, b"").await;
    assert!(output.code != 0 || output.json()["live"] == true, "{output:?}");
    output
}

#[tokio::test]
async fn a_password_or_token_comes_from_a_file_a_variable_or_the_url_and_is_never_shown() {
    let stack = with_authorization(r#"authorization { user: ops, password: "s3cret/pass" }"#).await;
    stack.file("password", "s3cret/pass\r\n");
    admits_only(&stack, "--nats-user ops --nats-password-file password", "refused the credentials").await;
    let with_password = |password: &str| stack.nats_url().replace("://", &format!("://ops:{password}@"));
    stack.cli(&format!("dlq list --nats nats://{}:1,{}", address(), with_password("s3cret%2Fpass"))).await.exits(0);
    stack.cli(&format!("dlq list --nats {}", with_password("s3cret-wrong"))).await.exits(2).says("refused");
    stack.cli("dlq list --nats nats://ops:s3cret@:x").await.exits(2).says("not a list of URLs");
    for password in ["s3cret/pass", "12/s3cret"] {
        stack.cli(&format!("dlq list --nats {}", with_password(password))).await.exits(2).says("write / as %2F");
        client(&stack, &format!("--nats {}", with_password(password))).await.exits(1).says("write / as %2F");
    }
    client(&stack, &format!("--nats {}", with_password("s3cret-wrong"))).await.exits(1).says("refused the credentials");
    stack.cli("dlq list --nats-user ops").await.exits(2).says("--nats-password");

    let stack = with_authorization(r#"authorization { token: "s3cret-token" }"#).await;
    stack.file("token", "s3cret-token\n");
    admits_only(&stack, "--nats-token-file token", "refused the credentials").await;
    for command in ["dlq list", "run --help"] {
        CommandOutput::of(stack.command(command).env("DECOCAST_NATS_TOKEN", "s3cret-token"), b"").await.exits(0);
    }
}

#[tokio::test]
async fn the_client_survives_a_reset_while_it_closes_a_connection() {
    let stack = with_authorization(r#"authorization { token: "s3cret-token" }"#).await;

    CommandOutput::of(&mut stack.deno(process::root(), "tests/deno/refused.ts"), b"").await.exits(0);
}

#[tokio::test]
async fn an_empty_variable_is_one_that_is_not_set() {
    let stack = Stack::new().await;
    let reference = std::fs::read_to_string(process::root().join("docs/reference.md")).unwrap();
    let names = reference.split('`').filter(|word| word.starts_with("DECOCAST_"));
    let empty: Vec<(&str, &str)> = names.map(|name| (name, "")).collect();
    assert!(empty.len() > 40);

    let _worker = Worker::start(stack.command("run --cluster eks").envs(empty.clone())).await;

    for words in ["publish a/b --stored", "dlq list", "audit -n empty"] {
        CommandOutput::of(stack.command(words).envs(empty.clone()), b"").await.exits(0);
    }
    CommandOutput::of(stack.command("run").envs(empty), b"").await.exits(2).says("required");
}

#[tokio::test]
async fn an_nkey_gets_in() {
    let user = KeyPair::new_user();
    let stack = with_authorization(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key())).await;
    stack.file("seed", user.seed().unwrap());

    admits_only(&stack, "--nats-nkey-file seed", "refused the credentials").await;
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let expiry = claims["exp"].take().as_i64().unwrap_or(0);
    let body = json!({ "jti": "id", "iat": 1, "exp": expiry, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let signed = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), body]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

/// A server's configuration with one account, and that account's key.
fn operator_mode() -> (String, KeyPair) {
    let [operator, system, account] = [KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account()];
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1 });
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{ {1}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
    );
    (config, account)
}

fn credentials(account: &KeyPair, expires: Option<jiff::Timestamp>) -> String {
    let (user, expiry) = (KeyPair::new_user(), expires.map(jiff::Timestamp::as_second));
    let block = |name: &str, body: String| format!("-----BEGIN {name}-----\n{body}\n------END {name}------\n\n");
    let token = jwt(account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1, "exp": expiry }));
    block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap())
}

#[tokio::test]
async fn a_credentials_file_gets_into_its_account() {
    let (config, account) = operator_mode();
    let stack = with_authorization(&config).await;
    stack.file("user.creds", credentials(&account, None));
    stack.file("wrong.creds", "s3cret");

    admits_only(&stack, "--nats-creds user.creds", "refused the credentials").await;
    stack.cli("dlq list --nats-creds wrong.creds").await.exits(2).says("not a NATS credentials file");
}

/// Publishes through the command line, so it needs no connection of the test's own.
async fn delivers(stack: &Stack, name: &str, flags: &str) {
    let site = stack.site(name).await;
    let (pod, large) = (site.pod().await, sized(1, 2 << 20));
    stack.file("site.json", &large);
    stack.cli(&format!("publish {} site.json --wait {flags}", site.target())).await.exits(0);
    assert!(pod.serves(large));
}

#[tokio::test]
async fn a_renewed_credentials_file_is_used_once_the_old_one_has_expired() {
    let (config, account) = operator_mode();
    let stack = with_authorization(&config).await;
    stack.file("user.creds", credentials(&account, Some(jiff::Timestamp::now() + ms(10_000))));
    let worker = stack.worker("--nats-creds user.creds").await;

    stack.file("user.creds", credentials(&account, None));
    worker.until_logged("lost the connection to NATS").await;

    delivers(&stack, "acme", "--nats-creds user.creds").await;
}

#[tokio::test]
async fn a_worker_says_that_its_token_is_refused_and_uses_the_renewed_file() {
    let stack = with_authorization(r#"authorization { token: "s3cret-old" }"#).await;
    stack.file("token", "s3cret-old");
    let worker = stack.worker("--nats-token-file token").await;

    stack.nats[0].reconfigure("s3cret-old", "s3cret-new");
    worker.until_not_ready("NatsRefused", "refused the credentials").await;
    stack.file("token", "s3cret-new\n");

    delivers(&stack, "acme", "--nats-token-file token").await;
}

#[tokio::test]
async fn tls_with_a_private_authority_and_a_client_certificate() {
    let (authority, folder, ip) = (Authority::new(), tempfile::tempdir().unwrap(), address());
    let [ca, cert, key] = authority.issue(folder.path(), "server", &ip.to_string());
    let config = format!("tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify: true }}");
    let stack = Stack::on(Api::shared().await, vec![Nats::configured("nats-server", ip, &config).await]).await;
    authority.issue(stack.folder.path(), "client", "ops");

    admits_only(&stack, "--nats-ca ca.crt --nats-cert client.crt --nats-key client.key", "--nats-ca").await;
    stack.cli("dlq list --nats-ca ca.crt").await.exits(2).says("--nats-cert");
}

#[tokio::test]
async fn websockets_with_and_without_tls_and_a_server_that_wants_the_handshake_first() {
    let (authority, folder) = (Authority::new(), tempfile::tempdir().unwrap());
    for (config, flags, without_them) in [
        ("websocket { listen: \"IP:18443\", no_tls: true }", "--nats ws://IP:18443", None),
        ("websocket { listen: \"IP:18443\", tls { FILES } }", "--nats wss://IP:18443 --nats-ca ca.crt", None),
        ("tls { FILES, handshake_first: true }", "--nats-tls-first --nats-ca ca.crt", Some("--nats-ca ca.crt")),
    ] {
        let ip = address();
        let [ca, cert, key] = authority.issue(folder.path(), "server", &ip.to_string());
        let fill = |text: &str| {
            text.replace("IP", &ip.to_string()).replace("FILES", &format!("cert_file: {cert:?}, key_file: {key:?}"))
        };
        let stack =
            Stack::on(Api::shared().await, vec![Nats::configured("nats-server", ip, &fill(config)).await]).await;
        stack.file("ca.crt", std::fs::read(ca).unwrap());
        let _worker = stack.worker(&fill(flags)).await;

        delivers(&stack, "acme", &fill(flags)).await;
        client(&stack, &fill(flags)).await.exits(0);

        match without_them {
            Some(flags) => stack.cli(&format!("status {flags}")).await.exits(2).says("has handshake_first"),
            None => {
                stack.cli(&fill("status --nats ws://IP:18443 --nats-ca ca.crt")).await.exits(2).says("write wss://")
            }
        };
    }
}

#[tokio::test]
async fn each_role_can_do_its_job_with_the_documented_permissions() {
    let stack = with_roles().await;
    let worker = stack.worker(&format!("--ack-wait 2s --decofile-wait 1s {}", role("worker"))).await;
    let site = stack.site("acme").await;
    let (pod, target) = (site.pod_with(PodSpec::behavior(Behavior::status(404))).await, site.target());
    stack.file("site.json", sized(1, 2 << 20));
    let as_role = async |name: &str, words: &str| stack.cli(&format!("{words} {}", role(name))).await;

    for _ in 0..2 {
        as_role("admin", &format!("publish {target} site.json --wait")).await.exits(1);
    }
    pod.set(Behavior::Healthy);
    as_role("admin", &format!("check {target}")).await.exits(0);
    for words in [
        "dlq list",
        "dlq show 1",
        "dlq discard 1",
        "dlq replay 2 --wait",
        &format!("publish {target} --from 1 --wait"),
        &format!("status {target}"),
    ] {
        as_role("ops", words).await.exits(0);
    }
    site.delete().await;
    eventually("the record is gone", async || stack.state("target.>").await.is_empty()).await;

    assert!(!worker.log().contains("Violation"), "{}", worker.log());
    worker.stop().await;
    as_role("ops", "retire eks --yes").await.exits(0);
}

#[tokio::test]
async fn the_admin_cannot_forge_a_result_or_a_replay_and_a_refusal_is_called_one() {
    let stack = with_roles().await;
    let _worker = stack.worker(&role("worker")).await;
    let site = stack.site("acme").await;
    let (admin, mut refused) = connect_as_admin(&stack).await;

    for kind in ["result.eks", "replay.eks", "dead.eks.InvalidEvent"] {
        let subject = format!("decocast.{kind}.{}", site.tokens());
        admin.publish(subject.clone(), r#"{"letter":"1"}"#.into()).await.unwrap();
        eventually("it is refused", async || refused.try_recv().is_ok_and(|event| event.contains(&subject))).await;
        // A check that names no Decofile needs no lookup, so a reply to it would leave before the one below.
        admin.publish_with_reply("decocast.check.eks.nameless", subject, "".into()).await.unwrap();
    }
    admin.request(format!("decocast.check.eks.{}", site.tokens()), "".into()).await.unwrap();

    for subject in ["result.eks.a.b", "replay.other.a.b", "dead.eks.InvalidEvent.a.b"] {
        assert_eq!(stack.store(&format!("decocast.{subject}"), &[], "").await, 1, "the first message of its stream");
    }
    stack.cli(&format!("dlq list {}", role("admin"))).await.exits(2).says("NATS refused this user");
    stack.cli(&format!("publish a/b --stored {}", role("worker"))).await.exits(2).says("NATS refused this user");
    stack.file("large.json", sized(1, 2 << 20));
    stack.cli(&format!("publish a/b large.json {}", role("worker"))).await.exits(2).says("NATS refused this user");
    stack.cli("status --nats-user ops --nats-password ops").await.exits(2).says("Subscription");
}
