#!/usr/bin/env bash
# Installs git-lfs where that needs no password. Without it, pytest skips the one test that needs it.
set -euo pipefail
if ! command -v git-lfs >/dev/null && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends git-lfs >/dev/null
fi
