//! Behavior that AWS documents and a pool must follow. IDs such as AS-9 name the simulator's rules.

mod cluster;
mod limits;
mod network;
mod permissions;
mod warm_pool;
mod windows;
