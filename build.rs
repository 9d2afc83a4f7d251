//! Generates the wire types from `proto/`, in pure Rust so that no `protoc` is needed.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = ["publish", "result", "dead_letter", "check", "change", "version", "activity"]
        .map(|name| format!("decocast/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["proto"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .ignore_unknown_fields()
        .ignore_unknown_enum_variants()
        .emit_fields()
        .build(&[".decocast"])?;
    prost_build::Config::new()
        .compile_well_known_types()
        .extern_path(".google.protobuf", "::pbjson_types")
        .compile_fds(descriptors)?;
    Ok(())
}
