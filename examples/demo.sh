#!/usr/bin/env bash
# Runs the checkout agent under its policy, against the stand-in model, and shows what was kept.
# `make demo` calls this with Tracekeep and a Python that has the OpenAI SDK on the PATH.
set -euo pipefail

example=$(dirname "$0")/checkout
export TRACEKEEP_DATA_DIR=${1:?usage: demo.sh DATA_DIR}

address_file=$(mktemp)
tracekeep-standin >"$address_file" &
standin=$!
trap 'kill $standin; rm "$address_file"' EXIT
until [[ -s $address_file ]]; do kill -0 $standin && sleep 0.05; done
url=http://$(<"$address_file")

OPENAI_BASE_URL=$url/v1 OPENAI_API_KEY=none PAYMENTS_URL=$url \
  tracekeep run --policy "$example/policy.yaml" --agent checkout --no-proxy 127.0.0.1 -- python "$example/agent.py" >/dev/null

echo "An unmodified agent has answered three questions under $example/policy.yaml."
printf '\n$ tracekeep traces --data-dir %s\n' "$TRACEKEEP_DATA_DIR"
traces=$(tracekeep traces)
echo "$traces"
awk '/kept: /{print $1}' <<<"$traces" | while read -r id; do
  printf '\n$ tracekeep trace %s\n' "$id"
  tracekeep trace "$id"
done
