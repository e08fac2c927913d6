#!/usr/bin/env bash
# Builds the released version from this repository's history, unless it is cached, and prints the binary's path.
# Usage: previous-release.sh COMMIT TARGET_DIRECTORY
set -euo pipefail

commit=$1
cache_directory=$(realpath -m "$2")/previous-release
binary=$cache_directory/$commit/ekspool
cd "$(dirname "$0")/.."

if [[ ! -x $binary ]]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "commit $commit is not in this clone: run 'git fetch --unshallow'" >&2
    exit 1
  fi
  # Outside the checkout, where cargo would take it for a member of this workspace.
  source_directory=$(mktemp -d)
  trap 'rm -rf "$source_directory"' EXIT
  git archive "$commit" | tar -x -C "$source_directory"
  # A target directory of its own, so that the build does not overwrite debug/ekspool.
  build_directory=$cache_directory/$commit.build
  cargo build --locked --workspace --bin ekspool \
    --manifest-path "$source_directory/Cargo.toml" --target-dir "$build_directory" >&2
  mkdir -p "$(dirname "$binary")"
  mv "$build_directory/debug/ekspool" "$binary"
  rm -rf "$build_directory"
fi
echo "$binary"
