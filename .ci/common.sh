# What .ci/run and .ci/full share. Both are written for root on Debian 12, with micromamba on the PATH.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# What the `install` stage gets. The libraries, but for the optional gRPC, are left to the build, as they are for a user.
apt_packages=(
  g++-12 clang-19 clang-format-19 clang-tidy-19 libclang-rt-19-dev llvm-19 cmake make git libssl-dev
  libclang-19-dev llvm-19-dev libgrpc-dev
  bubblewrap chromium redis-server tinyproxy-bin openssl sox
  docker.io busybox-static iproute2 fuse3
  curl python3-pip python3-venv
)
# Each is `PROGRAM PACKAGE...`, and gets a conda-forge environment of its own.
conda_services=(
  "llama-server llama.cpp=*=cpu*"
  "node nodejs=26"
  "rclone rclone"
  "temporal temporalio-cli"
  "grpcurl grpcurl"
)
npm_packages=(
  azurite@3.37.0
  @restatedev/restate-server-linux-x64@1.8.1
  @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/conformance@0.1.16
  @modelcontextprotocol/server@2.6.0
  ws@8.23.4 @openai/agents-realtime@0.20.0 zod@4.6.7
  @grpc/grpc-js@1.14.7 @grpc/proto-loader@0.8.1 modal@0.11.2
  e2b@2.62.1 @daytona/sdk@0.227.3 @runloop/api-client@1.32.0 @vercel/sandbox@5.0.0 @cloudflare/sandbox@0.12.10
  @anthropic-ai/sdk@1.25.0 @google/genai@3.12.0 typescript@7.1.2
  ajv@8.20.0 yaml@2.9.1 protobufjs@7.6.6
)
conda_services_of_long_tests=(
  "mlflow mlflow>=3.6"
)

services=$PWD/build-services
export PADDOCK_NODE_MODULES=$services/npm/node_modules
export PATH=$services/bin:$PADDOCK_NODE_MODULES/.bin:$PATH
export PADDOCK_REQUIRE_SERVICES=1
jobs=$(nproc)
background_stages=()

# in_background COMMAND...: as `&`, which by itself would make the command ignore Ctrl-C.
in_background() { (trap - INT; "$@") & }

# in_parallel FUNCTION...: runs them side by side, and fails if any of them does.
in_parallel() {
  local job pids=() status=0
  for job; do
    in_background "$job"
    pids+=($!)
  done
  for job in "${pids[@]}"; do wait "$job" || status=1; done
  return $status
}

# Only the named program goes on the PATH, so that an environment's libraries stay out of the build.
install_conda_services() {
  local service program packages
  mkdir -p "$services/bin"
  for service; do
    read -r program packages <<<"$service"
    read -ra packages <<<"$packages"
    [[ -e $services/bin/$program ]] && continue
    micromamba create --yes --quiet --prefix "$services/$program" --override-channels -c conda-forge "${packages[@]}"
    ln -s "$services/$program/bin/$program" "$services/bin/"
  done
}

# apt_install PACKAGE...
apt_install() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade "$@" >/dev/null
}

install_apt_packages() {
  # A test runs the system's npm in a sandbox. Debian's package conflicts with other builds of Node.
  [[ -x /usr/bin/npm ]] || apt_packages+=(npm)
  command -v cargo >/dev/null || apt_packages+=(cargo)
  apt_install "${apt_packages[@]}"
}

install_services() {
  install_conda_services "${conda_services[@]}"
  "$services/node/bin/npm" install --prefix "$services/npm" --ignore-scripts --no-audit --no-fund --no-package-lock \
    --loglevel=error "${npm_packages[@]}"
}

stage_install() { in_parallel install_apt_packages install_services; }

configure_release() { [[ -f build/flags.rsp ]] || cmake --preset release; }

warnings=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

# All headers but src.hpp and its like, which are for one file of a program in the compiled mode.
headers() { find include -name '*.hpp' -not -path 'include/paddock/src*' -printf '%P\n' | sort; }

# run_stage STAGE: runs it, and writes its line of the summary to a file in $reports.
run_stage() (
  local start=$SECONDS verdict=passed stat
  echo "== $1"
  # Not in a condition, where bash would ignore `set -e` throughout the stage.
  set +e
  (set -e; "stage_$1")
  (($? == 0)) || verdict=FAILED
  read -ra stat </proc/$BASHPID/stat  # fields 16 and 17 are the user and system time of this subshell's children
  printf '%-8s %s in %4d s, with %4d s of CPU\n' "$1" $verdict $((SECONDS - start)) \
    $(((stat[15] + stat[16]) / $(getconf CLK_TCK))) >"$reports/$1"
)

run_stage_when_idle() {
  renice -n 19 -p $BASHPID >/dev/null
  run_stage "$1"
}

# run_stages [STAGE...]: runs the named stages, or else all of `stages`. One that fails does not stop the others.
#
# Those in `background_stages` run beside the stages after them, at the lowest priority. So they use the time in which
# the tests wait, and do not slow the tests.
run_stages() {
  local stage failed=0
  (($#)) || set -- "${stages[@]}"
  for stage; do
    [[ " ${stages[*]} " == *" $stage "* ]] || { echo "No stage is called '$stage'. Stages: ${stages[*]}" >&2; exit 2; }
  done
  reports=$(mktemp -d)
  trap 'rm -rf "$reports"' EXIT
  for stage; do
    if [[ " ${background_stages[*]} " == *" $stage "* ]]; then
      configure_release
      in_background run_stage_when_idle "$stage" &>"$reports/$stage.log"
    else
      run_stage "$stage"
    fi
  done
  wait
  for stage; do [[ ! -e $reports/$stage.log ]] || cat "$reports/$stage.log"; done
  echo
  for stage; do
    cat "$reports/$stage"
    grep -q ' passed ' "$reports/$stage" || failed=1
  done
  echo "$SECONDS s in all"
  exit $failed
}
