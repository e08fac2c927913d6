//! The operator's log.

use tracing_subscriber::{EnvFilter, Layer, filter, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

pub fn init_logging(format: LogFormat) {
    let level_filter = EnvFilter::new(std::env::var("RUST_LOG").unwrap_or_else(|_| "info".into()));
    // Libraries are excluded at every level: they log request and response bodies, which hold user data and keys.
    let target_filter = filter::filter_fn(|metadata| metadata.target().starts_with("ekspool"));
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let output = match format {
        LogFormat::Json => output.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => output.boxed(),
    };
    tracing_subscriber::registry().with(level_filter).with(target_filter).with(output).init();
}
