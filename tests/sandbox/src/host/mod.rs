//! Child processes, ports, temporary directories and threads, each released when its owner is dropped.

mod background;
mod port;
mod process;

pub use background::BackgroundRuntime;
pub use port::ReservedPort;
pub use process::{Process, TempDirectory, build_isolated_command, read_log};
