//! The admission webhook server, its certificate, and its registration with the API server.

mod certificate;
mod crd_extension;
mod early_webhook;
mod handlers;
mod registration;
mod related_objects;
mod review;
mod server;
mod state;

pub use certificate::ServingCertificate;
pub use early_webhook::has_early_webhook;
pub use registration::Phase;
pub use server::{ServerHandle, create_server};
pub use state::{WebhookMetrics, WebhookSettings, WebhookState};
