//! Tells from a pod's spec that it probably calls models. Only names are looked at, never values.

use serde_json::Value;

use crate::{INJECT_LABEL, Labels};

/// A variable or a Secret that has one of these words in its name is there to reach a model.
const VENDORS: &str = "openai anthropic claude genai vertexai mistral cohere groq xai deepseek openrouter \
    togetherai fireworks perplexity cerebras sambanova dashscope moonshot zhipuai zhipu minimax qianfan \
    voyage ollama litellm portkey langchain langsmith langfuse llm";
/// These say as much, although some of their words have other uses.
const VARIABLES: [&str; 8] = [
    "GEMINI_API_KEY",
    "TOGETHER_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "BEDROCK_MODEL_ID",
    "CO_API_KEY",
    "ARK_API_KEY",
    "AZURE_AI_API_KEY",
    "AI_GATEWAY_API_KEY",
];

/// Returns what makes a pod look like an agent, such as "the variable `OPENAI_API_KEY`". A pod whose
/// label says that it is to have no sidecar has no sign.
pub fn agent_sign(labels: &Labels, spec: &Value) -> Option<String> {
    if labels
        .get(INJECT_LABEL)
        .is_some_and(|value| value == "disabled")
    {
        return None;
    }
    let containers = items(spec, "containers").chain(items(spec, "initContainers"));
    let variables = containers
        .clone()
        .flat_map(|container| items(container, "env"));
    let sources = containers.flat_map(|container| items(container, "envFrom"));
    let references = variables
        .clone()
        .map(|variable| &variable["valueFrom"]["secretKeyRef"]);
    let secrets = references
        .flat_map(|reference| [&reference["name"], &reference["key"]])
        .chain(sources.map(|source| &source["secretRef"]["name"]))
        .chain(items(spec, "volumes").map(|volume| &volume["secret"]["secretName"]));

    let variables = variables.map(|variable| ("variable", &variable["name"]));
    let mut named = variables.chain(secrets.map(|name| ("Secret", name)));
    named.find_map(|(kind, name)| {
        let name = name.as_str().filter(|name| is_for_models(name))?;
        Some(format!("the {kind} {name}"))
    })
}

fn items<'a>(object: &'a Value, key: &str) -> std::slice::Iter<'a, Value> {
    object[key]
        .as_array()
        .map(|list| list.iter())
        .unwrap_or_default()
}

fn is_for_models(name: &str) -> bool {
    let is_vendor = |word: &str| {
        VENDORS
            .split(' ')
            .any(|vendor| vendor.eq_ignore_ascii_case(word))
    };
    VARIABLES.contains(&name) || name.split(['_', '-', '.']).any(is_vendor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_names_of_variables_and_secrets_count() {
        let sign =
            |container: Value| agent_sign(&Labels::new(), &json!({"containers": [{}, container]}));
        let variable = json!({"env": [{"name": "AZURE_OPENAI_ENDPOINT", "value": "x"}]});
        assert_eq!(
            sign(variable.clone()).unwrap(),
            "the variable AZURE_OPENAI_ENDPOINT"
        );
        let secret = json!({"envFrom": [{"secretRef": {"name": "team-anthropic-key"}}]});
        assert_eq!(sign(secret).unwrap(), "the Secret team-anthropic-key");
        assert_eq!(
            sign(json!({"env": [{"name": "FULFILLMENT_API_KEY", "value": "openai"}]})),
            None
        );

        let opted_out = Labels::from([(INJECT_LABEL.into(), "disabled".into())]);
        assert_eq!(
            agent_sign(&opted_out, &json!({"containers": [variable]})),
            None
        );
    }
}
