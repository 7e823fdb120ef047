//! The one part of a gRPC connection that is not parsed by a library.

use super::Target;
use crate::grpc::authority::Frames;

pub const HEADERS: Target = Target {
    name: "http2",
    run: |input| {
        let mended = |step| {
            let (mut bytes, mut frames) = (input.to_vec(), Frames::new());
            bytes.chunks_mut(step).for_each(|part| frames.mend(part));
            bytes
        };
        let whole = mended(usize::MAX);
        assert_eq!(whole, mended(3));
        whole != input
    },
    seeds: || {
        vec![b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x01\x04\0\0\0\x01\x83\x41\x03a:b".to_vec()]
    },
};
