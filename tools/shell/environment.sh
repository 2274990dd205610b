# shellcheck shell=bash
# Creates and enters conda environments. Source it after `set -euo pipefail`.

ROOT=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." >/dev/null && pwd -P)
CACHE_DIR=$(realpath -m -- "${HALAY_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/halay}")

MICROMAMBA_VERSION=2.9.0-0
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { printf 'halay: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Answers -h and --help with the comment at the top of the running script.
answer_help() {
  [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
  sed -n '1d; /^#/!q; s/^# //p' "$0"
  exit 0
}

# with_lock FILE COMMAND...: runs COMMAND in a subshell that holds FILE's lock.
# The kernel releases it when the subshell and all its children have ended.
with_lock() (
  mkdir -p -- "${1%/*}"
  exec 9>>"$1"
  if ! flock -w 1 9; then
    say "waiting for another process, which holds $1"
    flock 9
  fi
  "${@:2}"
)

# download URL FILE
download() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --connect-timeout 30 \
      --speed-limit 1 --speed-time 60 --output "$2" --url "$1"
  elif command -v wget >/dev/null; then
    wget --no-verbose --tries=2 --timeout=60 --output-document="$2" -- "$1"
  else
    die "need micromamba, mamba or conda on PATH, or curl or wget to fetch micromamba"
  fi
}

# fetch_micromamba FILE: FILE appears only once it is whole and verified.
fetch_micromamba() {
  [[ ! -x $1 ]] || return 0
  local releases=https://github.com/mamba-org/micromamba-releases/releases/download
  local url=${HALAY_MICROMAMBA_URL:-$releases/$MICROMAMBA_VERSION/micromamba-linux-64}
  local checksum
  say "found no micromamba, mamba or conda on PATH; fetching $url"
  if ! download "$url" "$1.part"; then
    rm -f -- "$1.part"
    die "cannot download $url; put micromamba, mamba or conda on PATH," \
      "or set HALAY_MICROMAMBA_URL to a mirror"
  fi
  read -r checksum _ < <(sha256sum <"$1.part")
  if [[ $checksum != "$MICROMAMBA_SHA256" ]]; then
    rm -f -- "$1.part"
    die "$url has the wrong checksum: SHA-256 $checksum, expected $MICROMAMBA_SHA256"
  fi
  chmod +x -- "$1.part"
  mv -- "$1.part" "$1"
}

# run_package_manager FILE PREFIX
run_package_manager() {
  local manager
  if ! manager=$(type -P micromamba || type -P mamba || type -P conda); then
    manager=$CACHE_DIR/bin/micromamba-$MICROMAMBA_VERSION
    with_lock "$manager.lock" fetch_micromamba "$manager"
    export MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$CACHE_DIR/mamba}
  fi
  say "creating the environment of ${1#"$ROOT/"} in $2"
  # Not every `env create` knows --yes. Not --quiet, which hides a failed solve.
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$manager" env create --prefix "$2" --file "$1" </dev/null >&2 ||
    die "${manager##*/} could not create the environment of $1; its reason is above"
}

# An environment holds its own path, so it cannot be made elsewhere and renamed.
# It is whole only once its stamp, written last, exists.
is_whole() { [[ -e $1.ready && -d $1/conda-meta ]]; }

# create_environment FILE PREFIX
create_environment() {
  ! is_whole "$2" || return 0
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Halay needs Linux on x86-64, not $(uname -sm)"
  # The environment's compiler and scripts hold this path unquoted.
  [[ $2 != *[[:space:]]* ]] ||
    die "conda environments break under a path with spaces, as $CACHE_DIR is;" \
      "set HALAY_CACHE_DIR to another folder"
  rm -rf -- "$2.ready" "$2"
  run_package_manager "$1" "$2"
  touch -- "$2.ready"
}

# ensure_environment FILE VARIABLE: creates FILE's environment unless it exists,
# and stores its path in VARIABLE. Comments do not count towards its identity.
ensure_environment() {
  local hash prefix
  hash=$(sed -E 's/[[:space:]]*(#.*)?$//; /^$/d' "$1" | sha256sum)
  prefix=$CACHE_DIR/envs/${hash:0:16}
  is_whole "$prefix" || with_lock "$prefix.lock" create_environment "$1" "$prefix"
  printf -v "$2" %s "$(realpath -- "$prefix")"
}

# find_environment SETTING FILE VARIABLE: stores in VARIABLE the path of the
# user's own environment if the variable SETTING names one, or else of FILE's.
find_environment() {
  if [[ -n ${!1:-} ]]; then
    [[ -d ${!1}/conda-meta ]] || die "$1 is ${!1}, which is not a conda environment"
    printf -v "$3" %s "$(realpath -- "${!1}")"
  else
    ensure_environment "$ROOT/$2" "$3"
  fi
}

# Puts Halay's environment in front of whatever the caller has set up.
enter_environment() {
  find_environment HALAY_ENV_DIR environment.yml CONDA_PREFIX
  unset PYTHONHOME
  export CONDA_PREFIX PATH=$CONDA_PREFIX/bin:$PATH CMAKE_PREFIX_PATH=$CONDA_PREFIX
  export CCACHE_DIR=$CACHE_DIR/ccache PYTHONNOUSERSITE=1
}

# install_packages REQUIREMENTS FOLDER: FOLDER appears only once it is whole.
install_packages() {
  [[ ! -d $2 ]] || return 0
  say "installing ${1#"$ROOT/"} in $2"
  rm -rf -- "$2.part"
  python -m pip install --quiet --no-deps --no-build-isolation \
    --disable-pip-version-check --root-user-action ignore \
    --target "$2.part" --requirement "$1" </dev/null >&2 ||
    die "pip could not install $1; its reason is above"
  mv -- "$2.part" "$2"
}

# ensure_packages NAME REQUIREMENTS: prints a folder for PYTHONPATH that adds
# those packages to the environment, which must have been entered.
ensure_packages() {
  local hash folder
  hash=$({ python --version && grep -v '^#' "$2"; } | sha256sum)
  folder=$CACHE_DIR/$1/${hash:0:16}
  [[ -d $folder ]] || with_lock "$folder.lock" install_packages "$2" "$folder"
  printf '%s\n' "$folder"
}
