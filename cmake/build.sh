# shellcheck shell=bash
# What ./dev and the scripts behind it share. They run from the root of the checkout.

# CMake puts every compilation through the cache, which may serve several checkouts.
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

# need PACKAGE...: installs the Debian packages that are missing. Elsewhere it only names them.
need() {
  if ! command -v apt-get >/dev/null; then
    say "this step needs the equivalents of these Debian packages: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "run as root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # Two runs side by side take turns, since apt refuses to.
  flock cmake/build.sh "${as_root[@]}" apt-get update -qq ||
    say "could not refresh the package lists"
  flock cmake/build.sh "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null ||
    die "could not install ${missing[*]}"
}

need_toolchain() {
  need g++ cmake ninja-build pkg-config libgtest-dev libhwloc-dev libnuma-dev liburing-dev \
    libcli11-dev ccache
}

# What a build of the whole tree needs: the model checker and the benchmarks' libraries too, but no
# database server.
need_everything() {
  need_toolchain
  # shellcheck disable=SC2046 # One package a word.
  need relacy-dev python3-pytest libbenchmark-dev nlohmann-json3-dev liblzma-dev python3-matplotlib \
    valgrind $(find bench -name packages -exec sed 's/#.*//; /postgresql/d' {} +)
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
