//! SSM's public AMI parameters.

use serde_json::{Value, json};

use super::{
    error::{Result, SimError, require},
    fields::Fields,
    region::Region,
    state::Context,
};

pub fn handle_action(cx: &mut Context, action: &str, request: &Value) -> Result {
    match action {
        "GetParameter" => {
            let found = describe_parameter(cx.region, request.require_str("Name")?);
            Ok(json!({"Parameter": found.ok_or_else(|| SimError::new(400, "ParameterNotFound", ""))?}))
        }
        "GetParameters" => {
            let names = request.get_strings("Names");
            require!((1..=10).contains(&names.len()), "Names must have between 1 and 10 members.");
            let found: Vec<_> = names.iter().filter_map(|name| describe_parameter(cx.region, name)).collect();
            let unknown: Vec<_> = names.iter().filter(|name| cx.region.images.get_parameter(name).is_none()).collect();
            Ok(json!({"Parameters": found, "InvalidParameters": unknown}))
        }
        other => Err(SimError::unknown_action(other)),
    }
}

fn describe_parameter(region: &Region, name: &str) -> Option<Value> {
    Some(json!({
        "Name": name,
        "Type": "String",
        "DataType": "text",
        "Value": region.images.get_parameter(name)?,
        "Version": region.images.release_count(),
        "ARN": format!("arn:{}:ssm:{}::parameter{name}", region.location.partition(), region.location.region),
    }))
}
