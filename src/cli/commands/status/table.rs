//! The tables of `ekspool status`.

use super::{
    render::{format_available_updates, format_optional},
    summary::Summary,
};
use crate::{
    api::{object::Pool, status::ConditionType},
    cli::{
        output::{self, Color},
        retained::RetainedNodegroup,
    },
    util::{
        json::get_non_empty,
        text::{escape_to_one_line, join_items},
    },
};
use comfy_table::{Cell, Table, presets};

const COLUMNS: [&str; 8] = ["NAMESPACE", "NAME", "CLUSTER", "READY", "NODES", "VERSION", "TEMPLATE", "STATE"];
const WIDE_COLUMNS: [&str; 5] = ["REGION", "AMI-RELEASE", "AVAILABLE", "SIZE-CONTROL", "WARNINGS"];
const RETAINED_COLUMNS: [&str; 6] = ["RETAINED-NODEGROUP", "CLUSTER", "REGION", "NODES", "STATE", "FORMER-POOL"];
const COLUMN_GAP: u16 = 3;

#[derive(Clone, Copy)]
pub struct TableLayout {
    pub has_namespace: bool,
    pub is_wide: bool,
}

pub fn render_pool_table(pools: &[Pool], layout: TableLayout) -> String {
    let first_column = usize::from(!layout.has_namespace);
    let wide_columns = if layout.is_wide { &WIDE_COLUMNS[..] } else { &[] };
    let build_row = |pool| {
        let mut cells = build_cells(pool).split_off(first_column);
        if layout.is_wide {
            cells.extend(list_wide_values(pool).iter().map(|value| build_cell(value)));
        }
        cells
    };
    render_table([&COLUMNS[first_column..], wide_columns].concat(), pools.iter().map(build_row))
}

pub fn render_retained_table(nodegroups: &[RetainedNodegroup]) -> String {
    let build_row = |nodegroup: &RetainedNodegroup| {
        let RetainedNodegroup { region, cluster, name, state, node_count, former_pool } = nodegroup;
        [name, cluster, region, &node_count.to_string(), state, former_pool].map(|value| build_cell(value)).into()
    };
    render_table(RETAINED_COLUMNS.into(), nodegroups.iter().map(build_row))
}

fn render_table(header: Vec<&str>, rows: impl Iterator<Item = Vec<Cell>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header);
    table.add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    if !output::is_color_enabled() {
        table.force_no_tty();
    }
    table.trim_fmt() + "\n"
}

fn build_cell(value: &str) -> Cell {
    Cell::new(escape_to_one_line(value))
}

fn build_cells(pool: &Pool) -> Vec<Cell> {
    let (summary, status) = (Summary::from_pool(pool), &pool.status);
    let nodegroup = status.nodegroup.as_deref();
    let desired_size = nodegroup.and_then(|nodegroup| nodegroup.desired_size);
    let template = status.launch_template_id.as_ref().zip(status.launch_template_version.as_ref());
    let values = [
        summary.namespace.to_owned(),
        summary.name.to_owned(),
        format_optional(summary.cluster),
        summary.is_ready.to_string(),
        format!("{}/{}", format_optional(status.replicas), format_optional(desired_size)),
        format_optional(nodegroup.and_then(|nodegroup| nodegroup.version.as_ref())),
        format_optional(template.map(|(id, version)| format!("{id}:{version}"))),
    ];
    let state = build_cell(&summary.format_state());
    let state = match summary.color() {
        Color::Red => state.fg(comfy_table::Color::DarkRed),
        Color::Green => state.fg(comfy_table::Color::DarkGreen),
        Color::Yellow => state.fg(comfy_table::Color::DarkYellow),
        Color::Default => state,
    };
    values.iter().map(|value| build_cell(value)).chain([state]).collect()
}

fn list_wide_values(pool: &Pool) -> [String; 5] {
    let status = &pool.status;
    let region = pool.binding().map(|binding| binding.location.region.as_str()).or(get_non_empty(&pool.spec.region));
    let release = status.nodegroup.as_ref().and_then(|nodegroup| nodegroup.release_version.as_ref());
    // No value has a space, so that a script can split the row.
    let available = status.available.as_ref().map(|available| format_available_updates(available, "=", ","));
    let warnings = [ConditionType::Warning, ConditionType::Unapplied].map(|kind| status.find_true_condition(kind));
    let warnings = join_items(warnings.into_iter().filter_map(|condition| condition?.reason.as_ref()), ",");
    [
        format_optional(region),
        format_optional(release),
        format_optional(available),
        format_optional(status.size_control),
        format_optional(Some(warnings).filter(|warnings| !warnings.is_empty())),
    ]
}
