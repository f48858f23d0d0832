#!/bin/bash
# Runs workloads on paddock and on the JS Agents SDK in turn, and prints the medians as Markdown rows.
# Usage: benchmarks/compare.sh PEER_KIT [WORKLOAD...]
# PEER_KIT is a folder with bench.mjs and model-server.mjs, after `npm install`. ROUNDS sets the rounds (3).

set -euo pipefail
kit=$(realpath "${1:?usage: benchmarks/compare.sh PEER_KIT [WORKLOAD...]}")
shift
bench=${PADDOCK_BENCH:-$(dirname "$0")/../build/bin/paddock_bench}
(($#)) || set -- cold dispatch turns-20 turns-20-stream turns-200 turns-1000 concurrent-100 concurrent-1000 \
  hello sandbox exec read-file materialise snapshot snapshot-again restore

coproc server { exec node "$kit/model-server.mjs"; }
trap 'kill $server_PID' EXIT
read -r port <&"${server[0]}"

echo "| Workload | Figure | paddock | JS SDK | Ratio |"
echo "|---|---|---|---|---|"
for workload; do
  lines=()
  for ((round = 0; round < ${ROUNDS:-3}; round++)); do
    lines+=("$(OPENAI_BASE_URL=http://127.0.0.1:$port/v1 OPENAI_API_KEY=unused "$bench" "$workload")")
    lines+=("$(node "$kit/bench.mjs" "$workload")")
  done
  node - "${lines[@]}" <<'JS'
const lines = process.argv.slice(2).map((line) => JSON.parse(line));
const { workload } = lines[0];
const median = (side, key) => {
  const values = lines.filter((_, i) => i % 2 === side).map((line) => line[key]).sort((a, b) => a - b);
  return values[values.length >> 1];
};
const keys = [['cpu_us_per_call', 'cpu_ms_per_turn', 'wall_ms_each', 'wall_ms'].find((key) => key in lines[0])];
if (workload.startsWith('concurrent')) keys.push('peak_rss_mib');
if (workload === 'snapshot-again') keys.push('new_bytes');
const show = (value) => Number(value.toPrecision(3)).toLocaleString('en', { maximumFractionDigits: 4 });
for (const key of keys) {
  const [ours, theirs] = [median(0, key), median(1, key)];
  console.log(`| \`${workload}\` | \`${key}\` | ${show(ours)} | ${show(theirs)} | ${show(theirs / ours)} |`);
}
JS
done
