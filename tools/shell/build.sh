# shellcheck shell=bash
# Configures and builds Halay. Source it after `set -euo pipefail`.

# shellcheck source=tools/shell/environment.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/environment.sh"

# cpu, cuda, fuzz, or the name of a sanitizer. Empty leaves it to enter_flavour.
FLAVOUR=
CUDA_ENV_DIR=
FUZZ_ENV_DIR=

# Takes --cpu and --cuda, and fails on any other word.
take_flavour() {
  [[ ${1:-} == --cpu || ${1:-} == --cuda ]] || return 1
  choose_flavour "${1#--}"
}

choose_flavour() {
  [[ ${FLAVOUR:-$1} == "$1" ]] || die "choose one flavour, not both $FLAVOUR and $1"
  FLAVOUR=$1
}

# Prints how many NVIDIA GPUs a program started from here can use.
count_gpus() {
  local found shown
  mapfile -t found < <(nvidia-smi -L 2>/dev/null | sed -n '/^GPU [0-9]*:/p')
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    # The list ends at its first negative entry.
    IFS=, read -ra shown <<<",$CUDA_VISIBLE_DEVICES"
    local count=0
    while [[ ${shown[count + 1]:--} != -* ]]; do ((++count)); done
    found=("${found[@]:0:count}")
  fi
  echo "${#found[@]}"
}

# Prints the flavour that the build folder was configured for, if any.
folder_flavour() {
  if [[ $(cached HALAY_CUDA) == ON ]]; then
    echo cuda
  elif [[ -f $HALAY_BUILD_DIR/CMakeCache.txt ]]; then
    local sanitizer
    sanitizer=$(cached HALAY_SANITIZE)
    echo "${sanitizer:-cpu}"
  fi
}

# Settles the flavour and its build folder, and enters its environments.
enter_flavour() {
  local held='' suffix
  if [[ -n ${HALAY_BUILD_DIR:-} ]]; then
    held=$(folder_flavour)
    [[ -z $held || ${FLAVOUR:-$held} == "$held" ]] ||
      die "HALAY_BUILD_DIR is $HALAY_BUILD_DIR, which holds the $held flavour, not $FLAVOUR"
  fi
  FLAVOUR=${FLAVOUR:-$held}
  if [[ -z $FLAVOUR ]]; then
    if (($(count_gpus) > 0)); then FLAVOUR=cuda; else FLAVOUR=cpu; fi
  fi
  suffix=-$FLAVOUR
  HALAY_BUILD_DIR=$(realpath -m -- "${HALAY_BUILD_DIR:-$ROOT/build${suffix%-cpu}}")
  export HALAY_BUILD_DIR
  enter_environment
  # The override lets it install where no driver is, or an older 12.x one.
  [[ $FLAVOUR != cuda ]] || CONDA_OVERRIDE_CUDA=12.9 \
    find_environment HALAY_CUDA_ENV_DIR environment-cuda.yml CUDA_ENV_DIR
  [[ $FLAVOUR != fuzz ]] || ensure_environment "$ROOT/tools/fuzz-environment.yml" FUZZ_ENV_DIR
}

# Prints how many compilers to run at once: one a core, with 2 GiB for each.
count_jobs() {
  if [[ -n ${HALAY_BUILD_JOBS:-} ]]; then
    [[ $HALAY_BUILD_JOBS =~ ^[1-9][0-9]*$ ]] ||
      die "HALAY_BUILD_JOBS must be a positive number, not '$HALAY_BUILD_JOBS'"
    echo "$HALAY_BUILD_JOBS"
    return
  fi
  local bytes file limit jobs cores
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes \
    "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/memory.max"; do
    [[ -r $file ]] || continue
    limit=$(<"$file")
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes >> 31))
  # nproc obeys these, which are meant for training.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}

# Runs a build tool with none of the caller's compilers, flags or search paths,
# so that everyone compiles the same commands and shares one compiler cache.
hermetic() {
  env -i HOME="${HOME:-/}" TERM="${TERM:-dumb}" TMPDIR="${TMPDIR:-/tmp}" LANG=C.UTF-8 \
    PATH="$CONDA_PREFIX/bin:/usr/bin:/bin" CONDA_PREFIX="$CONDA_PREFIX" \
    CMAKE_PREFIX_PATH="$CONDA_PREFIX" CCACHE_DIR="$CCACHE_DIR" CC=gcc CXX=g++ "$@"
}

# Prints a variable of the build folder's CMake cache.
cached() { sed -n "s/^$1:[A-Z]*=//p" "$HALAY_BUILD_DIR/CMakeCache.txt" 2>/dev/null || true; }

# is_cached NAME=VALUE...
is_cached() {
  local setting
  for setting; do
    [[ $(cached "${setting%%=*}") == "${setting#*=}" ]] || return 1
  done
}

# Ninja follows changes to the CMake files itself. This handles a new build
# folder, one made for another environment or checkout, and the caller's
# settings, which the folder remembers.
configure() {
  local fixed=() settings=() options=() log
  case $FLAVOUR in
    cpu) ;;
    cuda) fixed=(HALAY_CUDA=ON "HALAY_CUDA_ROOT=$CUDA_ENV_DIR") ;;
    fuzz)
      fixed=(HALAY_SANITIZE=fuzz "HALAY_CLANG_ROOT=$FUZZ_ENV_DIR"
        "CMAKE_TOOLCHAIN_FILE=$ROOT/cmake/clang.cmake")
      ;;
    *) fixed=("HALAY_SANITIZE=$FLAVOUR") ;;
  esac
  [[ -z ${HALAY_WERROR:-} ]] || settings+=("HALAY_WERROR=$HALAY_WERROR")
  [[ $FLAVOUR != cuda || -z ${HALAY_CUDA_ARCHITECTURES:-} ]] ||
    settings+=("CMAKE_CUDA_ARCHITECTURES=$HALAY_CUDA_ARCHITECTURES")
  if [[ ! -f $HALAY_BUILD_DIR/build.ninja ]] || ! is_cached "CMAKE_HOME_DIRECTORY=$ROOT" \
    "CMAKE_MAKE_PROGRAM=$CONDA_PREFIX/bin/ninja" "${fixed[@]}"; then
    rm -f -- "$HALAY_BUILD_DIR/build.ninja"
    # Without the last, generating a header would first compile the libraries
    # that its target links.
    options=(--fresh "${fixed[@]/#/-D}" -DCMAKE_MESSAGE_LOG_LEVEL=WARNING
      -DCMAKE_ADD_CUSTOM_COMMAND_DEPENDS_EXPLICIT_ONLY=ON)
  elif is_cached "${settings[@]}"; then
    return 0
  fi
  say "configuring $HALAY_BUILD_DIR"
  if ! log=$(hermetic cmake -S "$ROOT" -B "$HALAY_BUILD_DIR" -G Ninja "${options[@]}" \
    "${settings[@]/#/-D}" 2>&1); then
    printf '%s\n' "$log" >&2
    die "CMake failed; its reason is above"
  fi
}

run_ninja() { (cd -- "$HALAY_BUILD_DIR" && hermetic ninja "$@" </dev/null); }

build_if_stale() {
  local jobs
  configure
  [[ $(run_ninja -n "$@" 2>&1) != "ninja: no work to do." ]] || return 0
  jobs=$(count_jobs)
  run_ninja -j "$jobs" "$@" >&2 || die "the build failed; its reason is above"
}

# build TARGET...: silent when nothing is stale, and never writes to stdout.
build() { with_lock "$HALAY_BUILD_DIR/.lock" build_if_stale "$@"; }

build_headers() {
  local headers
  configure
  run_ninja --quiet build.ninja >&2
  mapfile -t headers < <(run_ninja -t targets all | sed -n 's/^\([^/].*\.pb\.h\): .*/\1/p')
  ((${#headers[@]} == 0)) || build_if_stale "${headers[@]}"
}

# clang-tidy needs the compile commands and the generated headers, no objects.
generate_headers() { with_lock "$HALAY_BUILD_DIR/.lock" build_headers; }

# Makes what was just built the programs that PATH finds, and the package that
# Python imports.
enter_build() {
  export PATH=$HALAY_BUILD_DIR/bin:$PATH
  export PYTHONPATH=$HALAY_BUILD_DIR/python${PYTHONPATH:+:$PYTHONPATH}
}
