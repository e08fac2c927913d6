mod fixture;
mod node_summary;
mod placement;
mod properties;
mod rules;
mod simulation;
