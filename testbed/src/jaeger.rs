//! A real Jaeger. The version that can be installed predates OTLP, so a relay takes OTLP and passes Zipkin on.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use prost::Message;
use serde_json::{Map, Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Process, address, eventually, get, http_client, process::isolated, proxy::serve, tool, until};

pub struct Jaeger {
    ip: Ipv4Addr,
    _process: Process,
    _relays: [AbortOnDropHandle<()>; 2],
}

#[derive(Clone)]
struct Relay(String);

impl Jaeger {
    pub async fn start() -> Self {
        let ip = address();
        let mut command = isolated(tool("jaeger-all-in-one"));
        // Each of these would otherwise listen on every interface.
        let servers = [
            "admin.http.host-port",
            "collector.grpc-server.host-port",
            "collector.http-server.host-port",
            "query.grpc-server.host-port",
            "http-server.host-port",
            "processor.jaeger-binary.server-host-port",
            "processor.jaeger-compact.server-host-port",
            "processor.zipkin-compact.server-host-port",
        ];
        command.args(servers.iter().zip(15_001..).map(|(flag, port)| format!("--{flag}={ip}:{port}")));
        command.args([
            format!("--collector.zipkin.host-port={ip}:19411"),
            format!("--query.http-server.host-port={ip}:16686"),
        ]);
        let process =
            Process::spawn(command.arg(format!("--reporter.grpc.host-port={ip}:15002")).env("JAEGER_DISABLED", "true"));

        let relay = Relay(format!("http://{ip}:19411/api/v2/spans"));
        let grpc = tonic::transport::Server::builder()
            .serve(SocketAddr::from((ip, 14_317)), TraceServiceServer::new(relay.clone()));
        let post = async move |body: Bytes| relay.pass_on(ExportTraceServiceRequest::decode(body).unwrap()).await;
        let http = serve((ip, 14_318).into(), Router::new().route("/v1/traces", axum::routing::post(post))).await;
        let jaeger = Self {
            ip,
            _process: process,
            _relays: [http, AbortOnDropHandle::new(tokio::spawn(async { grpc.await.unwrap() }))],
        };
        eventually("Jaeger is ready", async || get(&format!("{}/api/services", jaeger.url())).await.is_some()).await;
        jaeger
    }

    pub fn url(&self) -> String {
        format!("http://{}:16686", self.ip)
    }

    /// The variables with which a program exports here.
    pub fn variables(&self, grpc: bool) -> [(&'static str, String); 3] {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}:{}", self.ip, if grpc { 14_317 } else { 14_318 })),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", if grpc { "grpc" } else { "http/protobuf" }.into()),
            ("OTEL_BSP_SCHEDULE_DELAY", "100".into()),
        ]
    }

    pub async fn query(&self, path: &str) -> Value {
        let (_, body) = get(&format!("{}/api/{path}", self.url())).await.unwrap();
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    /// A trace's spans, once it has all of those `named`.
    pub async fn spans(&self, trace: &str, named: &[&str]) -> Vec<Value> {
        let read = async || {
            let spans = self.query(&format!("traces/{trace}")).await[0]["spans"].as_array()?.clone();
            named.iter().all(|name| spans.iter().any(|span| span["operationName"] == *name)).then_some(spans)
        };
        until(&format!("trace {trace} has {named:?}"), read).await
    }
}

impl Relay {
    async fn pass_on(&self, export: ExportTraceServiceRequest) {
        let mut spans = Vec::new();
        for resource in export.resource_spans {
            let service = tags(&resource.resource.unwrap_or_default().attributes)["service.name"].clone();
            spans.extend(resource.scope_spans.iter().flat_map(|scope| &scope.spans).map(|span| zipkin(span, &service)));
        }
        let request = http_client().build().unwrap().post(&self.0).header("content-type", "application/json");
        request.body(Value::from(spans).to_string()).send().await.unwrap().error_for_status().unwrap();
    }
}

#[tonic::async_trait]
impl TraceService for Relay {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.pass_on(request.into_inner()).await;
        Ok(ExportTraceServiceResponse::default().into())
    }
}

fn tags(attributes: &[KeyValue]) -> Map<String, Value> {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    attributes.iter().map(|pair| (pair.key.clone(), text(pair).into())).collect()
}

fn zipkin(span: &Span, service: &Value) -> Value {
    let mut tags = tags(&span.attributes);
    if let Some(status) = span.status.as_ref().filter(|status| status.code == 2) {
        tags.insert("error".into(), status.message.clone().into());
    }
    // Zipkin has no links.
    tags.extend(span.links.iter().map(|link| ("link.trace_id".into(), hex::encode(&link.trace_id).into())));
    let kind = ["internal", "internal", "server", "client", "producer", "consumer"][span.kind as usize];
    tags.insert("otel.kind".into(), kind.into());
    let mut zipkin = json!({
        "traceId": hex::encode(&span.trace_id), "id": hex::encode(&span.span_id), "name": span.name, "tags": tags,
        "timestamp": span.start_time_unix_nano / 1000,
        "duration": (span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano) / 1000).max(1),
        "localEndpoint": { "serviceName": service },
    });
    if kind == "client" {
        zipkin["kind"] = "CLIENT".into();
    }
    if !span.parent_span_id.is_empty() {
        zipkin["parentId"] = hex::encode(&span.parent_span_id).into();
    }
    zipkin
}
