# shellcheck shell=bash
# What ./dev and the scripts behind it share. They run from the root of the checkout.

# CMake puts every compilation through the cache, which may serve several checkouts.
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD
# Otherwise it refuses whatever uses a precompiled header, as every test does.
export CCACHE_SLOPPINESS=pch_defines,time_macros

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

# apt_get ARGUMENT...: runs it as root, and waits up to 30 minutes while another program holds one of
# its locks. apt's own time-out covers only dpkg's lock, and not that of the lists or the archives.
apt_get() {
  local as_root=() errors holder waiting='' deadline=$((SECONDS + 1800))
  ((EUID == 0)) || as_root=(sudo)
  until errors=$("${as_root[@]}" env LC_ALL=C DEBIAN_FRONTEND=noninteractive \
    apt-get -qq "$@" 2>&1 >/dev/null); do
    if ! holder=$(grep -m 1 'Could not get lock' <<<"$errors") || ((SECONDS > deadline)); then
      printf '%s\n' "$errors" >&2
      return 1
    fi
    [[ $holder == "$waiting" ]] || say "waiting for apt: ${holder#E: }"
    waiting=$holder
    sleep 1
  done
  [[ -z $errors ]] || printf '%s\n' "$errors" >&2
}

# need PACKAGE...: installs the Debian packages that are missing. Elsewhere it only names them.
need() {
  if ! command -v apt-get >/dev/null; then
    say "this step needs the equivalents of these Debian packages: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null || die "run as root: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  apt_get update || say "could not refresh the package lists"
  apt_get install -y --no-install-recommends "${missing[@]}" ||
    die "could not install ${missing[*]}"
}

# The manual's plain cmake commands use make.
need_toolchain() {
  need g++ cmake ninja-build make pkg-config libgtest-dev libhwloc-dev libnuma-dev liburing-dev \
    libcli11-dev ccache
}

# What a build of the whole tree needs: the model checker and the benchmarks' libraries too, but no
# database server.
need_everything() {
  need_toolchain
  # shellcheck disable=SC2046 # One package a word.
  need relacy-dev python3-pytest libbenchmark-dev nlohmann-json3-dev libarchive-dev libicu-dev \
    zlib1g-dev python3-matplotlib valgrind \
    $(find bench -name packages -exec sed 's/#.*//; /postgresql/d' {} +)
}

# Clang with its sanitizers' runtime, whose package is named after the compiler's version.
need_clang() {
  need clang
  need "libclang-rt-$(clang -dumpversion | cut -d. -f1)-dev"
}

# build PRESET [TARGET...]: configures and builds in build/PRESET. CI makes warnings errors.
build() {
  local preset=$1
  shift
  cmake --preset "$preset" --log-level=WARNING ${CI:+-DBUFMAP_WERROR=ON} >/dev/null
  cmake --build "build/$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    ${1:+--target "$@"}
}

# run_tests PRESET [CTEST OPTION...]
run_tests() {
  local preset=$1
  shift
  ctest --test-dir "build/$preset" --output-on-failure --no-tests=error --parallel "$(nproc)" "$@"
}

# without_aslr COMMAND...: older sanitizers abort at start-up under a kernel's full address entropy.
# Where a container forbids turning it off, such an abort fails the test.
without_aslr() {
  if setarch --addr-no-randomize true 2>/dev/null; then
    setarch --addr-no-randomize "$@"
  else
    "$@"
  fi
}

# sanitized_test PRESET [CTEST OPTION...]
sanitized_test() {
  need_toolchain
  need_clang
  build "$1"
  export -f run_tests
  without_aslr bash -c 'run_tests "$@"' - "$@"
}
