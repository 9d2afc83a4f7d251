//! The Helm chart. It must make the same objects as the kustomize base and its components.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};
use testbed::{process::root, *};

use crate::deploying::{objects_of, with_overlay};

const CHART: &str = "deploy/helm/decocast";
/// `helm package` of the chart as it was released.
const RELEASED: &str = "deploy/helm/testdata/decocast-0.2.0.tgz";
const EVERYTHING: &str = "prometheus.enabled=true,webhook.enabled=true,console.enabled=true,events.enabled=true,audit.enabled=true,redeploy.enabled=true";
const INGRESS: &str = "console.ingress.enabled=true,console.ingress.host=decocast.example";

async fn helm(stack: &Stack, words: &str) -> CommandOutput {
    let mut command = process::isolated(tool("helm"));
    command.args(words.split_whitespace()).current_dir(root()).env("HOME", stack.folder.path());
    CommandOutput::of(command.env("KUBECONFIG", stack.api.kubeconfig(stack.folder.path(), api::ADMIN)), b"").await
}

async fn template(stack: &Stack, values: &str) -> Vec<Value> {
    objects_of(stack, &helm(stack, &format!("template decocast {CHART} -n decocast --set {values}")).await.exits(0).out)
        .await
}

/// A values file, where Helm reads every number as a float. Gives the flag that names the file.
fn values_file(stack: &Stack, yaml: &str) -> String {
    format!("-f {}", stack.file("values.yaml", yaml).display())
}

/// An API server that no other test uses, since a webhook configuration acts on a whole cluster. It takes the objects
/// for cert-manager and the Prometheus Operator, and checks only their metadata.
async fn own_cluster() -> Stack {
    let stack = Stack::on(Api::bare().await, vec![Nats::start().await]).await;
    for (group, kind) in [
        ("cert-manager.io", "Issuer"),
        ("cert-manager.io", "Certificate"),
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
    ] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let definition = json!({
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        });
        stack.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await;
    }
    stack.api.kubectl(&["wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"]).await;
    stack
}

async fn deployments(stack: &Stack, namespace: &str) -> Vec<Value> {
    let list = stack.api.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments")).await;
    list["items"].as_array().unwrap().clone()
}

/// Takes out what each tool adds by itself: Helm its release and a checksum, and kustomize a hash.
fn comparable(objects: Vec<Value>) -> BTreeMap<String, Value> {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let of_helm = ["app.kubernetes.io/instance", "decocast.deco.sites/installation", "checksum/settings"];
                fields.retain(|name, _| !of_helm.contains(&name.as_str()));
                fields.values_mut().for_each(strip);
                fields.retain(|name, value| !["labels", "annotations"].contains(&name.as_str()) || *value != json!({}));
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let settings = objects.iter().find(|object| object["kind"] == "ConfigMap").unwrap()["metadata"]["name"].to_string();
    let mut objects: Value =
        serde_json::from_str(&json!(objects).to_string().replace(&settings, r#""decocast""#)).unwrap();
    strip(&mut objects);
    let named = |object: &Value| (format!("{} {}", object["kind"], object["metadata"]["name"]), object.clone());
    objects.as_array().unwrap().iter().filter(|object| object["kind"] != "Namespace").map(named).collect()
}

#[tokio::test]
async fn the_chart_and_kustomize_make_the_same_objects() {
    let stack = Stack::new().await;
    let components = ["webhook", "console", "console-ingress", "events", "audit", "prometheus", "redeploy"]
        .map(|name| format!("../deploy/components/{name}"));
    for (values, overlay) in
        [(String::new(), json!({})), (format!("{EVERYTHING},{INGRESS}"), json!({ "components": components }))]
    {
        let from_chart = comparable(template(&stack, &format!("cluster=default,{values}")).await);
        let from_kustomize = comparable(with_overlay(&stack, overlay).await);

        assert_eq!(from_chart.keys().collect::<Vec<_>>(), from_kustomize.keys().collect::<Vec<_>>());
        for (name, object) in &from_chart {
            assert_eq!(object, &from_kustomize[name], "{name}");
        }
        for pod in pods(&from_chart.into_values().collect::<Vec<_>>()) {
            let tag = text(&pod["containers"][0]["image"]).split_once(':').map(|(_, tag)| tag);
            assert_eq!(tag, Some(env!("CARGO_PKG_VERSION")));
        }
    }
}

#[tokio::test]
async fn either_way_one_setting_gives_the_label_that_kube_prometheus_stack_selects_on() {
    let stack = Stack::new().await;
    let values =
        "cluster=a,prometheus.enabled=true,prometheus.labels.release=kps,prometheus.docsUrl=https://docs.example/";
    let overlay =
        json!({ "components": ["../deploy/components/prometheus"], "labels": [{ "pairs": { "release": "kps" } }] });
    let (from_chart, from_kustomize) = (template(&stack, values).await, with_overlay(&stack, overlay).await);

    for objects in [&from_chart, &from_kustomize] {
        let watched = objects.iter().filter(|object| object["apiVersion"] == "monitoring.coreos.com/v1");
        assert_eq!(
            watched.map(|object| text(&object["metadata"]["labels"]["release"])).collect::<Vec<_>>(),
            ["kps", "kps"]
        );
    }
    assert!(json!(from_chart).to_string().contains(r#""https://docs.example/docs/runbook.md#decocastnoworker""#));
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_by_name() {
    let stack = Stack::new().await;
    helm(&stack, &format!("lint --strict {CHART} --set cluster=a,{EVERYTHING}")).await.exits(0);
    for (values, named) in [
        ("replicas=2", "--set cluster=NAME"),
        ("cluster=a.b", "/cluster"),
        ("cluster=a,memoryBudget=null", "memoryBudget"),
        ("cluster=a,image.tag=20261229063314123", "image.tag was read as the number"),
        ("cluster=a,console.enabled=true,console.ingress.enabled=true", "console.ingress.host"),
        ("cluster=a,console.ingress.host=https://a.example/console", "/console/ingress/host"),
        (&format!("cluster=a,{INGRESS}"), "needs console.enabled"),
        (&format!("cluster=a,console.enabled=true,console.userHeader=X-User,{INGRESS}"), "setsUserHeader"),
        ("cluster=a,env.DECOCAST_DRAIN_TIMEOUT=2m", "set drainTimeoutSeconds"),
        ("cluster=a,env.DECOCAST_LISTEN=0.0.0.0:8080", "port 9090"),
        ("cluster=a,replica=3", "replica"),
        ("cluster=a,nats.maxStorage=lots", "/nats/maxStorage"),
        ("cluster=a,nats.url=nats://user:password@nats", "/nats/url"),
        ("cluster=a,nats.filesSecret.creds=user.creds", "needs a name too"),
    ] {
        helm(&stack, &format!("template decocast {CHART} --set {values}")).await.exits(1).says(named);
    }
}

#[tokio::test]
async fn the_chart_installs_and_its_worker_delivers_with_the_settings_and_the_role_that_it_gets() {
    let nats = Nats::configured("nats-server", address(), r#"authorization { token: "s3cret" }"#).await;
    let options = async_nats::ConnectOptions::with_token("s3cret".into());
    let stack = Stack::connected(Api::shared().await, vec![nats], options).await;
    let namespace = &stack.namespace;
    stack.api.kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted"]).await;
    let values = format!(
        "cluster=eks,nats.url={},nats.maxStorage=100MiB,nats.filesSecret.name=nats,nats.filesSecret.token=token,\
         env.DECOCAST_MAX_CONTENT=10000000,audit.enabled=true,redeploy.enabled=true,nodeSelector.pool=system",
        stack.nats_url()
    );

    let installed = helm(&stack, &format!("install shop {CHART} -n {namespace} --set {values}")).await.exits(0);

    assert_eq!(installed.err, "", "no pod is short of the restricted profile");
    let deployment = format!("/apis/apps/v1/namespaces/{namespace}/deployments/shop-decocast");
    let template = stack.api.get(&deployment).await["spec"]["template"].take();
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!([&pod["volumes"][0]["secret"]["secretName"], &pod["nodeSelector"]["pool"]], ["nats", "system"]);
    let (mounted, folder) = (text(&container["volumeMounts"][0]["mountPath"]), stack.file("mount/token", "s3cret"));
    let settings =
        format!("/api/v1/namespaces/{namespace}/configmaps/{}", text(&container["envFrom"][0]["configMapRef"]["name"]));
    let settings = stack.api.get(&settings).await["data"].take();
    let token = stack.api.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", namespace]).await.0;
    let in_pod = |words: &str| {
        let mut command = stack.command(words);
        for (name, value) in settings.as_object().unwrap() {
            let file =
                text(value).strip_prefix(mounted).map(|file| format!("{}{file}", folder.parent().unwrap().display()));
            command.env(name, file.as_deref().unwrap_or(text(value)));
        }
        command.env("KUBECONFIG", stack.api.kubeconfig(stack.folder.path(), token.trim()));
        command
    };
    let args: Vec<&str> = container["args"].as_array().unwrap().iter().map(text).collect();
    let _worker = Worker::start(&mut in_pod(&args.join(" "))).await;
    let site = stack.site("acme").await;
    let served = site.pod().await;
    let shop = storefront::storefront("Shop").to_string();
    stack.delivered(stack.publish_object(&site, &shop).await).await;
    assert!(served.serves(shop));
    let doctor = installed.out.split_once("-- decocast ").unwrap().1;
    CommandOutput::of(&mut in_pod(doctor), b"").await.exits(0).says("0 failures and 0 warnings");

    helm(&stack, &format!("upgrade shop {CHART} -n {namespace} --reuse-values --set env.DECOCAST_SWEEP=30s"))
        .await
        .exits(0);
    assert_ne!(stack.api.get(&deployment).await["spec"]["template"], template, "a new setting rolls the pods");
    helm(&stack, &format!("uninstall shop -n {namespace}")).await.exits(0);
}

#[tokio::test]
async fn names_that_yaml_reads_as_numbers_booleans_or_null_install_as_text() {
    let stack = own_cluster().await;
    let longest = "9".repeat(53);
    for (release, namespace) in [("123", "456"), ("true", "null"), ("1.5", "no"), (&longest, "1e3")] {
        let flags = format!("-n {namespace} --create-namespace --set cluster=7,image.tag=true,{EVERYTHING}");
        helm(&stack, &format!("install {release} {CHART} {flags}")).await.exits(0);

        let made = deployments(&stack, namespace).await;
        let instances = made.iter().map(|it| text(&it["metadata"]["labels"]["app.kubernetes.io/instance"]));
        assert_eq!(instances.collect::<Vec<_>>(), [release; 4]);
        assert_eq!(made[0]["spec"]["template"]["spec"]["containers"][0]["image"], "decocast:true");
    }

    let values = r#"
cluster: 0
image: { tag: 20261229 }
imagePullSecrets: [{ name: 1234567 }]
nats: { domain: false, maxStorage: 21474836480, variablesSecret: 1, filesSecret: { name: 0, creds: 2 } }
env: { DECOCAST_MAX_CONTENT: 10000000, OTEL_TRACES_SAMPLER_ARG: 0.25, DECOCAST_SWEEP: null, DECOCAST_PREFIX: "null" }
memoryBudget: 536870912
drainTimeoutSeconds: 1000000
podLabels: { cost-center: 12345678, weight: 5, gone: null }
podAnnotations: { prometheus.io/scrape: true }
nodeSelector: { spot: false }
priorityClassName: 1000000
tolerations: [{ key: spot, value: true, effect: NoExecute, tolerationSeconds: 1000000 }]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - { weight: 5, preference: { matchExpressions: [{ key: zone, operator: In, values: [1, true] }] } }
prometheus: { enabled: true, labels: { release: 2026 }, docsUrl: "https://docs.example/a #b: c" }
console: { enabled: true, secret: 1234567 }
redeploy: { enabled: true, secret: true }
"#;
    let flags = format!("-n typed --create-namespace {}", values_file(&stack, values));
    helm(&stack, &format!("install decocast {CHART} {flags}")).await.exits(0);

    assert_eq!(
        stack.api.get("/api/v1/namespaces/typed/configmaps/decocast").await["data"],
        json!({
            "DECOCAST_CLUSTER": "0",
            "NATS_URL": "nats://nats.nats:4222",
            "DECOCAST_NATS_DOMAIN": "false",
            "DECOCAST_NATS_CREDS": "/nats/2",
            "DECOCAST_MAX_STORAGE": "21474836480",
            "DECOCAST_MAX_CONTENT": "10000000",
            "DECOCAST_PREFIX": "null",
            "OTEL_TRACES_SAMPLER_ARG": "0.25",
        })
    );
    let made = json!(deployments(&stack, "typed").await);
    for (deployment, field, wanted) in [
        (0, "metadata/labels/cost-center", json!("12345678")),
        (0, "metadata/labels/weight", json!("5")),
        (0, "metadata/annotations/prometheus.io~1scrape", json!("true")),
        (0, "spec/containers/0/image", json!("decocast:20261229")),
        (0, "spec/containers/0/args/2", json!("--drain-timeout=1000000s")),
        (0, "spec/containers/0/args/3", json!("--memory-budget=536870912")),
        (0, "spec/imagePullSecrets/0/name", json!("1234567")),
        (0, "spec/nodeSelector/spot", json!("false")),
        (0, "spec/priorityClassName", json!("1000000")),
        (0, "spec/tolerations/0/value", json!("true")),
        (0, "spec/tolerations/0/tolerationSeconds", json!(1_000_000)),
        (0, "spec/volumes/0/secret/secretName", json!("0")),
        (1, "spec/volumes/0/secret/secretName", json!("1234567")),
        (2, "spec/containers/0/envFrom/0/secretRef/name", json!("true")),
    ] {
        assert_eq!(made.pointer(&format!("/{deployment}/spec/template/{field}")), Some(&wanted), "{field}");
    }
    let rules = stack.api.get("/apis/monitoring.coreos.com/v1/namespaces/typed/prometheusrules/decocast").await;
    assert_eq!(rules["metadata"]["labels"]["release"], "2026");
    assert!(rules.to_string().contains("https://docs.example/a #b: c/docs/runbook.md#decocastnoworker"));

    // YAML has already made 1.1 of this tag, which is another image.
    let flag = values_file(&stack, "{ cluster: a, image: { tag: 1.10 } }");
    helm(&stack, &format!("template {CHART} {flag}")).await.exits(1).says("image.tag").says("put it in quotes");
    stack.api.stop();
}

/// The cluster-scoped objects that Helm has made, by their release's namespace. Each is its kind and its name.
async fn cluster_scoped(stack: &Stack, namespace: &str) -> Vec<String> {
    let kinds = "clusterroles,clusterrolebindings,validatingwebhookconfigurations";
    let list = stack.api.kubectl(&["get", kinds, "-l", "app.kubernetes.io/managed-by=Helm", "-o", "json"]).await.0;
    let list: Value = serde_json::from_str(&list).unwrap();
    let objects = list["items"].as_array().unwrap().iter();
    objects
        .filter(|object| object["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == namespace)
        .map(|object| format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"])))
        .collect()
}

#[tokio::test]
async fn one_name_installs_in_several_namespaces_and_a_released_chart_upgrades_with_its_names() {
    let stack = own_cluster().await;
    let run = async |command: &str, chart: &str, namespace: &str, flags: &str| {
        helm(&stack, &format!("{command} decocast {chart} -n {namespace} {flags}")).await.exits(0)
    };
    let fresh = format!("--create-namespace --set cluster=a,{EVERYTHING}");
    let names = |suffix: &str| {
        let mut names = [
            "ClusterRole decocast",
            "ClusterRole decocast-audit",
            "ClusterRoleBinding decocast",
            "ValidatingWebhookConfiguration decocast",
        ]
        .map(|name| format!("{name}{suffix}"));
        names.sort();
        names
    };
    let until_the_worker_has_its_role = async |namespace: &str| {
        let token = stack.api.kubectl(&["create", "token", "decocast", "-n", namespace]).await.0;
        let allowed = async || stack.api.call_as(token.trim(), Method::GET, "/api/v1/pods", None).await.0 == 200;
        eventually("the worker may list pods", allowed).await;
    };
    run("install", RELEASED, "old", &fresh).await;
    let before = deployments(&stack, "old").await;

    for namespace in ["decocast", "staging"] {
        run("install", CHART, namespace, &fresh).await.says(&format!("decocast-audit.{namespace}"));
        assert_eq!(cluster_scoped(&stack, namespace).await, names(&format!(".{namespace}")));
    }
    // With --reuse-values, Helm gives the new templates none of the new chart's defaults.
    run("upgrade", CHART, "old", "--reuse-values").await;

    assert_eq!(cluster_scoped(&stack, "old").await, names(""), "a user's binding of the audit role still holds");
    let uids = |all: &[Value]| all.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
    assert_eq!(uids(&deployments(&stack, "old").await), uids(&before));
    until_the_worker_has_its_role("old").await;

    run("uninstall", "", "old", "").await;
    run("upgrade", CHART, "decocast", "").await;
    assert_eq!(cluster_scoped(&stack, "decocast").await, names(".decocast"), "a name that comes free renames nothing");
    until_the_worker_has_its_role("decocast").await;
    until_the_worker_has_its_role("staging").await;
    stack.api.stop();
}

#[tokio::test]
async fn an_umbrella_chart_switches_the_chart_on_and_off_and_has_it_under_several_aliases() {
    let stack = Stack::new().await;
    let dependency = |alias: &str| json!({ "name": "decocast", "version": "*", "alias": alias, "condition": format!("{alias}.enabled") });
    let dependencies = ["decocast", "euWest_1", "spare"].map(dependency);
    // Such a wrapper often has the name of what it wraps, and the templates that `helm create` gave it.
    let chart = json!({ "apiVersion": "v2", "name": "decocast", "version": "1.0.0", "dependencies": dependencies });
    let umbrella = stack.file("umbrella/Chart.yaml", chart.to_string()).parent().unwrap().display().to_string();
    stack.file(
        "umbrella/templates/_helpers.tpl",
        r#"{{ define "decocast.name" }}wrapper{{ end }}{{ define "decocast.labels" }}of: {{ .Chart.Name }}{{ end }}"#,
    );
    let values = "
global: { imageRegistry: registry.example, ratio: 0.5 }
decocast: { enabled: true, cluster: a, podLabels: null, image: { tag: null } }
euWest_1: { enabled: true, cluster: b }
spare: { enabled: false }
";
    stack.file("umbrella/values.yaml", values);
    helm(&stack, &format!("package {CHART} -d {umbrella}/charts")).await.exits(0);
    let namespace = &stack.namespace;

    helm(&stack, &format!("install all {umbrella} -n {namespace}")).await.exits(0);

    let made = deployments(&stack, namespace).await;
    assert_eq!(made.len(), 2);
    assert_eq!(made[0]["metadata"]["name"], "all-decocast");
    for (deployment, cluster) in made.iter().zip(["a", "b"]) {
        let name = text(&deployment["metadata"]["name"]);
        let settings = stack.api.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await;
        assert_eq!(settings["data"]["DECOCAST_CLUSTER"], cluster);
        let selector = deployment["spec"]["selector"]["matchLabels"].as_object().unwrap();
        let pods = made.iter().map(|it| &it["spec"]["template"]["metadata"]["labels"]);
        let selected = pods.filter(|labels| selector.iter().all(|(key, value)| labels[key] == *value));
        assert_eq!(selected.count(), 1, "{name} selects only its own pods");
    }

    let flags = "--set decocast.enabled=false,euWest_1.nameOverride=decocast";
    helm(&stack, &format!("upgrade all {umbrella} -n {namespace} {flags}")).await.exits(0);
    let left = deployments(&stack, namespace).await;
    assert_eq!((left.len(), &left[0]["metadata"]["uid"]), (1, &made[0]["metadata"]["uid"]));
    helm(&stack, &format!("uninstall all -n {namespace}")).await.exits(0);
}

#[tokio::test]
async fn a_memory_budget_needs_256_mib_of_room_below_the_limit_in_any_unit() {
    let stack = Stack::new().await;
    let render = async |values: String| {
        helm(&stack, &format!("template {CHART} --set cluster=a {}", values_file(&stack, &values))).await
    };
    let with_limit =
        |budget: &str, limit: &str| format!("memoryBudget: {budget}\nresources: {{ limits: {{ memory: {limit} }} }}");
    // Each budget, the least limit that holds it, and a limit just below that.
    for (budget, enough, short) in [
        ("768MiB", "1Gi", "1023Mi"),
        ("0.75 gib", "1048576Ki", "1073741823"),
        ("805306368", "1073741824", "1073741k"),
        ("1GB", "1268435456000m", "1.268G"),
        ("1000m", "1269M", "'1268e6'"),
        ("524288Ki", "0.75Gi", "805306k"),
        ("500000kB", "'+768435456'", "'7.68E8'"),
        ("1TiB", "1.1T", "1Ti"),
        ("1PB", "1E", "1P"),
    ] {
        render(with_limit(budget, enough)).await.exits(0).says(&format!("--memory-budget={budget}\n"));
        let both = format!("memoryBudget is {budget} and resources.limits.memory is {}", short.trim_matches('\''));
        render(with_limit(budget, short)).await.exits(1).says(&both);
    }
    for no_limit in ["null", "'0'"] {
        render(with_limit("4GiB", no_limit)).await.exits(0);
    }
    render("env: { DECOCAST_MEMORY_BUDGET: 700MiB }".into()).await.exits(0).says("--memory-budget=700MiB");
    for (values, words) in [
        ("memoryBudget: 4GiB", "memoryBudget is 4GiB and resources.limits.memory is 1Gi"),
        ("memoryBudget: 4GiB", "Raise the limit to 4352Mi"),
        (
            "env: { DECOCAST_MEMORY_BUDGET: 4GiB }",
            "env.DECOCAST_MEMORY_BUDGET is 4GiB and resources.limits.memory is 1Gi",
        ),
        ("env: { DECOCAST_MAX_CONTENT: 1GiB }", "memoryBudget is 512MiB and env.DECOCAST_MAX_CONTENT is 1GiB"),
        ("memoryBudget: 512", "memoryBudget is 512 and env.DECOCAST_MAX_CONTENT is 64MiB"),
        ("memoryBudget: lots", "not a size"),
        ("resources: { limits: { memory: 2GiB } }", "not a Kubernetes quantity"),
    ] {
        render(values.into()).await.exits(1).says(words);
    }
}

#[tokio::test]
async fn the_console_signs_in_a_browser_that_comes_through_the_ingress_and_no_foreign_page() {
    let stack = Stack::new().await;
    let namespace = &stack.namespace;
    let values = format!("cluster=a,console.enabled=true,{INGRESS},console.ingress.tlsSecret=2026");
    helm(&stack, &format!("install front {CHART} -n {namespace} --set {values}")).await.exits(0);

    let ingresses = stack.api.get(&format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses")).await;
    let ingress = &ingresses["items"][0]["spec"];
    assert_eq!(ingress["tls"], json!([{ "hosts": ["decocast.example"], "secretName": "2026" }]));
    let (host, route) = (text(&ingress["rules"][0]["host"]), &ingress["rules"][0]["http"]["paths"][0]);
    assert_eq!([&route["path"], &route["pathType"]], ["/", "Prefix"]);
    let backend = &route["backend"]["service"];
    let service = stack.api.get(&format!("/api/v1/namespaces/{namespace}/services/{}", text(&backend["name"]))).await;
    assert_eq!(service["spec"]["ports"][0]["name"], backend["port"]["name"]);
    let made = deployments(&stack, namespace).await;
    let mut pods = made.iter().map(|it| &it["spec"]["template"]);
    let pod = pods.find(|pod| pod["metadata"]["labels"] == service["spec"]["selector"]).unwrap();
    let args: Vec<&str> = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().map(text).collect();
    // Tests listen on loopback, where the console checks Host. It does not on a pod's address.
    assert!(args.contains(&"--listen=0.0.0.0:8080"));
    let words = args.join(" ").replace("--listen=0.0.0.0:8080", &format!("--allow-host={host}"));
    stack.file("console/token", "s3cret-of-the-console");
    let console = Worker::start(&mut stack.command(&words.replace("=/console/", "=console/"))).await;

    // A controller ends TLS, and passes the browser's Host and Origin on.
    let client = http_client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let through =
        |method: Method, path: &str| client.request(method, format!("{}{path}", console.url)).header("host", host);
    let sign_in = async |origin: &str| {
        let request = through(Method::POST, "/sign-in").header("content-type", "application/x-www-form-urlencoded");
        request.header("origin", origin).body("name=ana&token=s3cret-of-the-console").send().await.unwrap()
    };
    assert_eq!(through(Method::GET, "/").send().await.unwrap().status(), 401);
    assert_eq!(sign_in("https://other.example").await.status(), 403);
    let signed_in = sign_in(&format!("https://{host}")).await;
    let (session, attributes) = signed_in.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(attributes.contains("Secure"));
    assert_eq!(signed_in.headers()["location"], "/");
    assert_eq!(through(Method::GET, "/").header("cookie", session).send().await.unwrap().status(), 200);
    helm(&stack, &format!("uninstall front -n {namespace}")).await.exits(0);
}

fn pods(objects: &[Value]) -> Vec<&Value> {
    objects.iter().filter(|object| object["kind"] == "Deployment").map(|it| &it["spec"]["template"]["spec"]).collect()
}

#[tokio::test]
async fn on_openshift_no_pod_names_its_user() {
    let stack = Stack::new().await;
    let objects = template(&stack, &format!("cluster=a,{EVERYTHING} --api-versions security.openshift.io/v1")).await;

    let wanted = json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
    assert_eq!(pods(&objects).iter().map(|pod| &pod["securityContext"]).collect::<Vec<_>>(), [&wanted; 4]);
}

#[tokio::test]
async fn every_pod_can_run_where_all_nodes_are_tainted() {
    let stack = Stack::new().await;
    let objects =
        template(&stack, &format!("cluster=a,{EVERYTHING},nodeSelector.pool=ops,tolerations[0].key=ops")).await;

    let places: Vec<Value> =
        pods(&objects).iter().map(|pod| json!([pod["nodeSelector"], pod["tolerations"]])).collect();
    assert_eq!(places, vec![json!([{ "pool": "ops" }, [{ "key": "ops" }]]); 4]);
}

#[tokio::test]
async fn the_image_can_be_pinned_by_its_digest() {
    let stack = Stack::new().await;
    let digest = format!("sha256:{}", "ab".repeat(32));
    for (tag, image) in [(digest.clone(), "decocast"), (format!("v1@{digest}"), "decocast:v1")] {
        let objects = template(&stack, &format!("cluster=a,image.tag={tag}")).await;
        assert_eq!(pods(&objects)[0]["containers"][0]["image"], format!("{image}@{digest}"));
    }
}

#[tokio::test]
async fn prometheus_finds_its_services_after_argo_cd_has_rewritten_their_instance_label() {
    let stack = Stack::new().await;
    let mut objects = template(&stack, &format!("cluster=a,{EVERYTHING}")).await;
    let monitor = objects.iter().find(|object| object["kind"] == "ServiceMonitor").unwrap().clone();
    objects.extend(template(&stack, &format!("cluster=b,nameOverride=other,{EVERYTHING}")).await);
    objects.retain(|object| object["kind"] == "Service");
    for service in &mut objects {
        service["metadata"]["labels"]["app.kubernetes.io/instance"] = json!("the-application");
    }

    let selector = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
    objects.retain(|service| selector.iter().all(|(key, value)| service["metadata"]["labels"][key] == *value));

    let names: Vec<&str> = objects.iter().map(|service| text(&service["metadata"]["name"])).collect();
    assert_eq!(names, ["decocast-webhook", "decocast"]);
}
