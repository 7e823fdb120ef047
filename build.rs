//! Generates the gRPC types, with no `protoc`.

const PROTO: &str = "src/grpc/messaging.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    let descriptors = protox::compile([PROTO], ["src/grpc"])?;
    let builder = tonic_prost_build::configure().build_transport(false);
    Ok(builder.bytes(".").compile_fds(descriptors)?)
}
