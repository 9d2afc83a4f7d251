# The body of `./dev compat`, which sources this file.

# The last release, 0.2.0. What it stored, its running workers and the examples of its docs must work with this version.
RELEASED=a587c64

# Unpacks the release and builds it, both only once, and runs it beside this version.
compat() {
  local folder="$TARGET/released/$RELEASED" deno="$PWD/.tools/bin/deno"
  if [ ! -d "$folder/source" ]; then
    git cat-file -e "$RELEASED^{commit}" || { echo "./dev compat needs the git history back to $RELEASED" >&2; exit 2; }
    mkdir -p "$folder/unpacking"
    git archive "$RELEASED" | tar -x -C "$folder/unpacking"
    mv "$folder/unpacking" "$folder/source"
  fi
  (cd "$folder/source" && "$deno" install --frozen --quiet)
  if [ ! -x "$folder/decocast" ]; then
    # The release has nearly the same dependencies, so its build starts from a copy of this version's. Naming examples,
    # of which it has none, gives those dependencies the features that they have in the tests' build.
    local build=(--profile demo) built="$folder/build/${BUILT##*/}"
    [ -z "${ONE_BUILD:-}" ] || build=(--examples)
    rm -rf "$folder/build"
    mkdir -p "$built"
    cp -a "$BUILT"/{.fingerprint,build,deps} "$built"
    (cd "$folder/source" &&
      CARGO_INCREMENTAL=0 cargo build --locked --workspace --bin decocast "${build[@]}" --target-dir ../build)
    mv "$built/decocast" "$folder/decocast"
    rm -rf "$folder/build"
  fi
  xtask compat "$folder/source" "$folder/decocast" "$@"
}
