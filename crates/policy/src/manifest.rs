//! From manifests to checked policies. Files and the admission webhook both come through here, so
//! they accept the same things and word their errors alike.

use std::collections::HashSet;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::{Policy, Problem, Problems, TracePolicySpec, shape};

pub const GROUP: &str = "tracekeep.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "tracekeep.dev/v1alpha1";
pub const KIND: &str = "TracePolicy";
/// Several times what the API server accepts for one object.
pub const MAX_FILE_BYTES: usize = 8 << 20;

/// The schema of `T` in the structural form that a CRD needs.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let structural = RecursiveTransform(|schema: &mut Schema| {
        for keyword in ["title", "nullable", "default"] {
            schema.remove(keyword);
        }
        if let Some(Value::Array(choices)) = schema.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    });
    settings.with_transform(structural).into_generator().into_root_schema_for::<T>().to_value()
}

static MANIFEST_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "properties": {
            "apiVersion": {"type": "string", "enum": [API_VERSION]},
            "kind": {"type": "string", "enum": [KIND]},
            "metadata": {"type": "object", "required": ["name"]},
            "spec": schema_of::<TracePolicySpec>(),
            "status": {},
        },
    })
});

/// The policies in a YAML or JSON file. Other kinds of manifest are passed over.
pub fn read_policies(text: &str) -> Result<Vec<Policy>, Problems> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Problem::at("", format!("larger than {} MiB; split it", MAX_FILE_BYTES >> 20)).into());
    }
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| not_yaml(&error))?;
    let (mut policies, mut problems) = (Vec::<Policy>::new(), Vec::new());
    for (index, mut manifest) in documents.into_iter().flat_map(unlist).enumerate().filter(|(_, it)| !is_foreign(it)) {
        let unnamed = format!("document {}", index + 1);
        match check(&mut manifest, &unnamed) {
            Ok(policy)
                if policies.iter().any(|seen| (&seen.namespace, &seen.name) == (&policy.namespace, &policy.name)) =>
            {
                let repeated = Problem::at("metadata.name", "an earlier policy has this name; rename one");
                problems.push(Problem { manifest: title(&policy.name), ..repeated });
            }
            Ok(policy) => policies.push(policy),
            Err(found) => problems.extend(found.0),
        }
    }
    if policies.is_empty() && problems.is_empty() {
        problems.push(Problem::at(
            "",
            format!("holds no policy; start one with `apiVersion: {API_VERSION}` and `kind: {KIND}`"),
        ));
    }
    if problems.is_empty() { Ok(policies) } else { Err(Problems(problems)) }
}

/// Checks one manifest, and leaves it in the standard form that the CRD's schema expects.
pub fn check_manifest(manifest: &mut Value) -> Result<Policy, Problems> {
    check(manifest, KIND)
}

fn check(manifest: &mut Value, unnamed: &str) -> Result<Policy, Problems> {
    let mut problems = Vec::new();
    shape::tidy(manifest, &MANIFEST_SCHEMA, "", &mut problems);
    let metadata = &manifest["metadata"];
    let text = |key: &str| metadata[key].as_str().unwrap_or_default().to_owned();
    let name = text("name");
    if problems.is_empty() {
        if !is_object_name(&name) {
            problems.push(Problem::at("metadata.name", "use up to 253 lower-case letters, digits, dashes and dots"));
        }
        match read_spec(manifest.get("spec")) {
            Ok(spec) => {
                problems.extend(contradictions(&spec));
                if problems.is_empty() {
                    let generation = metadata["generation"].as_i64().unwrap_or(1);
                    return Ok(Policy { name, namespace: text("namespace"), uid: text("uid"), generation, spec });
                }
            }
            Err(problem) => problems.push(problem),
        }
    }
    let manifest = if name.is_empty() { unnamed.to_owned() } else { title(&name) };
    Err(Problems(problems.into_iter().map(|problem| Problem { manifest: manifest.clone(), ..problem }).collect()))
}

fn title(name: &str) -> String {
    format!("{KIND} {name:?}")
}

fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain) && label.ends_with(is_plain) && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn read_spec(spec: Option<&Value>) -> Result<TracePolicySpec, Problem> {
    let Some(spec) = spec else { return Ok(TracePolicySpec::default()) };
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let message = error.inner().to_string();
        let fix = if message.ends_with("expected a string") { "; put it in quotes" } else { "" };
        Problem::at(format!("spec.{}", error.path()), message + fix)
    })
}

/// Faults that no single field shows.
fn contradictions(spec: &TracePolicySpec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut names = HashSet::new();
    for (index, route) in spec.routes.iter().enumerate() {
        if !names.insert(&route.name) {
            problems
                .push(Problem::at(format!("spec.routes[{index}].name"), "an earlier route has this name; rename one"));
        }
        if route.matcher == Default::default() {
            let fix =
                "matches nothing in particular; give hosts, methods, paths, models or tools (`hosts: [\"*\"]` for all)";
            problems.push(Problem::at(format!("spec.routes[{index}].match"), fix));
        }
    }
    for (index, requirement) in spec.selector.iter().flat_map(|selector| &selector.match_expressions).enumerate() {
        let field = format!("spec.selector.matchExpressions[{index}].values");
        problems.extend(requirement.fault().map(|fault| Problem::at(field, fault)));
    }
    problems
}

fn not_yaml(error: &serde_saphyr::Error) -> Problem {
    let cause = error.without_snippet().to_string();
    let fix = if cause.contains("alias") || cause.contains("anchor") {
        "; put a pattern that starts with * in quotes"
    } else {
        ""
    };
    Problem::at("", format!("not valid YAML: {cause}{fix}"))
}

fn unlist(document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document {
        Value::Array(items) => items.into_iter().flat_map(unlist).collect(),
        Value::Object(mut list) if is_list && list.contains_key("items") => unlist(list["items"].take()),
        Value::Null => Vec::new(),
        single => vec![single],
    }
}

/// Whether a manifest plainly belongs to something else. One that might be a mistyped policy does not.
fn is_foreign(manifest: &Value) -> bool {
    let (Some(version), Some(kind)) = (manifest["apiVersion"].as_str(), manifest["kind"].as_str()) else {
        return false;
    };
    !version.to_lowercase().contains("tracekeep") && !kind.to_lowercase().contains("tracepolicy")
}
