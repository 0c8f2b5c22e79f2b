//! The generated messages and server, and the codec that they use.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

pub use generated::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec, MetricValue,
    ScaledObjectRef,
    external_scaler_server::{ExternalScaler, ExternalScalerServer},
};

/// What reflection tells clients.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/externalscaler.bin"));

#[expect(clippy::pedantic, reason = "generated code")]
mod generated {
    use super::SmallCodec;
    include!(concat!(env!("OUT_DIR"), "/externalscaler.rs"));
}

/// Protobuf with buffers that start small. The stock codec keeps 8 KiB for each open stream, and
/// there is a stream for every ScaledObject.
pub struct SmallCodec<Out, In>(PhantomData<(Out, In)>);

fn small_buffers() -> BufferSettings {
    BufferSettings::new(16, 1024)
}

impl<Out, In> Default for SmallCodec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out, In> Codec for SmallCodec<Out, In>
where
    Out: Message + Send + 'static,
    In: Message + Default + Send + 'static,
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(small_buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(small_buffers())
    }
}
