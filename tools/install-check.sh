# `./dev install-check`: builds decocast in each way that a user can, and delivers a publish with each result.
# It is sourced by ./dev, after `prepare`.

# All three release builds share this folder, and it is kept, so the dependencies are compiled once at most.
# Cargo tells a changed source by its time, so each build is given newly written copies of decocast's own files.
RELEASE_TARGET="$TARGET/install-check"

# check_images FLAG…: the flags say how the worker's image gets its binary.
check_images() {
  PATH="$PWD/.tools/bin:$PATH" python3 tools/image/build.py deploy/Dockerfile "$scratch/worker" "$@"
  PATH="$PWD/.tools/bin:$PATH" python3 tools/image/build.py deploy/components/redeploy/Dockerfile "$scratch/redeploy"
  xtask images "$scratch/worker" "$scratch/redeploy"
}

check_cargo_install() {
  local version source
  version=$(cargo pkgid decocast | sed 's/.*[#@]//')
  cargo package --locked --quiet --no-verify --allow-dirty
  tar -xzf "$TARGET/package/decocast-$version.crate" --touch -C "$scratch"
  for source in "--path=$scratch/decocast-$version" "--git=file://$PWD"; do
    echo "cargo install --locked $source"
    (cd "$scratch" &&
      PROTOC=/nonexistent cargo install --locked --quiet --force --root root --target-dir "$RELEASE_TARGET" "$source" decocast)
    "$scratch/root/bin/decocast" --version
    DECOCAST_BINARY="$scratch/root/bin/decocast" xtask demo >"$scratch/demo.log" || { cat "$scratch/demo.log"; exit 1; }
    echo "the installed binary delivered the demo's publishes"
  done
}

install_check() {
  # It is outside the repository, where cargo and Deno would find the files that an image lacks.
  scratch=$(mktemp -d)
  trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
  # The images' user must be able to reach them.
  chmod 711 "$scratch"
  if [ "${1:-}" = --quick ]; then
    check_images --prebuilt "$BUILT/decocast"
  else
    check_images --cargo-target "$RELEASE_TARGET"
    check_cargo_install
  fi
}
