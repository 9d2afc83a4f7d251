# The name of this Kubernetes cluster among all that share one NATS. Required.
cluster: ""

# Follows the release's name in the names of objects. Empty means the chart's name, or its alias in an umbrella chart.
nameOverride: ""

image:
  repository: decocast
  # A tag, a digest (sha256:…), or TAG@DIGEST. Empty means the chart's appVersion.
  tag: ""
imagePullSecrets: []
replicas: 2

nats:
  url: nats://nats.nats:4222
  # The JetStream domain, when it is behind a leaf node.
  domain: ""
  # For a server that has handshake_first.
  tlsFirst: false
  # _WORKER, under deploy/nats-permissions.conf.
  inboxPrefix: ""
  # These two apply to the streams that a worker creates. maxStorage is a size such as 20GiB.
  replicas: 1
  maxStorage: ""
  # A Secret of DECOCAST_NATS_* variables. It need not exist.
  variablesSecret: decocast
  # A Secret that is mounted, so that renewed credentials take effect without a restart. Name the keys that it has.
  filesSecret:
    name: ""
    creds: ""
    nkey: ""
    password: ""
    token: ""
    ca: ""
    cert: ""
    key: ""

# Any other DECOCAST_* or OTEL_* variable, such as DECOCAST_GUARD (auto) or DECOCAST_KEEP_VERSIONS (90d).
# Set DECOCAST_FOLLOW_DECOFILES to false for as long as the operator notifies pods.
env: {}

# The most content that a worker holds at once. The memory limit must be 256 MiB or more above it.
memoryBudget: 512MiB
drainTimeoutSeconds: 25
resources:
  requests: { cpu: 250m, memory: 768Mi }
  limits: { memory: 1Gi }

# These apply to every pod.
nodeSelector: {}
tolerations: []

# These apply to the workers' pods.
podAnnotations: {}
podLabels: {}
affinity: {}
priorityClassName: ""

# Scraping and alerts, for the Prometheus Operator.
prometheus:
  enabled: false
  # What Prometheus selects its objects by. kube-prometheus-stack wants `release: <the name of its release>`.
  labels: {}
  # Where you serve this repository, for the alerts' links to the runbook.
  docsUrl: ""

# Warns at deploy time about a Service without its reload token. It needs cert-manager.
webhook:
  enabled: false

# The console. Its Secret has NATS_URL, the DECOCAST_NATS_* variables of the ops role, and the key `token`.
console:
  enabled: false
  secret: decocast-console
  allowChanges: false
  traceUrl: ""
  # In place of the token, the header that your own proxy sets. Let nothing else reach the console's Service.
  userHeader: ""
  ingress:
    enabled: false
    # Required. The console is at the root of this host.
    host: ""
    className: ""
    annotations: {}
    # The Secret with the host's certificate. Empty means the controller's own certificate.
    tlsSecret: ""
    # Leaves TLS out of the Ingress, for when a load balancer in front of it ends TLS.
    plainHttp: false
    # Says that the Ingress signs users in and overwrites userHeader. Without this, the two are refused together.
    setsUserHeader: false

# Failures, repairs and holds as Events on each Decofile, for `kubectl describe`.
events:
  enabled: false

# A ClusterRole for whoever runs `decocast audit`. Bind it with care: pod specs hold reload tokens.
audit:
  enabled: false

# examples/redeploy.ts. Its Secret has NATS_URL, REDEPLOY_HOOK and, if the hook wants one, REDEPLOY_HOOK_TOKEN.
redeploy:
  enabled: false
  image: decocast-redeploy:0.3.0
  secret: decocast-redeploy
  maxPerHour: 5
  # Without this it only prints what it would do.
  apply: false
